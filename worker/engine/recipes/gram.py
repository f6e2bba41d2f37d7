"""A Gram matrix of whole numbers. It is symmetric, so only its lower half is computed and stored, in bands of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from worker.engine.algebra import product
from worker.engine.device import accelerator
from worker.engine.models.backbones import State

BAND = 512
# Below this, float32 holds every whole number.
EXACT_IN_FLOAT32 = 2**24


@dataclass
class Gram:
    bands: list[Tensor]

    @classmethod
    def empty(cls, width: int, band: int = BAND) -> Self:
        shapes = ((min(band, width - start), min(start + band, width)) for start in range(0, width, band))
        return cls([torch.zeros(shape, dtype=torch.float64, device=accelerator().device) for shape in shapes])

    @classmethod
    def of_state(cls, state: State) -> Self:
        return cls([state[str(at)].double() for at in range(len(state))])

    def state(self) -> State:
        """In half the bytes where the sums fit. None is larger than the largest on the diagonal."""
        largest = max(float(band[:, -len(band) :].max()) for band in self.bands)
        return {str(at): band.int() if largest < 2**31 else band for at, band in enumerate(self.bands)}

    @property
    def width(self) -> int:
        return self.bands[-1].shape[1]

    def only(self, kept: Sequence[int]) -> Gram:
        """Of the features in these bands, which must all be of one height."""
        squares = [band.split(len(band), 1) for band in self.bands]
        return Gram([torch.cat([squares[row][column] for column in kept if column <= row], 1) for row in kept])

    def _places(self) -> Iterator[tuple[Tensor, slice, slice]]:
        for band in self.bands:
            yield band, slice(band.shape[1] - len(band), band.shape[1]), slice(band.shape[1])

    def add(self, features: Tensor, sign: int) -> None:
        """In float32, as many rows at a time as keep it exact: no partial sum exceeds the largest sum of squares."""
        if len(features) > 1 and features.square().sum(0).max() >= EXACT_IN_FLOAT32:
            for half in features.chunk(2):
                self.add(half, sign)
            return
        values = features.float().T.contiguous()
        for band, rows, columns in self._places():
            band.add_(product(values[rows], values[columns]), alpha=sign)

    def centred(self, total: Tensor, count: Tensor) -> Gram:
        """The scatter about the mean. Leading digits cancel, so it is rounded to float32 only afterwards."""
        mean = total / count
        return Gram([band.addr(total[rows], mean[columns], alpha=-1).float() for band, rows, columns in self._places()])

    def mean_diagonal(self) -> Tensor:
        return torch.cat([band[:, rows].diagonal() for band, rows, _ in self._places()]).mean()

    def less(self, factors: Tensor) -> Tensor:
        """The lower half of this matrix less factorsᵀ factors."""
        result, values = factors.new_zeros(self.width, self.width), factors.T.contiguous()
        for band, rows, columns in self._places():
            torch.sub(band, product(values[rows], values[columns]), out=result[rows, columns])
        return result
