import numpy as np
import pandas as pd
import pytest
import torch

from worker.engine.data.cache import PhotoCache
from worker.engine.data.entries import TARGET
from worker.engine.data.photos import Photos
from worker.engine.data.roster import fingerprint
from worker.engine.progress import unwatched
from worker.engine.recipes.calibration import fit_temperature, solve_calibrated_heads
from worker.engine.recipes.solving import solve
from worker.engine.recipes.sums import Sums

HEAD, WIDTH, PHOTOS_PER_PERSON = TARGET + "label", 200, 6
LABELS = {HEAD: list("0123")}


def create_dataset(directory, seed):
    """Returns the sums of 120 people, and the photos of 300 calibration people and of 600 test people."""
    rng, person_count = np.random.default_rng(seed), 1020
    owners = np.repeat(np.arange(person_count), PHOTOS_PER_PERSON)
    features = rng.normal(0, 3, (4, WIDTH))[owners % 4] + rng.normal(0, 20, (person_count, WIDTH))[owners]
    features += rng.normal(128, 8, features.shape)
    cache = PhotoCache(directory, (WIDTH,))
    cache.append([0] * len(owners), features.clip(0, 255).astype(np.uint8))
    table = pd.DataFrame({"identity": owners.astype(str), HEAD: (owners % 4).astype(str), "age": -1, "file": 0})
    table = table.assign(slot=table.index, digest=[f"{index:x}" for index in table.index])
    sums = Sums.empty(LABELS, WIDTH)
    sums.add(table[owners < 120], cache, unwatched)
    return sums, *(Photos(table[mask], cache, LABELS) for mask in ((owners >= 120) & (owners < 420), owners >= 420))


@torch.no_grad()
def measure_heads(heads, photos):
    batch = photos.batch(torch.arange(len(photos)))
    confidence, predicted_rows = heads(batch.inputs).first.softmax(1).max(1)
    return float((predicted_rows == batch.first).double().mean()), float(confidence.mean())


@pytest.mark.parametrize("seed", range(3))
def test_calibration_raises_accuracy_and_matches_confidence_on_other_people(tmp_path, seed):
    sums, calibration_photos, test_photos = create_dataset(tmp_path, seed)
    default_accuracy, default_confidence = measure_heads(solve(sums), test_photos)
    accuracy, confidence = measure_heads(solve_calibrated_heads(sums, calibration_photos), test_photos)
    assert default_confidence > default_accuracy + 0.2
    assert accuracy > default_accuracy
    assert confidence == pytest.approx(accuracy, abs=0.05)
    assert calibration_photos.record() == fingerprint(calibration_photos.table["digest"])


@pytest.mark.parametrize("row_count", [0, 12])
def test_heads_keep_the_defaults_without_labelled_calibration_photos(tmp_path, row_count):
    sums, photos, _ = create_dataset(tmp_path, 0)
    unlabelled = Photos(photos.table[:row_count].assign(**{HEAD: ""}), PhotoCache(tmp_path, (WIDTH,)), LABELS)
    torch.testing.assert_close(
        solve_calibrated_heads(sums, unlabelled).state_dict(), solve(sums).state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("person_count", "label_row", "expected_confidence"), [(1, 0, 0.75), (49, 0, 0.99), (49, 1, 1 / 3)]
)
def test_confidence_is_bounded_when_all_predictions_are_correct_or_wrong(person_count, label_row, expected_confidence):
    logits = torch.tensor([[300.0, 0, -50]]).expand(100, 3)
    temperature = fit_temperature(logits, torch.full((100,), label_row), person_count)
    assert float((logits[0] / temperature).softmax(0)[0]) == pytest.approx(expected_confidence, abs=0.005)
