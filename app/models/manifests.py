"""A version's manifest: a hash of each of its files, and one of its folder of photos."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from app.core.id_key import IdKey
from app.core.tables import Json
from app.models.tables import Version
from app.service import Service
from expunge.files import sha256_of_file

type FileHashes = dict[tuple[int, int, int], str]
"""What one job has hashed, by inode, size and time. A new version links most of its files from the one before."""

# hashlib releases the GIL, so large files are hashed in parallel.
THREADS = min(max(os.cpu_count() or 1, 4), 16)


def manifest_of(id_key: IdKey, folder: Path, known: FileHashes | None = None) -> Json:
    """The hashes are keyed, since some files hold little but IDs that could be guessed."""
    # NFS and desktops leave hidden files of their own.
    parts = {
        part.name: sorted(part.glob("[!.]*"), key=str) if part.is_dir() else [part] for part in folder.glob("[!.]*")
    }
    # A folder that is empty need not survive a copy.
    parts = {name: files for name, files in sorted(parts.items()) if files}
    files = [file for each in parts.values() for file in each]
    with ThreadPoolExecutor(THREADS) as pool:
        hashes = dict(zip(files, pool.map(partial(_hash, {} if known is None else known), files), strict=True))

    def joined(files: list[Path]) -> str:
        return hashlib.sha256(json.dumps([[file.name, hashes[file]] for file in files]).encode()).hexdigest()

    return {name: id_key.hash("file", joined(files)) for name, files in parts.items()}


def _hash(known: FileHashes, file: Path) -> str:
    status = file.stat()
    if (key := (status.st_ino, status.st_size, status.st_mtime_ns)) not in known:
        known[key] = sha256_of_file(file)
    return known[key]


def matches(id_key: IdKey, version: Version, folder: Path, known: FileHashes | None = None) -> bool:
    """Of a version of ledger 0001 that no worker has read, only the weights can be checked."""
    try:
        if version.manifest is None:
            return sha256_of_file(folder / "weights.safetensors") == version.sha256
        return manifest_of(id_key, folder, known) == version.manifest
    except FileNotFoundError:
        return False


def is_whole(service: Service, version: Version, known: FileHashes | None = None) -> bool:
    folder = service.store.version_folder(version.model_id, version.job_id)
    return version.sha256 is not None and matches(service.id_key, version, folder, known)
