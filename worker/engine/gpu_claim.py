"""Distributes the processes of one host over its GPUs."""

import errno
import itertools
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from expunge.errors import ExpungeError

LOCK_DIRECTORY_VARIABLE = "EXPUNGE_GPU_LOCK_DIRECTORY"


def claim_gpu(gpu_uuids: Sequence[str]) -> tuple[int, int]:
    """Claim a GPU that has the fewest claims. Return its index in `gpu_uuids`, and the claim's file descriptor.

    The kernel releases the claim when the descriptor is closed or the process exits. By default a claim is an abstract
    socket name, which needs no setup but is private to a network namespace. Containers therefore set
    EXPUNGE_GPU_LOCK_DIRECTORY to a shared volume, and a claim is then a lock on a file in that directory.
    """
    lock_directory = os.environ.get(LOCK_DIRECTORY_VARIABLE)
    attempts = itertools.count()
    while True:
        slot, index = divmod(next(attempts), len(gpu_uuids))
        name = f"expunge-gpu-{gpu_uuids[index]}-{slot}"
        descriptor = _try_lock_file(Path(lock_directory, name)) if lock_directory else _try_bind_socket(name)
        if descriptor is not None:
            return index, descriptor


def _try_bind_socket(name: str) -> int | None:
    """Bind `name` in Linux's abstract socket namespace. Return the descriptor, or None if `name` is in use."""
    with socket.socket(socket.AF_UNIX) as claim:
        try:
            claim.bind(f"\0{name}")
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return None
            raise
        return claim.detach()


def _try_lock_file(path: Path) -> int | None:
    """Lock `path` exclusively, creating it if needed. Return the descriptor, or None if it is already locked."""
    # Windows has no fcntl, and `expunge predict` imports this module there.
    import fcntl

    try:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.dup(file.fileno())
    except BlockingIOError:
        return None
    except OSError as error:
        raise ExpungeError(
            f"Cannot lock {path}: {error.strerror}. Set {LOCK_DIRECTORY_VARIABLE} to an existing directory that this "
            "account can write to."
        ) from error
