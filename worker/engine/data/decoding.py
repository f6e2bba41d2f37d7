"""Decodes photos on all cores, ahead of their consumer. It imports no torch, so its processes start quickly."""

import multiprocessing
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import batched, chain
from multiprocessing.process import BaseProcess
from pathlib import Path

from worker.engine.data.embeddings import digest_of
from worker.engine.data.entries import Entry, shown
from worker.engine.data.images import Decoded, Preprocessing, decode
from worker.engine.errors import InputError

CHUNK_SIZE = 16
# Enough for the pool to keep working while the consumer encodes a batch.
CHUNKS_AHEAD = 32
# Threads stop scaling at about this count, since hashing and parsing hold the GIL.
MAX_THREAD_COUNT = 2
# Fewer photos are decoded in the time that processes take to start.
MIN_PHOTOS_FOR_PROCESSES = 4000


def decode_entries(
    entries: Sequence[Entry], root: Path, preprocessing: Preprocessing, core_count: int
) -> Iterator[Decoded | InputError]:
    """Yield each entry's pixels or embedding in order, or the error that its file caused."""
    decode_chunk = partial(_decode_chunk, root, preprocessing)
    chunks = batched(entries, CHUNK_SIZE, strict=False)
    if not entries or entries[0].embedding is not None:
        yield from chain.from_iterable(map(decode_chunk, chunks))
        return
    with _create_pool(len(entries), core_count) as pool:
        yield from chain.from_iterable(pool.map(decode_chunk, chunks, buffersize=max(CHUNKS_AHEAD, 2 * core_count)))


def _create_pool(photo_count: int, core_count: int) -> Executor:
    if core_count <= MAX_THREAD_COUNT or photo_count < MIN_PHOTOS_FOR_PROCESSES:
        return ThreadPoolExecutor(core_count)
    # A fork would copy the worker's CUDA context and its threads' locks.
    return ProcessPoolExecutor(core_count, multiprocessing.get_context("spawn"), _exit_with_parent)


def _exit_with_parent() -> None:
    """Otherwise a killed worker would leave processes behind, with photos in their memory."""

    def wait_and_exit(parent: BaseProcess) -> None:
        parent.join()
        os._exit(0)

    threading.Thread(target=wait_and_exit, args=[multiprocessing.parent_process()], daemon=True).start()


def _decode_chunk(root: Path, preprocessing: Preprocessing, entries: Sequence[Entry]) -> list[Decoded | InputError]:
    return [_decode_entry(entry, root, preprocessing) for entry in entries]


def _decode_entry(entry: Entry, root: Path, preprocessing: Preprocessing) -> Decoded | InputError:
    if entry.embedding is not None:
        return Decoded(entry.embedding, digest_of(entry.embedding))
    try:
        return decode(entry.path, preprocessing, name=shown(entry.path, root))
    except InputError as error:
        return error
