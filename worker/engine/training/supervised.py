"""Trains a whole network on the joint loss of its heads (Palwala 2026)."""

import hashlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, LRScheduler, SequentialLR

from worker.engine.data.entries import NO_AGE, NO_ROW
from worker.engine.data.photos import Batch, Photos
from worker.engine.models.backbone import Backbone
from worker.engine.models.backbones import State, state_digest
from worker.engine.models.bottleneck import blank_bottleneck, blank_hidden_layers
from worker.engine.models.card import Card
from worker.engine.models.heads import Outputs, blank_heads
from worker.engine.models.network import Network
from worker.engine.progress import Progress
from worker.engine.training.augmentation import apply_shifts, draw_shifts
from worker.engine.training.freezing import freeze, rate_groups
from worker.engine.training.loop import BatchLoss, Loop, Step
from worker.engine.training.resuming import Checkpoint

AGE_WEIGHT = 0.5

# A training that resumes moves its schedule past the steps that it had taken, without its optimizer.
warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler.step\(\)` before")


@dataclass(frozen=True)
class Training:
    epochs: int = 30
    learning_rate: float = 1e-3
    batch_size: int = 64
    shift: float = 0.08
    """Photos are moved at random by up to this share of their side."""
    mirror: bool = False
    """Off by default: faces may be mirrored, but writing may not."""
    seed: int = 0
    min_steps: int = 0
    """Few photos make short epochs, so there are more of them."""
    smoothing: float = 0
    warmup: float = 0
    """The share of steps over which the rate climbs, before its cosine decay."""
    betas: tuple[float, float] = (0.9, 0.999)
    frozen_share: float = 0
    """The share of the backbone's stages, from the input on, that stay as they are."""
    backbone_share: float = 1
    """The backbone's learning rate, as a share of the rest's."""
    public_statistics: bool = False
    """Keeps the backbone's BatchNorm statistics, which suit other domains better than those of the training data."""

    def steps_for(self, photos: Photos) -> int:
        per_epoch = photos.batches_per_epoch(self.batch_size)
        return per_epoch * max(self.epochs, math.ceil(self.min_steps / per_epoch))


FOR_CLASSES = Training(
    epochs=5,
    min_steps=300,
    batch_size=32,
    mirror=True,
    smoothing=0.1,
    frozen_share=0.6,
    backbone_share=0.05,
    public_statistics=True,
)


def head_loss(logits: Tensor, rows: Tensor, smoothing: float = 0) -> Tensor:
    # Summed and then divided, since the mean over a batch without labels would be NaN.
    total = functional.cross_entropy(logits, rows, ignore_index=NO_ROW, reduction="sum", label_smoothing=smoothing)
    return total / (rows != NO_ROW).sum().clamp(min=1)


def joint(losses: Mapping[str, Tensor]) -> Tensor:
    return torch.stack([AGE_WEIGHT * loss if head == "age" else loss for head, loss in losses.items()]).sum()


def joint_loss(outputs: Outputs, batch: Batch, smoothing: float = 0) -> Tensor:
    heads = outputs.logits.items()
    return joint({head: head_loss(logits, batch.rows[head], smoothing * (head != "age")) for head, logits in heads})


def compute_cosine_loss(
    embeddings: Tensor, classifiers: Mapping[str, Tensor], batch: Batch, scale: float, smoothing: float
) -> Tensor:
    """Sum the cross-entropy of a cosine softmax for each head. All rows of both arguments have unit length."""
    with torch.autocast(embeddings.device.type, enabled=False):
        losses = [
            head_loss(scale * embeddings @ weight.T, batch.rows[head], smoothing)
            for head, weight in classifiers.items()
        ]
    return torch.stack(losses).sum()


def untrained(card: Card, public: State, photos: Photos, generator: torch.Generator) -> Network:
    backbone = Backbone(card, public)
    if card.layout:
        backbone = Backbone(card, {**public, **blank_hidden_layers(backbone.width, card.layout, generator)})
    elif card.bottleneck:
        backbone = Backbone(card, {**public, **blank_bottleneck(backbone.width, card.bottleneck, generator)})
    # An import never gains a head that its own class lacks.
    has_ages = len(set(photos.table["age"].unique()) - {NO_AGE}) > 1
    card = replace(card, has_age=has_ages and (card.has_age or not card.layout))
    return Network(card, backbone, blank_heads(card.heads, backbone.width, generator))


def train(card: Card, public: State, photos: Photos, training: Training, progress: Progress) -> Network:
    generator = torch.Generator().manual_seed(training.seed)
    network = untrained(card, public, photos, generator)
    fit(network, photos, training, generator, progress, steps=training.steps_for(photos))
    return network


def fit(
    network: Network, photos: Photos, training: Training, generator: torch.Generator, progress: Progress, *, steps: int
) -> None:
    groups = rate_groups(network, training.learning_rate, training.backbone_share)
    optimizer = torch.optim.Adam(groups, betas=training.betas, fused=True)
    image_size = network.card.preprocessing.size

    def compute_loss(batch: Batch) -> Tensor:
        return joint_loss(
            network(apply_shifts(batch.inputs, batch.parameters["augmentation"])), batch, training.smoothing
        )

    def draw_augmentation(batch_size: int) -> Tensor:
        return draw_shifts(batch_size, image_size, training.shift, generator, mirror=training.mirror)

    key = compute_checkpoint_key(network, network.card, photos, training, generator, steps)
    checkpoint = Checkpoint(key, network, optimizer)
    network.train().backbone.trunk.train(not training.public_statistics)
    for layer in freeze(network, training.frozen_share):
        layer.eval()
    schedule = iter_steps(compute_loss, draw_augmentation, photos, optimizer, training, generator, steps)
    reads_photos_again = steps > photos.batches_per_epoch(training.batch_size)
    with photos.preload(progress) if reads_photos_again else nullcontext():
        loop = Loop(network, progress, generator.initial_seed())
        loop.run(schedule, stage="training", at_most=steps, checkpoint=checkpoint)
    network.requires_grad_()


def iter_steps(
    compute_loss: Callable[[Batch], Tensor],
    draw_augmentation: Callable[[int], Tensor],
    photos: Photos,
    optimizer: torch.optim.Optimizer,
    training: Training,
    generator: torch.Generator,
    step_count: int,
) -> Iterator[Step]:
    """Yield steps over shuffled batches, on the learning rate schedule of `training`.

    `draw_augmentation` takes a batch size. Its result is the batch's parameter `augmentation`.
    """
    rates = rates_for(optimizer, training, step_count)
    for indices in islice(photos.draws(training.batch_size, generator), step_count):
        load_batch = partial(photos.batch, indices, augmentation=draw_augmentation(len(indices)))
        yield Step(BatchLoss(compute_loss, load_batch), optimizer)
        rates.step()


def rates_for(optimizer: torch.optim.Optimizer, training: Training, steps: int) -> LRScheduler:
    rising = round(training.warmup * steps)
    decay = CosineAnnealingLR(optimizer, max(1, steps - rising))
    if rising < 2:
        return decay
    return SequentialLR(optimizer, [LinearLR(optimizer, 1 / rising, total_iters=rising - 1), decay], [rising])


def compute_checkpoint_key(
    module: nn.Module, card: Card, photos: Photos, training: Training, generator: torch.Generator, step_count: int
) -> str:
    """Hash every input of a training, so that one without somebody never resumes from one with them."""
    data = photos.rows | {"generator": generator.get_state()}
    parts = (state_digest(module.state_dict() | data), *photos.table["digest"], card, training, step_count)
    return hashlib.sha256(repr(parts).encode()).hexdigest()
