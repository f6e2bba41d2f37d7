"""Checks the engine on this machine's GPU, and times it: python -m worker.engine.selfcheck

It needs no service and no download: the backbone is random, and the photos are blocks of colour under noise.
"""

import argparse
import logging
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from worker.engine.adaptation.domain import Domain
from worker.engine.data.images import Preprocessing
from worker.engine.data.ingest import Exclusions
from worker.engine.device import accelerator
from worker.engine.methods.adaptiforget import AdaptiForget
from worker.engine.methods.base import Method
from worker.engine.methods.retrain import Retrain
from worker.engine.methods.scada_distil import ScadaDistil
from worker.engine.methods.subtract import Subtract
from worker.engine.pipeline import Attempt, Audited, Erasure
from worker.engine.progress import unwatched
from worker.engine.recipes.hybrid.recipe import IDENTITY_TRAINING
from worker.engine.removal import Removal
from worker.engine.training.checks import collect_log_records, run_training_checks, train_copy
from worker.engine.training.supervised import Training
from worker.engine.versions.building import Blueprint, build
from worker.engine.versions.version import Version

PEOPLE, PHOTOS, SUBJECT = 16, 20, "3"
# SFHQ-VirtualID: 750 identities of 72 training photos, for 30 epochs in batches of 64
FULL_STEPS = 30 * math.ceil(750 * 72 / 64)
# These steps load the photos and capture the graphs, so their time is subtracted.
WARMUP_STEPS = 8


def _draw(folder: Path, side: int) -> None:
    rng = np.random.default_rng(0)
    for person in range(PEOPLE):
        (folder / str(person)).mkdir(parents=True)
        blocks = rng.integers(40, 215, (4, 4, 3))
        for shot in range(PHOTOS):
            pixels = (blocks + rng.integers(-30, 30, blocks.shape)).astype(np.uint8)
            Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST).save(folder / f"{person}/{shot}.png")


def _checks(folder: Path, side: int, steps: int) -> Iterator[tuple[bool, str]]:
    _draw(folder / "photos", side)
    torch.manual_seed(0)
    weights = timm.create_model("resnet18", num_classes=0, zero_init_last=False).state_dict()
    plan = Blueprint(
        root=folder, data=folder / "photos", public=lambda *_: weights, preprocessing=Preprocessing(size=side)
    )
    subjects = frozenset([SUBJECT])

    short_training = Training(epochs=2, batch_size=32)
    with collect_log_records() as records:
        yield _erases_exactly(plan, Subtract(), folder)
        yield _erases_exactly(replace(plan, recipe="hybrid", training=IDENTITY_TRAINING), Retrain(), folder)
        yield _erases_exactly(replace(plan, recipe="sharded", shards=2, training=short_training), Subtract(), folder)
        tuned = build(
            replace(plan, recipe="finetune", training=Training(epochs=10, shift=0)), folder / "tuned", unwatched
        )
        yield (
            (tuned.accuracy.identity or 0) > 0.8,
            f"Training reaches {tuned.accuracy.identity:.0%} on held-out photos.",
        )
        version = tuned.version
        erasure = Erasure(Removal(version, subjects, 0, unwatched))
        yield _audited(erasure.attempt(AdaptiForget(rounds=5, mask_batches=2), folder / "masked"))
    if accelerator().is_gpu:
        fallbacks = " ".join({record.getMessage() for record in records if record.levelno >= logging.WARNING})
        yield not fallbacks, f"No recipe or method fell back to a slower path. {fallbacks}".strip()
        print(
            f"Photos are encoded in batches of {Version(folder / 'exact/first').network.backbone.encoding_batch_size}."
        )
    photos = version.photos(version.roster.table)
    for_audit = photos.table["role"] == "holdout"
    domain = Domain(photos.part(~for_audit & (photos.table["identity"] != SUBJECT)), photos.part(for_audit))
    adapting = Erasure(Removal(version, subjects, 0, unwatched, domain=domain))
    yield _audited(adapting.attempt(ScadaDistil(steps=5, student_steps=5), folder / "adapted"))
    yield from run_training_checks(version.network, photos, folder)

    seconds = [_time_training(version, step_count) for step_count in (WARMUP_STEPS, WARMUP_STEPS + steps)]
    step = (seconds[1] - seconds[0]) / steps
    print(f"A training step takes {step * 1000:.1f} ms, so retraining on SFHQ-VirtualID {step * FULL_STEPS:,.0f} s.")


def _time_training(version: Version, step_count: int) -> float:
    started = time.perf_counter()
    train_copy(version.network, version.photos(version.roster.table), step_count)
    return time.perf_counter() - started


def _erases_exactly(plan: Blueprint, method: Method, folder: Path) -> tuple[bool, str]:
    (folder := folder / plan.recipe).mkdir()
    subjects, first = frozenset([SUBJECT]), build(plan, folder / "first", unwatched).version
    attempt = Erasure(Removal(first, subjects, 0, unwatched)).attempt(method, folder / "erased")
    fresh = build(replace(plan, exclusions=Exclusions(identity=subjects.__contains__)), folder / "fresh", unwatched)
    same = isinstance(attempt.result, Audited) and attempt.result.version.sha256 == fresh.version.sha256
    return (
        same,
        f"Erasing under {plan.recipe} gives the bytes of a model that never had the subject ({attempt.seconds:.1f} s).",
    )


def _audited(attempt: Attempt) -> tuple[bool, str]:
    fault = attempt.result if isinstance(attempt.result, str) else ""
    return not fault, f"{attempt.method.name} runs, and is audited. {fault}".strip()


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=200, help="How many training steps to time.")
    parser.add_argument("--cpu", action="store_true", help="Go on if there is no GPU.")
    options = parser.parse_args(arguments)
    if not accelerator().is_gpu and not options.cpu:
        parser.error("torch finds no GPU. Check the driver, or give --cpu.")
    print(accelerator().describe())
    all_hold = True
    with tempfile.TemporaryDirectory() as folder:
        for holds, what in _checks(Path(folder).resolve(), options.image_size, options.steps):
            print("ok    " if holds else "FAILED", what, flush=True)
            all_hold &= holds
    return int(not all_hold)


if __name__ == "__main__":
    sys.exit(main())
