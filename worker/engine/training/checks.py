"""The self-check's tests of the training path: every fast path must give the bytes of the plain one."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor, nn

from worker.engine.data.photos import Photos
from worker.engine.data.preloading import release_preloaded_inputs
from worker.engine.device import accelerator
from worker.engine.errors import PausedError
from worker.engine.models.backbones import state_digest
from worker.engine.models.network import Network
from worker.engine.progress import Progress, unwatched
from worker.engine.training import graphs
from worker.engine.training.resuming import checkpoints_in
from worker.engine.training.supervised import Training, fit

STEP_COUNT = 16
INTERRUPTED_STEP = 9
MAX_LOG_RECORDS = 10_000


class _SynchronisingLayer(nn.Module):
    """An identity that reads a value back to the host, which no graph can capture."""

    def forward(self, features: Tensor) -> Tensor:
        features.sum().item()
        return features


@contextmanager
def collect_log_records() -> Iterator[list[logging.LogRecord]]:
    logger = logging.getLogger("worker.engine")
    handler = BufferingHandler(MAX_LOG_RECORDS)
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def train_copy(network: Network, photos: Photos, step_count: int, progress: Progress = unwatched) -> str:
    """Train a copy of `network` with default settings, and return the digest of its weights."""
    network = network.clone()
    fit(network, photos, Training(), torch.Generator().manual_seed(0), progress, steps=step_count)
    return state_digest(network.state_dict())


def run_training_checks(network: Network, photos: Photos, scratch_directory: Path) -> Iterator[tuple[bool, str]]:
    """Yield whether each check passed, and what it claims. Dropout is added, so that random draws are covered."""
    network = network.clone()
    network.backbone.bottleneck = nn.Dropout(0.2)
    with collect_log_records() as records:
        expected = train_copy(network, photos, STEP_COUNT)
    yield train_copy(network, photos, STEP_COUNT) == expected, "A training with dropout gives the same bytes twice."
    resumed = _train_with_pause(network, photos, scratch_directory / "checkpoints")
    yield resumed == expected, "A paused training resumes, and gives the same bytes."
    if not accelerator().is_gpu:
        return

    replay_count = sum(getattr(record, "replay_count", 0) for record in records)
    with patch.object(graphs, "WARMUP_STEPS", math.inf):
        eager = train_copy(network, photos, STEP_COUNT)
    claim = f"CUDA graphs replay {replay_count} of {STEP_COUNT} steps, and give the bytes of eager steps."
    yield replay_count > 0 and eager == expected, claim

    def release_inputs(stage: str, done: int, _total: int) -> None:
        if (stage, done) == ("training", INTERRUPTED_STEP):
            release_preloaded_inputs()

    streamed = train_copy(network, photos, STEP_COUNT, release_inputs)
    yield streamed == expected, "Streamed photos give the bytes of photos in the GPU's memory."

    network.backbone.bottleneck = nn.Sequential(network.backbone.bottleneck, _SynchronisingLayer())
    with collect_log_records() as records:
        uncaptured = train_copy(network, photos, STEP_COUNT)
    was_logged = any(record.levelno == logging.WARNING for record in records)
    yield was_logged and uncaptured == expected, "A step that cannot be captured runs eagerly, and the log says why."


def _train_with_pause(network: Network, photos: Photos, checkpoint_directory: Path) -> str | None:
    """Return the digest of the weights, or None if any step was taken twice."""
    step_numbers: list[int] = []

    def pause_once(stage: str, done: int, _total: int) -> None:
        if stage == "training":
            step_numbers.append(done)
            if len(step_numbers) == INTERRUPTED_STEP:
                raise PausedError

    with checkpoints_in(checkpoint_directory, every_seconds=math.inf):
        with suppress(PausedError):
            train_copy(network, photos, STEP_COUNT, pause_once)
        digest = train_copy(network, photos, STEP_COUNT, pause_once)
    return digest if step_numbers == list(range(1, STEP_COUNT + 1)) else None
