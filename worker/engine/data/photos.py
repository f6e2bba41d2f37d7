"""Serves cached photos in labelled batches."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from worker.engine.data.cache import Stored
from worker.engine.data.entries import AGE_GROUPS, NO_ROW
from worker.engine.data.preloading import PreloadedInputs
from worker.engine.data.roster import Roster, capped, fingerprint
from worker.engine.device import accelerator
from worker.engine.progress import Progress

Labels = Mapping[str, Sequence[Any]]

PRELOAD_BATCH_SIZE = 256
MAX_READER_THREADS = 8


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    rows: dict[str, Tensor]
    """By head: the row of each photo's label, or `NO_ROW` where it has none."""
    parameters: dict[str, Tensor] = field(default_factory=dict)
    """Other values that change from one training step to the next, such as augmentations and loss weights."""

    @property
    def first(self) -> Tensor:
        return next(iter(self.rows.values()))

    def get_tensors(self) -> list[Tensor]:
        return [self.inputs, *self.rows.values(), *self.parameters.values()]

    def clone(self) -> Batch:
        rows = {head: tensor.clone() for head, tensor in self.rows.items()}
        return Batch(self.inputs.clone(), rows, {name: tensor.clone() for name, tensor in self.parameters.items()})


def head_rows(cells: pd.Series[Any], labels: Sequence[Any]) -> Tensor:
    rows = {label: row for row, label in enumerate(labels)}
    return torch.tensor([rows.get(cell, NO_ROW) for cell in cells.tolist()], dtype=torch.long)


class Photos:
    """Some of a version's photos, with labels for these heads. It keeps a record of those that it has served."""

    def __init__(self, table: pd.DataFrame, cache: Stored, labels: Labels) -> None:
        self.table = table
        # Whether a new model gets an age head depends on its photos' ages, so they are always given.
        self.rows = {head: head_rows(table[head], rows) for head, rows in {**labels, "age": range(AGE_GROUPS)}.items()}
        self.first = next(iter(self.rows.values()))
        self._cache, self._labels = cache, labels
        self._places = cache.places(table)
        self._served = np.zeros(len(table), bool)
        self._preloaded: PreloadedInputs | None = None
        self._transform: Callable[[Tensor], Tensor] | None = None

    def __len__(self) -> int:
        return len(self.table)

    def relabelled(self, identities: Any, labels: Sequence[str]) -> Photos:
        return Photos(self.table.assign(identity=identities), self._cache, {"identity": labels})

    def part(self, wanted: Any) -> Photos:
        return Photos(self.table[wanted], self._cache, self._labels)

    def sample(self) -> Photos:
        return Photos(capped(self.table), self._cache, self._labels)

    def digest(self) -> str:
        return Roster(self.table).digest()

    def record(self) -> int:
        return fingerprint(self.table["digest"][self._served].tolist())

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        for start, inputs in zip(range(0, len(self), batch_size), self._iter_inputs(batch_size), strict=True):
            self._served[start : start + batch_size] = True
            yield self._label_inputs(inputs, slice(start, start + batch_size), {})

    def _iter_inputs(self, batch_size: int) -> Iterator[Tensor]:
        """Yield all inputs in order, on the device. For a GPU, threads read ahead while it computes."""
        starts = range(0, len(self), batch_size)
        if self._preloaded and (tensor := self._preloaded.tensor) is not None:
            yield from (tensor[start : start + batch_size] for start in starts)
            return
        chunks = [self._places[start : start + batch_size] for start in starts]
        if not accelerator().is_gpu or len(chunks) < 2:
            yield from (self._prepare_inputs(self._cache.read_at(chunk)) for chunk in chunks)
            return
        thread_count = min(MAX_READER_THREADS, torch.get_num_threads())
        with ThreadPoolExecutor(thread_count) as pool:
            yield from map(self._prepare_inputs, pool.map(self._cache.read_at, chunks, buffersize=thread_count))

    def _prepare_inputs(self, stored: Tensor) -> Tensor:
        inputs = accelerator().send(stored)
        return self._transform(inputs) if self._transform else inputs

    @contextmanager
    def preload(self, progress: Progress, transform: Callable[[Tensor], Tensor] | None = None) -> Iterator[None]:
        """Within this block, serve batches from the device's memory if they fit, and from the store otherwise.

        `transform` is applied to the stored inputs in both cases, so a row's result must not depend on its batch.
        """

        def iter_chunks() -> Iterator[Tensor]:
            for index, chunk in enumerate(self._iter_inputs(PRELOAD_BATCH_SIZE)):
                progress("loading photos", index * PRELOAD_BATCH_SIZE, len(self))
                yield chunk

        self._transform = transform
        try:
            # On a CPU, the page cache already holds untransformed inputs.
            if transform or accelerator().is_gpu:
                self._preloaded = PreloadedInputs(iter_chunks(), len(self), accelerator().get_preload_limit())
            yield
        finally:
            self._preloaded = None
            self._transform = None

    def draws(self, batch_size: int, generator: torch.Generator) -> Iterator[Tensor]:
        """The positions of each batch, epoch after epoch, without end. A draw is on record even if it is not read."""
        while True:
            for chosen in torch.randperm(len(self), generator=generator).tensor_split(
                self.batches_per_epoch(batch_size)
            ):
                self._served[chosen.numpy()] = True
                yield chosen

    def batches_per_epoch(self, batch_size: int) -> int:
        # Batches are evened out, since BatchNorm cannot train on a last batch of one.
        return max(1, min(math.ceil(len(self) / batch_size), len(self) // 2))

    def batch(self, indices: Tensor, **parameters: Tensor) -> Batch:
        """Return the photos at `indices` on the device, with `parameters`. It never waits for the device."""
        if self._preloaded and self._preloaded.tensor is not None:
            inputs = self._preloaded.tensor.index_select(0, accelerator().send(indices))
        else:
            inputs = self._prepare_inputs(self._cache.read_at(self._places[indices.numpy()]))
        return self._label_inputs(inputs, indices, parameters)

    def _label_inputs(self, inputs: Tensor, indices: Tensor | slice, parameters: Mapping[str, Tensor]) -> Batch:
        send = accelerator().send
        rows = {head: send(head_rows[indices]) for head, head_rows in self.rows.items()}
        return Batch(inputs, rows, {name: send(tensor) for name, tensor in parameters.items()})
