"""Keeps a training set's inputs in the device's memory, where they fit."""

import logging
from collections.abc import Iterable
from weakref import WeakSet

import torch
from torch import Tensor

log = logging.getLogger(__name__)

_live_inputs: WeakSet[PreloadedInputs] = WeakSet()


class PreloadedInputs:
    """Holds all inputs in `tensor`, or None if they do not fit or were released. Callers then stream from the store."""

    def __init__(self, chunks: Iterable[Tensor], row_count: int, max_bytes: int) -> None:
        self.tensor: Tensor | None = None
        try:
            self.tensor = _concatenate_chunks(chunks, row_count, max_bytes)
        except torch.OutOfMemoryError:
            log.warning("The device ran out of memory while loading %d photos, so they are streamed", row_count)
        _live_inputs.add(self)


def _concatenate_chunks(chunks: Iterable[Tensor], row_count: int, max_bytes: int) -> Tensor | None:
    tensor = None
    start = 0
    for chunk in chunks:
        if tensor is None:
            if (byte_count := chunk[0].nbytes * row_count) > max_bytes:
                log.info("The inputs take %d bytes, over the limit of %d, so they are streamed", byte_count, max_bytes)
                return None
            tensor = chunk.new_empty(row_count, *chunk.shape[1:])
        tensor[start : start + len(chunk)] = chunk
        start += len(chunk)
    return tensor


def has_preloaded_inputs() -> bool:
    return any(inputs.tensor is not None for inputs in _live_inputs)


def release_preloaded_inputs() -> None:
    """Free every preloaded training set in this process, including that of a paused job."""
    for inputs in _live_inputs:
        inputs.tensor = None
