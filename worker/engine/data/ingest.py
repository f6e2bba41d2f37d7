"""Decodes each photo once, into the cache."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, batched, compress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from worker.engine.data.cache import PhotoCache
from worker.engine.data.decoding import decode_entries
from worker.engine.data.entries import Entry
from worker.engine.data.images import Decoded, Preprocessing
from worker.engine.errors import InputError
from worker.engine.progress import Progress

CHUNK = 256
# Each file costs every erasure a link and a hash, and one that loses a photo is written again.
PHOTOS_PER_FILE = 128
MAX_FAULTS_LISTED = 10


@dataclass(frozen=True)
class Exclusions:
    """Who and what must stay out of a new model."""

    identity: Callable[[str], bool] = lambda identity: False
    namesake: Callable[[str], bool] = lambda identity: False
    """Whether the ID may be that of somebody who is excluded, so that their photos must tell."""
    recognise: Callable[[str, Collection[str]], bool] = lambda identity, digests: True
    """Is shown the photos of an excluded identity or a namesake, and says whether that identity stays out."""
    listed: Callable[[Collection[str]], None] = lambda identities: None
    """Is told who is in the data, before any photo is read."""
    photo: Callable[[str], bool] = lambda name: False
    """Whether the photo of this name was withdrawn, so that its file may well have been deleted."""
    named: Callable[[Sequence[tuple[str, str]]], None] = lambda names: None
    """Is told each photo's name and digest before it is asked to admit them. It hears of every copy."""
    admit: Callable[[Sequence[tuple[str, str]]], Sequence[bool]] = lambda filed: [True] * len(filed)
    """Says of each identity and digest whether the photo may come in. Nothing is written before that."""


@dataclass(frozen=True)
class Ingest:
    root: Path
    preprocessing: Preprocessing
    encode: Callable[[Tensor], Tensor]
    cache: PhotoCache
    exclusions: Exclusions
    progress: Progress
    targets: Sequence[str] = ()
    """Their columns."""

    def run(self, entries: Sequence[Entry], beside: pd.DataFrame | None = None) -> pd.DataFrame:
        """Rows for a roster, of photos that are not already in the cache `beside` them."""
        seen = set() if beside is None else set(zip(beside["identity"], beside["digest"], strict=True))
        first = 0 if beside is None else int(beside["file"].max()) + 1
        files, slots = _files_for(entries, first), Counter[int]()
        rows = []
        self.cache.folder.mkdir(exist_ok=True)
        self.exclusions.listed(files.keys())
        for copies in batched(self._wanted(entries), CHUNK, strict=False):
            self.exclusions.named([(name, photo.digest) for entry, photo in copies if (name := self._name(entry))])
            read = list(_unseen(copies, seen))
            admitted = self.exclusions.admit([(entry.identity, photo.digest) for entry, photo in read])
            if not (chunk := list(compress(read, admitted))):
                continue
            pixels = torch.from_numpy(np.stack([photo.pixels for _, photo in chunk]))
            self.cache.take_in([files[entry.identity] for entry, _ in chunk], pixels, self.encode)
            for entry, photo in chunk:
                rows.append(
                    {
                        "identity": entry.identity,
                        "digest": photo.digest,
                        "perceptual_hash": photo.perceptual_hash,
                        "age": entry.age,
                        "role": "stranger" if entry.stranger else entry.subset or "train",
                        "subset": entry.subset,
                        "file": files[entry.identity],
                        "slot": slots[files[entry.identity]],
                        "path": entry.name(self.root),
                        **dict(zip(self.targets, entry.labels, strict=False)),
                    }
                )
                slots[files[entry.identity]] += 1
        if not rows:
            raise InputError(
                "Every photo in this data is in the model already, or is of somebody who asked to be erased."
            )
        return pd.DataFrame(rows)

    def _name(self, entry: Entry) -> str:
        """Empty for an embedding without a `photo_id`, whose path is that of its whole manifest."""
        return entry.name(self.root) if entry.embedding is None else entry.photo_id

    def _excluded(self, entries: Sequence[Entry]) -> tuple[set[str], set[str]]:
        """The identities that stay out, and their photos' digests."""
        names = {entry.identity for entry in entries}
        digests: dict[str, set[str]] = {
            name: set() for name in sorted(names) if self.exclusions.identity(name) or self.exclusions.namesake(name)
        }
        # Their files are read only to know them and their copies, and may well have been deleted.
        for entry, photo in self._decoded([entry for entry in entries if entry.identity in digests]):
            self.progress("reading photos", 0, len(entries))
            if isinstance(photo, Decoded):
                digests[entry.identity].add(photo.digest)
        excluded = {name for name, theirs in digests.items() if self.exclusions.recognise(name, theirs)}
        return excluded, {digest for name in excluded for digest in digests[name]}

    def _wanted(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Decoded]]:
        excluded, barred = self._excluded(entries)
        wanted = sorted((entry for entry in entries if entry.identity not in excluded), key=_precedence)
        faults: list[str] = []
        for done, (entry, photo) in enumerate(self._decoded(wanted), 1):
            self.progress("reading photos", done, len(wanted))
            if isinstance(photo, InputError):
                faults += [] if self.exclusions.photo(self._name(entry)) else [str(photo)]
                if len(faults) == MAX_FAULTS_LISTED:
                    break
            elif not (faults or photo.digest in barred):
                yield entry, photo
        if faults:
            raise InputError(" ".join(faults))

    def _decoded(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, Decoded | InputError]]:
        photos = decode_entries(entries, self.root, self.preprocessing, torch.get_num_threads())
        return zip(entries, photos, strict=True)


def _files_for(entries: Sequence[Entry], first: int) -> dict[str, int]:
    """By identity: the number of the file that takes all its photos."""
    counts = Counter(sorted(entry.identity for entry in entries))
    starts = accumulate(counts.values(), initial=0)
    return {identity: first + start // PHOTOS_PER_FILE for identity, start in zip(counts, starts, strict=False)}


def _unseen(read: Iterable[tuple[Entry, Decoded]], seen: set[tuple[str, str]]) -> Iterator[tuple[Entry, Decoded]]:
    for entry, photo in read:
        if (entry.identity, photo.digest) not in seen:
            seen.add((entry.identity, photo.digest))
            yield entry, photo


def _precedence(entry: Entry) -> tuple[object, ...]:
    """Of two copies under one identity the first counts, so a photo that is trained on is never also held out."""
    return entry.identity, entry.subset == "holdout", entry.subset, -entry.age, entry.labels.count(""), entry.labels
