"""The near-duplicate search, checked against a reference that compares all pairs."""

import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from worker.engine.data import hash_search
from worker.engine.data.hash_search import NO_MATCH, find_components, find_first_matches, parse_hashes
from worker.engine.data.near_copies import MAX_BITS_APART
from worker.engine.data.near_duplicates import has_cross_identity_duplicates
from worker.engine.data.roster import ADDED_EARLIER, Roster
from worker.engine.removal import Removal

SEEDS = st.integers(0, 2**16)
# Small limits send small inputs through the code for large buckets.
LIMITS = st.fixed_dictionaries(
    {
        "MAX_SMALL_BUCKET_SIZE": st.sampled_from([1, 4, 32]),
        "BATCH_SIZE": st.sampled_from([1, 3, 32]),
        "MAX_MATRIX_ELEMENTS": st.sampled_from([16, 2**16]),
    }
)


def generate_bits(rng, count):
    """Return clusters or a random walk, with distances on both sides of `MAX_BITS_APART`."""
    flips = rng.random((count, 256)) < rng.choice([0, 0.02, 0.04, 0.055, 0.07])
    if rng.random() < 0.3:
        return rng.permutation(flips.cumsum(axis=0) % 2 == 1)
    return (rng.random((3, 256)) < 0.5)[rng.integers(0, 3, count)] ^ flips


def pack_hashes(bits):
    return [row.tobytes() for row in np.packbits(bits, axis=1)]


def compare_all_pairs(hashes):
    bits = np.unpackbits(np.frombuffer(b"".join(hashes), np.uint8)).reshape(-1, 16, 16)
    band_distances = (bits[:, None] != bits[None]).sum(axis=3)
    is_match = (band_distances.sum(axis=2) <= MAX_BITS_APART) & (band_distances == 0).any(axis=2)
    return is_match & ~np.eye(len(bits), dtype=bool)


def label_components(adjacency):
    labels = connected_components(adjacency, directed=False)[1].tolist()
    return [labels.index(label) for label in labels]


def create_table(identities, hashes, digests=None):
    digests = range(len(hashes)) if digests is None else digests
    columns = {"identity": identities, "digest": [f"{digest:064x}" for digest in digests], "perceptual_hash": hashes}
    table = pd.DataFrame(columns).drop_duplicates(["identity", "digest"])
    return table.assign(path=table.index.astype(str) + ".jpg", role="train", subset="")


def generate_table(rng):
    """Return rows in which some images have several identities, no hash, or a placeholder path."""
    image_count = rng.integers(1, 60)
    hashes = [value if rng.random() < 0.95 else b"" for value in pack_hashes(generate_bits(rng, image_count))]
    images = rng.integers(0, image_count, image_count)
    identities = rng.integers(0, rng.choice([1, 3, 12]), image_count).astype(str)
    table = create_table(identities, [hashes[image] for image in images], images)
    return table.assign(path=table["path"].mask(rng.random(len(table)) < 0.5, ADDED_EARLIER))


def compare_all_rows(table):
    has_hash = (table["perceptual_hash"] != b"").to_numpy()
    digests = table["digest"].to_numpy()
    is_match = compare_all_pairs([value or bytes(32) for value in table["perceptual_hash"]])
    return is_match & has_hash & has_hash[:, None] & (digests != digests[:, None])


def assert_matches_reference(roster):
    table = roster.table
    identities = table["identity"].to_numpy()
    is_match = compare_all_rows(table)
    is_same_identity_match = is_match & (identities == identities[:, None])
    assert (table["near_path"] != "").tolist() == is_match.any(axis=1).tolist()
    assert (np.arange(len(table)) - table["near_group_offset"]).tolist() == label_components(is_same_identity_match)
    assert roster.count_same_identity_duplicates() == is_same_identity_match.any(axis=1).sum()
    assert has_cross_identity_duplicates(table) == (is_match != is_same_identity_match).any()


def create_removal(roster, subjects, digests=()):
    return Removal(SimpleNamespace(roster=roster), frozenset(subjects), 0, None, frozenset(digests))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(SEEDS, st.integers(0, 120), LIMITS)
def test_search_equals_all_pairs_reference(seed, count, limits):
    rng = np.random.default_rng(seed)
    hashes = pack_hashes(generate_bits(rng, count))
    is_match = compare_all_pairs(hashes)
    partitions = rng.integers(0, 3, count)
    is_query, is_target = rng.random((2, count)) < rng.random((2, 1))
    with patch.multiple(hash_search, **limits):
        components = find_components(parse_hashes(hashes))
        partitioned_components = find_components(parse_hashes(hashes), partitions)
        matches = find_first_matches(parse_hashes(hashes), is_query, is_target)
    assert components.tolist() == label_components(is_match)
    assert partitioned_components.tolist() == label_components(is_match & (partitions == partitions[:, None]))
    expected = [row.argmax() if row.any() else NO_MATCH for row in is_match & is_target & is_query[:, None]]
    assert matches.tolist() == expected


@given(SEEDS, st.integers(0, 40))
def test_hashes_match_below_16_bits_and_never_above_the_limit(seed, distance):
    rng = np.random.default_rng(seed)
    bits = rng.random(256) < 0.5
    hashes = pack_hashes([bits, bits ^ (rng.permutation(256) < distance)])
    is_match = find_components(parse_hashes(hashes))[1] == 0
    assert (distance < 16) <= is_match <= (distance <= MAX_BITS_APART)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(SEEDS, LIMITS)
def test_roster_after_removal_equals_reference_and_new_build(seed, limits):
    rng = np.random.default_rng(seed)
    table = generate_table(rng)
    subjects = [identity for identity in table["identity"].unique() if rng.random() < 0.2]
    digests = table["digest"][rng.random(len(table)) < 0.15]
    with patch.multiple(hash_search, **limits):
        roster = Roster.of(table).split()
        remaining = roster.without(subjects, digests).split()
        assert_matches_reference(roster)
        assert_matches_reference(remaining)
    expected = Roster.of(table[table["digest"].isin(remaining.table["digest"])]).split()
    pd.testing.assert_frame_equal(remaining.table.reset_index(drop=True), expected.table, check_dtype=False)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(SEEDS, LIMITS)
def test_review_rows_equal_all_pairs_reference(seed, limits):
    rng = np.random.default_rng(seed)
    roster = Roster.of(generate_table(rng))
    table = roster.table
    subjects = [identity for identity in table["identity"].unique() if rng.random() < 0.4]
    removal = create_removal(roster, subjects, table["digest"][rng.random(len(table)) < 0.1])
    images = pd.factorize(table["digest"])[0]
    pairs = np.argwhere(compare_all_rows(table) & (images[:, None] < images)).tolist()
    pairs = np.array(sorted(pairs, key=lambda pair: images[pair].tolist()), int).reshape(-1, 2)
    sources, copies = np.concatenate([pairs, pairs[:, ::-1]]).T
    expected = table.iloc[copies].assign(copy_of=table["identity"].iloc[sources].to_numpy())
    expected = expected[expected["copy_of"].isin(subjects) & expected.index.isin(removal.remaining.table.index)]
    expected = expected.drop_duplicates(["identity", "digest"]).sort_values(["identity", "near_path"])
    with patch.multiple(hash_search, **limits):
        pd.testing.assert_frame_equal(removal.near_copies, expected, check_dtype=False)


def test_removing_the_bridge_of_a_chain_splits_its_group():
    bits = np.arange(256) < np.array([[0], [20], [40], [60]])
    roster = Roster.of(create_table("person", pack_hashes(bits)))
    assert roster.table["near_group_offset"].tolist() == [0, 1, 2, 3]
    table = roster.without([], [roster.table["digest"][1]]).table
    assert table["near_group_offset"].tolist() == [0, 0, 1]
    assert table["near_path"].tolist() == ["", "2.jpg", "3.jpg"]


@pytest.mark.parametrize("seed", range(5))
def test_roster_stored_without_group_offsets_loads_with_them(seed, tmp_path):
    roster = Roster.of(generate_table(np.random.default_rng(seed))).split()
    Roster(roster.table.drop(columns="near_group_offset")).save(tmp_path / "roster.parquet")
    pd.testing.assert_frame_equal(Roster.load(tmp_path / "roster.parquet").table, roster.table)


@contextmanager
def record_comparisons():
    """Yield a list that receives the number of 256-bit comparisons in each call of `np.bitwise_count`."""
    comparison_counts = []
    bitwise_count = np.bitwise_count

    def count_bits(words):
        comparison_counts.append(words.nbytes / 32)
        return bitwise_count(words)

    with patch.object(np, "bitwise_count", count_bits):
        yield comparison_counts


def create_frame_table(frame_count, identity_count):
    rng = np.random.default_rng(0)
    bits = (rng.random(256) < 0.5) ^ (rng.random((frame_count, 256)) < 0.02)
    return create_table((np.arange(frame_count) % identity_count).astype(str), pack_hashes(bits))


@pytest.mark.parametrize("identity_count", [1, 2, 500, 5000])
def test_comparisons_and_memory_are_linear_in_near_identical_frames(identity_count):
    frame_count = 5000
    table = create_frame_table(frame_count, identity_count)
    tracemalloc.start()
    try:
        with record_comparisons() as comparison_counts:
            roster = Roster.of(table).split()
            assert has_cross_identity_duplicates(roster.table) == (identity_count > 1)
            assert len(create_removal(roster, ["0"]).near_copies) == frame_count - frame_count // identity_count
            roster.without([], table["digest"][:1]).split()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # One all-pairs search makes 2,500 comparisons per frame, and stores 40,000 bytes of indices per frame.
    assert 0 < sum(comparison_counts) < 250 * frame_count
    assert peak_bytes < 4000 * frame_count


def test_erasing_another_identity_compares_no_hashes():
    table = create_frame_table(200, 1)
    other = create_table("other", [bytes(32)], [1000])
    removal = create_removal(Roster.of(pd.concat([table, other])).split(), ["other"])
    with record_comparisons() as comparison_counts:
        assert removal.near_copies.empty
        assert removal.afresh.count_same_identity_duplicates() == 200
    assert sum(comparison_counts) == 0
