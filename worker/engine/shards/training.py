"""Trains one shard's expert, under a cosine softmax whose classifier is then thrown away."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from worker.engine.data.cache import PhotoCache
from worker.engine.data.photos import Batch
from worker.engine.device import accelerator
from worker.engine.models.backbone import Backbone
from worker.engine.models.backbones import State
from worker.engine.models.convolutions import speed_up_small_maps
from worker.engine.models.experts import EMBEDDING_WIDTH, Expert
from worker.engine.progress import Progress
from worker.engine.shards.shard import Shard
from worker.engine.training.augmentation import apply_warps, draw_warps
from worker.engine.training.loop import Loop
from worker.engine.training.resuming import Checkpoint
from worker.engine.training.supervised import compute_cosine_loss, iter_steps

COSINE_SCALE = 12
WEIGHT_DECAY = 0.05
# Each entry of a photo's affine map moves by up to this many times `Training.shift`.
DISTORTION = 2
# Each of a few points across the photo then moves by itself, with a deviation of this many times `Training.shift`.
BEND = 0.6
# These are part of the weights file, so another key would change the bytes of every healed model.
HARDWARE_KEYS = ("device", "gpu", "precision", "threads")


@dataclass(frozen=True)
class Trained:
    key: str
    hardware: str
    """Another device, precision or thread count rounds otherwise, and so gives other weights."""
    state: State


def train_expert(shard: Shard, start: State, pixels: PhotoCache, progress: Progress) -> Trained:
    training, photos = shard.training, shard.photos(pixels)
    generator = torch.Generator().manual_seed(int(shard.key[:15], 16))
    shared = Backbone(shard.card, start)
    expert = Expert(shared.trunk, shard.card.preprocessing.size)
    speed_up_small_maps(expert)
    nn.init.kaiming_uniform_(expert.projection.weight, math.sqrt(5), generator=generator)
    classifiers = nn.ParameterList(
        torch.randn(len(rows), EMBEDDING_WIDTH, generator=generator) * 0.01 for rows in shard.labels.values()
    )
    learning = nn.ModuleList([expert, classifiers])
    learning.to(accelerator().device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(learning.parameters(), training.learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
    steps = training.steps_for(photos)

    def compute_loss(batch: Batch) -> Tensor:
        with torch.no_grad():
            early = shared.early_maps(apply_warps(shared.normalised(batch.inputs), batch.parameters["augmentation"]))
        embedded = expert.embed(expert.layers(early))
        weights = {head: functional.normalize(rows) for head, rows in zip(shard.labels, classifiers, strict=True)}
        return compute_cosine_loss(embedded, weights, batch, COSINE_SCALE, training.smoothing)

    def draw_augmentation(batch_size: int) -> Tensor:
        affine = DISTORTION * training.shift
        return draw_warps(batch_size, affine, BEND * training.shift, generator, mirror=training.mirror)

    schedule = iter_steps(compute_loss, draw_augmentation, photos, optimizer, training, generator, steps)
    checkpoint = Checkpoint(shard.key, learning, optimizer)
    with photos.preload(progress):
        loop = Loop(learning, progress, generator.initial_seed())
        loop.run(schedule, stage="training a shard", at_most=steps, checkpoint=checkpoint)
    return Trained(shard.key, describe_expert_hardware(), expert.state_dict())


def describe_expert_hardware() -> str:
    return ", ".join(f"{name} {value}" for name, value in accelerator().describe().items() if name in HARDWARE_KEYS)
