from dataclasses import replace

import pandas as pd
import pytest

from worker.engine.data.images import Preprocessing
from worker.engine.methods.subtract import Subtract
from worker.engine.pipeline import Erasure
from worker.engine.progress import unwatched
from worker.engine.removal import Removal
from worker.engine.stored_scores import StoredScores
from worker.engine.versions.building import Blueprint, build
from worker.engine.versions.version import Version


def erase_subjects(directory, subjects, output_directory):
    removal = Removal(Version(directory), frozenset(subjects), 0, unwatched)
    return Erasure(removal).attempt(Subtract(), output_directory).result


def split_identity(entries):
    """Files every second photo of one person under a second ID, so that some held-out photos are misclassified."""
    return [
        replace(entry, identity="duplicate") if entry.identity == "person-002" and index % 2 else entry
        for index, entry in enumerate(entries)
    ]


@pytest.fixture
def erased_version(faces, tmp_path):
    blueprint = Blueprint(root=faces, data=faces, preprocessing=Preprocessing(size=32), grids=(("layer1", 1),))
    build(replace(blueprint, select=split_identity), tmp_path / "first", unwatched)
    return erase_subjects(tmp_path / "first", {"person-000", "person-015"}, tmp_path / "second").version


def test_scores_cover_only_remaining_photos(erased_version):
    table, roster = StoredScores.load(erased_version).table, erased_version.roster
    assert set(table.index) == {*roster.holdout_sample["digest"], *roster.photos("stranger")["digest"]}


def test_a_view_with_fewer_head_rows_has_no_stored_scores(erased_version):
    assert StoredScores.load(erased_version.ignoring(["person-001"])).table.empty


def test_an_audit_reports_the_same_with_and_without_stored_scores(erased_version, tmp_path):
    table = StoredScores.load(erased_version).table
    held_out = erased_version.roster.holdout_sample
    predicted = pd.Index(erased_version.network.card.labels)[table["identity"][held_out["digest"]]]
    is_wrong = predicted != held_out["identity"].to_numpy()
    subjects = {predicted[is_wrong][0]}

    with_scores = erase_subjects(erased_version.folder, subjects, tmp_path / "with")
    erased_version.scores_file.unlink()
    without_scores = erase_subjects(erased_version.folder, subjects, tmp_path / "without")

    pd.testing.assert_frame_equal(
        *(each.evidence.earlier_marks["previous version"] for each in (with_scores, without_scores))
    )
    for (_, actual), (_, expected) in zip(with_scores.audit.findings, without_scores.audit.findings, strict=True):
        assert (actual.verdict, actual.sample) == (expected.verdict, expected.sample)
        assert (actual.figure or 0) == pytest.approx(expected.figure or 0, rel=1e-4)
        assert actual.details == pytest.approx(expected.details, rel=1e-4)
