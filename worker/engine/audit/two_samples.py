"""Whether two sets of photos can be told apart by their features."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from worker.engine.algebra import product

# It keeps photos that are all alike from dividing by zero.
TINY = 1e-9
MIN_PEOPLE_FOR_CENTRE = 3


@dataclass(frozen=True)
class Likeness:
    similarity: float
    """How alike photos are across the sets, as a share of how alike they are within each. For one person, about 1."""
    difference: float
    """How far apart the sets are, in standard errors. For one person, about 0."""


def likeness(ours: Tensor, theirs: Tensor) -> Likeness:
    """The unbiased maximum mean discrepancy (Gretton et al. 2012) of cosines, over its deviation under shuffling."""
    unit = functional.normalize(torch.cat([ours, theirs]))
    cosines, n, m = (unit @ unit.T).double().fill_diagonal_(0), len(ours), len(theirs)
    within = float(cosines[:n, :n].sum() / (n * (n - 1)) + cosines[n:, n:].sum() / (m * (m - 1))) / 2
    across = float(cosines[:n, n:].mean())
    # U-centring (Székely and Rizzo 2014) takes out what each photo adds to all its pairs, which no shuffle changes.
    count, sums = n + m, cosines.sum(0)
    centred = cosines - (sums + sums[:, None]) / (count - 2) + sums.sum() / ((count - 1) * (count - 2))
    spread = float(centred.fill_diagonal_(0).square().sum()) / (count * (count - 3))
    error = (spread * (2 / (n * (n - 1)) + 2 / (m * (m - 1)) + 4 / (n * m))) ** 0.5
    return Likeness(across / max(within, TINY), 2 * (within - across) / max(error, TINY))


class Whitening:
    """Plays down the ways in which one person's photos vary, as other people's photos show them."""

    def __init__(self, people: list[Tensor], *, fallback_centre: Tensor) -> None:
        means = [photos.mean(0) for photos in people]
        self._centre = torch.stack(means).mean(0) if len(means) >= MIN_PEOPLE_FOR_CENTRE else fallback_centre
        self._residuals = torch.cat([self._centre[None][:0], *(each - each.mean(0) for each in people)])
        # There are fewer photos than features, so the photos' Gram matrix is the smaller one to decompose.
        gram = product(self._residuals, self._residuals)
        values, self._vectors = torch.linalg.eigh(gram)
        shrinkage, values = gram.trace() / len(self._centre) + TINY, values.clamp(min=TINY)
        self._damping = (1 - (shrinkage / (shrinkage + values)).sqrt()) / values

    def __call__(self, features: Tensor) -> Tensor:
        offsets = features - self._centre
        along = product(offsets, self._residuals) @ self._vectors
        return offsets - product((along * self._damping) @ self._vectors.T, self._residuals.T)
