"""Searches perceptual hashes for near duplicates without materialising all matching pairs.

Hashes are uint16 arrays of shape (N, 16), with one column per band. Two hashes match if they differ in at most
`MAX_BITS_APART` bits and are equal in at least one band. The second condition permits bucketing by band value. It holds
for all hashes that differ in fewer than 16 bits, and for nearly all others within the limit.

Memory is linear in N. Time is near linear for unrelated hashes and for clusters of matching ones. It is quadratic only
in the number of hashes that share a bucket without being connected by matches.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from worker.engine.data.near_copies import MAX_BITS_APART, SIDE

type Hashes = NDArray[np.uint16]
type Indices = NDArray[np.intp]

BAND_COUNT = SIDE
NO_MATCH = np.iinfo(np.intp).max
# Buckets up to this size are compared pairwise in one vectorised sweep. Larger ones are searched one at a time.
MAX_SMALL_BUCKET_SIZE = 32
BATCH_SIZE = 32
MAX_MATRIX_ELEMENTS = 2**16


def parse_hashes(hashes: Iterable[bytes]) -> Hashes:
    """Convert non-empty results of `perceptual_hash` to an array of shape (N, 16)."""
    return np.frombuffer(b"".join(hashes), np.uint16).reshape(-1, BAND_COUNT)


def find_components(hashes: Hashes, partitions: Indices | None = None) -> Indices:
    """Return, for each hash, the lowest index in its connected component of the match graph.

    With `partitions`, one non-negative integer per hash, only hashes in the same partition can match.
    """
    labels = np.arange(len(hashes))
    large_buckets: list[Indices] = []
    for order, sizes in _iter_bands(hashes, partitions):
        large_buckets += _get_large_buckets(order, sizes)
        left, right = _list_small_bucket_pairs(order, sizes)
        unconnected = labels[left] != labels[right]
        labels = _merge_labels(labels, *_filter_matches(hashes, left[unconnected], right[unconnected]))
    # Labels are merged once per N / 8 new edges, because a merge costs O(N) and there can be thousands of blocks.
    edges: list[Indices] = []
    edge_count = 0
    for block in _plan_blocks(large_buckets, len(hashes)):
        known_labels = _get_first_indices(labels[block])
        block_labels = _connect_block(hashes[block], known_labels)
        edges.append(np.stack([block, block[block_labels]])[:, block_labels != known_labels])
        edge_count += edges[-1].shape[1]
        if edge_count >= len(hashes) // 8:
            labels = _merge_labels(labels, *np.hstack(edges))
            edges.clear()
            edge_count = 0
    return _merge_labels(labels, *np.hstack(edges)) if edges else labels


def find_first_matches(hashes: Hashes, is_query: NDArray[np.bool_], is_target: NDArray[np.bool_]) -> Indices:
    """Return, for each query, the lowest index of another hash that is a target and matches it.

    The result has one element per hash: `NO_MATCH` if the hash is not a query or has no such match.
    """
    matches = np.full(len(hashes), NO_MATCH)
    if not (is_query.any() and is_target.any()):
        return matches
    large_buckets: list[Indices] = []
    for order, sizes in _iter_bands(hashes):
        large_buckets += _get_large_buckets(order, sizes)
        left, right = _list_small_bucket_pairs(order, sizes)
        for queries, targets in ((left, right), (right, left)):
            selected = is_query[queries] & is_target[targets] & (targets < matches[queries])
            np.minimum.at(matches, *_filter_matches(hashes, queries[selected], targets[selected]))
    for block in _plan_blocks(large_buckets, len(hashes)):
        _scan_targets(hashes, block[is_query[block]], block[is_target[block]], matches)
    return matches


def _iter_bands(hashes: Hashes, partitions: Indices | None = None) -> Iterator[tuple[Indices, Indices]]:
    """Yield, for each band, the hash indices sorted by bucket and then by index, and the size of each bucket."""
    for band in hashes.T:
        keys = band if partitions is None else partitions << 16 | band
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order].astype(np.intp), prepend=-1))
        yield order, np.diff(starts, append=len(order))


def _get_large_buckets(order: Indices, sizes: Indices) -> list[Indices]:
    is_large = sizes > MAX_SMALL_BUCKET_SIZE
    return [order[end - size : end] for end, size in zip(sizes.cumsum()[is_large], sizes[is_large], strict=True)]


def _list_small_bucket_pairs(order: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """Return both sides of all index pairs within small buckets: at most `MAX_SMALL_BUCKET_SIZE / 2` per hash."""
    positions = np.arange(len(order))
    successor_counts = np.repeat(np.where(sizes <= MAX_SMALL_BUCKET_SIZE, sizes.cumsum() - 1, 0), sizes) - positions
    successor_counts = successor_counts.clip(min=0)
    left = np.repeat(positions, successor_counts)
    gaps = np.arange(len(left)) - np.repeat(successor_counts.cumsum() - successor_counts, successor_counts) + 1
    return order[left], order[left + gaps]


def _plan_blocks(buckets: list[Indices], hash_count: int) -> Iterator[Indices]:
    """Yield sorted index arrays such that each bucket is a subset of one of them.

    Similar hashes share buckets in many bands. Overlapping buckets are replaced by their union if it has fewer pairs.
    """
    if not buckets:
        return
    first_members = np.array([bucket[0] for bucket in buckets])
    sizes = np.array([len(bucket) for bucket in buckets])
    labels = _merge_labels(np.arange(hash_count), np.repeat(first_members, sizes), np.concatenate(buckets))
    overlapping: dict[int, list[Indices]] = {}
    for label, bucket in zip(labels[first_members].tolist(), buckets, strict=True):
        overlapping.setdefault(label, []).append(bucket)
    for group in overlapping.values():
        union = np.unique(np.concatenate(group))
        yield from [union] if len(union) ** 2 <= sum(len(bucket) ** 2 for bucket in group) else group


def _connect_block(hashes: Hashes, labels: Indices) -> Indices:
    """Return `labels` merged along all matches. Hashes known to be in one large component are not compared."""
    pending = np.arange(len(hashes))
    while len(pending):
        pending_labels = labels[pending]
        in_largest = pending_labels == np.bincount(pending_labels).argmax()
        if in_largest.all():
            break
        if in_largest.sum() >= BATCH_SIZE:
            # One match with the component suffices to attach another hash to it.
            matches = np.full(len(hashes), NO_MATCH)
            _scan_targets(hashes, pending[~in_largest], pending[in_largest], matches)
            left = np.flatnonzero(matches != NO_MATCH)
            labels = _merge_labels(labels, left, matches[left])
            pending = pending[~in_largest]
        else:
            labels = _merge_labels(labels, *_match_all(hashes, pending[:BATCH_SIZE], pending))
            pending = pending[BATCH_SIZE:]
    return labels


def _scan_targets(hashes: Hashes, queries: Indices, targets: Indices, matches: Indices) -> None:
    """Lower `matches[query]` to the first match among the sorted `targets`. A query stops at its first match."""
    start = 0
    while start < len(targets) and len(queries := queries[matches[queries] > targets[start]]):
        # Batches double in size, because most queries in a cluster match one of the first targets.
        end = start + min(start + 1, max(BATCH_SIZE, MAX_MATRIX_ELEMENTS // len(queries)))
        matched_targets, matched_queries = _match_all(hashes, targets[start:end], queries)
        np.minimum.at(matches, matched_queries, matched_targets)
        start = end


def _match_all(hashes: Hashes, rows: Indices, columns: Indices) -> tuple[Indices, Indices]:
    """Return both sides of the matching pairs in `rows` x `columns`, excluding pairs of an index with itself."""
    words = hashes.view(np.uint64)
    column_words = np.ascontiguousarray(words.take(columns, axis=0).T)
    distances = np.zeros((len(rows), len(columns)), np.uint16)
    step = max(1, MAX_MATRIX_ELEMENTS // len(columns))
    for start in range(0, len(rows), step):
        for row_word, column_word in zip(words[rows[start : start + step]].T, column_words, strict=True):
            distances[start : start + step] += np.bitwise_count(row_word[:, None] ^ column_word)
    close = np.flatnonzero(distances <= MAX_BITS_APART)
    left = rows[close // len(columns)]
    right = columns[close % len(columns)]
    # Fewer than BAND_COUNT differing bits cannot affect every band.
    is_match = distances.ravel()[close] < BAND_COUNT
    unverified = np.flatnonzero(~is_match)
    is_match[unverified] = (hashes.take(left[unverified], axis=0) == hashes.take(right[unverified], axis=0)).any(axis=1)
    is_match &= left != right
    return left[is_match], right[is_match]


def _filter_matches(hashes: Hashes, left: Indices, right: Indices) -> tuple[Indices, Indices]:
    """Return the matching pairs among pairs that are known to share a band."""
    words = hashes.view(np.uint64)
    is_match = np.bitwise_count(words.take(left, axis=0) ^ words.take(right, axis=0)).sum(axis=1) <= MAX_BITS_APART
    return left[is_match], right[is_match]


def _merge_labels(labels: Indices, left: Indices, right: Indices) -> Indices:
    """Join the components of each (left, right) pair. A label is the lowest index in its component."""
    if not len(left):
        return labels
    graph = coo_array((np.ones(len(left), bool), (labels[left], labels[right])), (len(labels), len(labels)))
    return _get_first_indices(connected_components(graph, directed=False)[1])[labels]


def _get_first_indices(values: Indices) -> Indices:
    """Return, for each element, the index of the first element with the same value."""
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[inverse]
