"""The table of a version's photos, and what each is used for."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd

from worker.engine.data.entries import TARGET
from worker.engine.data.near_duplicates import (
    compute_group_offsets,
    find_near_duplicate_rows,
    find_orphaned_rows,
)

Role = Literal["train", "holdout", "stranger"]

HOLDOUT_SHARE = 0.2
MAX_SAMPLE = 4000
ADDED_EARLIER = "(enrolled earlier)"
# The column's name in format 1 of a version's folder.
STORED_AS = {"file": "shard"}


def fingerprint(digests: Iterable[str]) -> int:
    """A sum over photos: it ignores their order, and can be updated as they are added and taken away."""
    return sum(int(digest, 16) for digest in digests)


@dataclass(frozen=True)
class Roster:
    """One row a photo, ordered by identity and digest, so that the order of the user's files changes nothing.

    Columns: `identity`, `digest`, `age`, `role`; `subset` as the user declared it; `file` and `slot` in the cache;
    `perceptual_hash`; `path`, only for a photo filed under several identities, and `near_path`, only for one that has
    a near copy; `near_group_offset`, the number of rows back to the first of the identity's photos that a chain of
    near copies connects it to; one for each target of an attribute model; and for each head `full_HEAD`, 1 where the
    last full training got a held-out photo right, 0 where not, and NaN if not asked.
    """

    table: pd.DataFrame

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        table = table.sort_values(["identity", "digest"], ignore_index=True)
        path = table["path"].where(table.duplicated("digest", keep=False), "")
        hashes = table["perceptual_hash"].fillna(b"") if "perceptual_hash" in table else b""
        return cls._index_near_duplicates(table.assign(path=path, perceptual_hash=hashes, near_path=table["path"]))

    @classmethod
    def _index_near_duplicates(cls, table: pd.DataFrame) -> Self:
        """Clear `near_path` in rows without a near duplicate, and compute `near_group_offset`."""
        table = table.assign(near_path=table["near_path"].where(find_near_duplicate_rows(table), ""))
        return cls(table.assign(near_group_offset=compute_group_offsets(table)))

    def _get_group_indices(self) -> pd.Series[int]:
        """Return, for each row, the position of the first row in its group of same-identity near duplicates."""
        return pd.Series(range(len(self.table)), self.table.index) - self.table["near_group_offset"]

    def count_same_identity_duplicates(self) -> int:
        """Return the number of rows that have a near duplicate with the same `identity`."""
        return int(self._get_group_indices().duplicated(keep=False).sum())

    @property
    def has_hashes(self) -> bool:
        return bool((self.table["perceptual_hash"] != b"").all())

    def with_hashes(self, hashes: Sequence[bytes]) -> Self:
        """For a table from format 1 of a version's folder, which has neither hashes nor these paths."""
        return self._index_near_duplicates(self.table.assign(perceptual_hash=hashes, near_path=ADDED_EARLIER))

    @classmethod
    def empty(cls) -> Self:
        """For a model that was imported without its data, or adapted to another domain."""
        kinds = dict.fromkeys(("identity", "digest", "role", "subset", "path"), str) | dict.fromkeys(
            ("age", "file", "slot"), int
        )
        return cls.of(pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in kinds.items()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        table = pd.read_parquet(path).rename(columns={STORED_AS["file"]: "file"})
        if "near_path" not in table:
            table = table.assign(perceptual_hash=b"", near_path="")
        if "near_group_offset" not in table:
            table = table.assign(near_group_offset=compute_group_offsets(table))
        return cls(table)

    def save(self, path: Path) -> None:
        # Uncompressed, so that searching the store for an ID is a real test.
        self.table.rename(columns=STORED_AS).to_parquet(path, compression=None)

    def photos(self, role: Role) -> pd.DataFrame:
        return self.table[self.table["role"] == role]

    @cached_property
    def trained_identities(self) -> list[str]:
        return list(self.photos("train")["identity"].unique().tolist())

    @property
    def targets(self) -> list[str]:
        return [column for column in self.table.columns if column.startswith(TARGET)]

    def labels_for(self, target: str) -> tuple[str, ...]:
        return tuple(sorted(set(self.photos("train")[target].unique()) - {""}))

    def digest(self) -> str:
        """Names the training photos. It takes no labels, so that no ID can be guessed from it."""
        return hashlib.sha256("".join(self.photos("train")["digest"].sort_values().tolist()).encode()).hexdigest()

    def digests_of(self, identities: Collection[str]) -> set[str]:
        return set(self.table.loc[self.table["identity"].isin(identities), "digest"])

    def shared_photos(self) -> list[pd.DataFrame]:
        """The copies of each photo that is filed under more than one identity."""
        return [copies for _, copies in self.table[self.table["path"] != ""].groupby("digest")]

    def without(self, identities: Collection[str], digests: Collection[str] = ()) -> Self:
        """Drops these identities' photos and these others, and every copy of them."""
        gone = self.table["digest"].isin(self.digests_of(identities).union(digests))
        near_paths = self.table["near_path"].mask(find_orphaned_rows(self.table, gone.to_numpy()), "")
        table = self.table.assign(near_path=near_paths)[~gone]
        # A removed row can split a group or shift its offsets, but only within that row's identity.
        is_affected = table["identity"].isin(self.table.loc[gone, "identity"].unique()).to_numpy()
        offsets = table["near_group_offset"].to_numpy(copy=True)
        offsets[is_affected] = compute_group_offsets(table[is_affected])
        return type(self)(table.assign(near_group_offset=offsets))

    def filed(self) -> set[tuple[str, str]]:
        """Each photo's identity and digest."""
        return set(zip(self.table["identity"].tolist(), self.table["digest"].tolist(), strict=True))

    def split(self) -> Self:
        """Holds out about a fifth of each identity's photos, unless the user declared which.

        The choice depends on that identity's photos alone, so a model built without somebody splits the rest alike.
        An attribute model is judged on other people, so it holds out no photos unasked.
        """
        table = self.table
        by_identity = (table["subset"] != "").groupby(table["identity"], sort=False)
        share = 0 if self.targets else HOLDOUT_SHARE
        # Copies of one picture stay on one side, which is training if they are most of a person's photos.
        groups = self._get_group_indices()
        in_turn = table["identity"].loc[groups.sort_values(kind="stable").index]
        turns, photos = in_turn.groupby(in_turn, sort=False).cumcount().groupby(groups), by_identity.transform("size")
        starts, ends = (turns.transform(edge).loc[table.index] for edge in ("min", "max"))
        chosen = (starts < (photos * share).round()) & (ends < photos / 2)
        held_out = (table["subset"] == "holdout") | (chosen & ~by_identity.transform("any"))
        role = np.where(table["role"] == "stranger", "stranger", np.where(held_out, "holdout", "train"))
        return type(self)(table.assign(role=role))

    def unseen_strangers(self) -> pd.DataFrame:
        """A stranger's photo that is also filed under somebody else is not a strange one."""
        strangers = self.photos("stranger")
        return strangers[strangers["path"] == ""]

    @cached_property
    def holdout_sample(self) -> pd.DataFrame:
        """The held-out photos on which accuracy is measured."""
        if self.targets:
            return capped(self.unseen_strangers())
        held_out = self.photos("holdout")
        return capped(held_out[pd.Index(self.trained_identities).get_indexer(pd.Index(held_out["identity"])) >= 0])

    def halves(self, identities: Collection[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """These identities' training photos: the half that a method may see, and the half kept for the audit."""
        trained = self.photos("train")
        theirs = trained[trained["identity"].isin(identities)]
        for_method = theirs.groupby("identity").cumcount() % 2 == 1
        return theirs[for_method], theirs[~for_method]


def capped(photos: pd.DataFrame, limit: int = MAX_SAMPLE) -> pd.DataFrame:
    """A sample by digest, which stays nearly the same from one version to the next."""
    if len(photos) <= limit:
        return photos
    return photos.sort_values("digest", kind="stable").head(limit).sort_index()
