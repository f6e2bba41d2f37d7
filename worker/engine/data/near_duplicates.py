"""Near-duplicate queries on a roster's table: rows whose digests differ and whose perceptual hashes match."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from worker.engine.data.hash_search import NO_MATCH, Hashes, Indices, find_components, find_first_matches, parse_hashes

type Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class _Candidates:
    """The rows that can have a near duplicate. An image filed under many identities has one entry in `hashes`."""

    rows: Indices
    """Positions in the table."""
    images: Indices
    """For each of `rows`, its index in `hashes`. Images are numbered in order of first occurrence."""
    hashes: Hashes

    def select_images(self, row_mask: Mask) -> Mask:
        """Return a mask over `hashes` of the images that have a row in `row_mask`, a mask over the table."""
        return np.bincount(self.images[row_mask[self.rows]], minlength=len(self.hashes)) > 0

    def select_rows(self, image_mask: Mask, row_count: int) -> Mask:
        """Return a mask over the table of the rows whose image is in `image_mask`."""
        return np.bincount(self.rows[image_mask[self.images]], minlength=row_count) > 0


def _select_candidates(table: pd.DataFrame) -> _Candidates:
    rows = np.flatnonzero(table["near_path"] != "")
    hashes = table["perceptual_hash"].iloc[rows].to_numpy()
    has_hash = hashes.astype(bool)
    images = pd.factorize(table["digest"].iloc[rows[has_hash]])[0]
    first_occurrences = np.unique(images, return_index=True)[1]
    return _Candidates(rows[has_hash], images, parse_hashes(hashes[has_hash][first_occurrences]))


def find_near_duplicate_rows(table: pd.DataFrame) -> Mask:
    """Return a mask of the rows that have a near duplicate under any identity."""
    candidates = _select_candidates(table)
    all_images = np.ones(len(candidates.hashes), bool)
    matches = find_first_matches(candidates.hashes, all_images, all_images)
    return candidates.select_rows(matches != NO_MATCH, len(table))


def find_orphaned_rows(table: pd.DataFrame, is_removed: Mask) -> Mask:
    """Return a mask of the remaining rows whose near duplicates are all removed.

    `is_removed` must include every row of each removed digest.
    """
    candidates = _select_candidates(table)
    is_removed_image = candidates.select_images(is_removed)
    is_affected = find_first_matches(candidates.hashes, ~is_removed_image, is_removed_image) != NO_MATCH
    is_unmatched = find_first_matches(candidates.hashes, is_affected, ~is_removed_image) == NO_MATCH
    return candidates.select_rows(is_affected & is_unmatched, len(table))


def compute_group_offsets(table: pd.DataFrame) -> Indices:
    """Return, for each row, the distance back to the first row of its group of same-identity near duplicates.

    A group is a connected component. An identity's rows are adjacent, so its offsets do not depend on other identities.
    """
    candidates = _select_candidates(table)
    identities = pd.factorize(table["identity"].iloc[candidates.rows])[0]
    components = find_components(candidates.hashes[candidates.images], identities)
    offsets = np.zeros(len(table), np.intp)
    offsets[candidates.rows] = candidates.rows - candidates.rows[components]
    return offsets


def has_cross_identity_duplicates(table: pd.DataFrame) -> bool:
    """Return whether any two near duplicates have different identities."""
    candidates = _select_candidates(table)
    identities = pd.factorize(table["identity"].iloc[candidates.rows])[0]
    # Two different identity codes differ in some bit, so one bipartite search per bit covers all such pairs.
    for bit in range(int(identities.max(initial=0)).bit_length()):
        has_bit = np.zeros(len(table), bool)
        has_bit[candidates.rows] = identities >> bit & 1
        queries = candidates.select_images(has_bit)
        if (find_first_matches(candidates.hashes, queries, candidates.select_images(~has_bit)) != NO_MATCH).any():
            return True
    return False


def list_remaining_duplicates(table: pd.DataFrame, is_subject: Mask, is_remaining: Mask) -> pd.DataFrame:
    """Return the remaining rows that are near duplicates of a subject's row, sorted by `identity` and `near_path`.

    The added column `copy_of` is the first subject of the first matching image.
    """
    candidates = _select_candidates(table)
    queries = candidates.select_images(is_remaining)
    matches = find_first_matches(candidates.hashes, queries, candidates.select_images(is_subject))[candidates.images]
    selected = is_remaining[candidates.rows] & (matches != NO_MATCH)
    matches = matches[selected]
    images = candidates.images[selected]
    subjects = pd.Series(table["identity"].iloc[candidates.rows].array, candidates.images)[is_subject[candidates.rows]]
    first_subjects = subjects[~subjects.index.duplicated()]
    duplicates: pd.DataFrame = table.iloc[candidates.rows[selected]].assign(
        copy_of=first_subjects.reindex(matches).array
    )
    # Reviews number these rows. The image pair breaks ties between rows whose `near_path` is a placeholder.
    order = np.lexsort((np.maximum(images, matches), np.minimum(images, matches), matches > images))
    return duplicates.iloc[order].sort_values(["identity", "near_path"])
