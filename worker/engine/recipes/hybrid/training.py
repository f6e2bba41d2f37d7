"""Trains a ResNet's middle layers under a temporary cosine classifier."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from worker.engine.data.entries import NO_ROW
from worker.engine.data.photos import Batch, Photos
from worker.engine.device import accelerator
from worker.engine.models.backbone import EARLY_STAGE_COUNT, Backbone
from worker.engine.models.card import Card
from worker.engine.models.convolutions import speed_up_small_maps
from worker.engine.recipes.base import Fitting
from worker.engine.training.augmentation import apply_warps, draw_warps
from worker.engine.training.loop import Loop
from worker.engine.training.resuming import Checkpoint
from worker.engine.training.supervised import Training, compute_checkpoint_key, compute_cosine_loss, iter_steps

COSINE_SCALE = 16
RESNET_STAGE_COUNT = 5
# `Training.min_steps` adds epochs for a small data set, which more than this many would overfit.
MAX_ADDED_EPOCHS = 8
AFFINE_PER_SHIFT = 1.625
ELASTIC_PER_SHIFT = 0.5
# Adam's steps have a fixed size, so longer rows turn more slowly.
INITIAL_ROW_NORM = 5
CHUNK_SIZE = 2048
EPSILON = 1e-6


def _create_classifier(class_means: Tensor) -> nn.Linear:
    """Return a layer whose rows keep unit length. `weight_norm` is a fused kernel, unlike `functional.normalize`."""
    label_count, num_features = class_means.shape
    layer = nn.Linear(num_features, label_count, bias=False, device="meta")
    # A target with a single label has a mean of zero, which has no direction.
    layer.weight = nn.Parameter(functional.normalize(class_means + EPSILON) * INITIAL_ROW_NORM)
    weight_norm(layer).get_parameter("parametrizations.weight.original0").requires_grad_(False).fill_(1)
    return layer


class _TrainableLayers(nn.Module):
    """The layers after the frozen stages, and one temporary classifier for each head."""

    pooling: Tensor

    def __init__(self, layers: nn.Module, grid_size: int, map_size: int, class_means: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.layers = layers
        speed_up_small_maps(self.layers)
        self.classifiers = {head: _create_classifier(means) for head, means in class_means.items()}
        self.classifier_list = nn.ModuleList(self.classifiers.values())
        self.norm = nn.BatchNorm1d(next(iter(self.classifiers.values())).in_features, affine=False)
        # Adaptive pooling has no deterministic gradient on CUDA, so it is applied as a matrix.
        unit_maps = torch.eye(map_size**2).view(-1, 1, map_size, map_size)
        self.register_buffer("pooling", functional.adaptive_avg_pool2d(unit_maps, grid_size).flatten(1))
        self.to(accelerator().device)

    def forward(self, maps: Tensor) -> Tensor:
        pooled = self.layers(maps).flatten(2) @ self.pooling
        return functional.normalize(self.norm(pooled.flatten(1).float()))


def is_layer1_frozen(training: Training) -> bool:
    """The stem is always frozen."""
    return round(training.frozen_share * RESNET_STAGE_COUNT) >= EARLY_STAGE_COUNT


def count_steps(training: Training, photos: Photos) -> int:
    min_steps = min(training.min_steps, MAX_ADDED_EPOCHS * photos.batches_per_epoch(training.batch_size))
    return replace(training, min_steps=min_steps).steps_for(photos)


def compute_class_means(frozen_features: Photos, card: Card, num_features: int) -> dict[str, Tensor]:
    """Return each label's standardised mean of the deepest layer's frozen features, by head. Ages are left out.

    Stored features are square roots, so they are squared. The sums are of integers, and exact in float64.
    """
    device = accelerator().device
    moments = torch.zeros(2, num_features, dtype=torch.float64, device=device)
    # The last row takes the photos that have no label.
    totals = {
        head: moments.new_zeros(len(labels) + 1, num_features) for head, labels in card.heads.items() if head != "age"
    }
    for batch in frozen_features.in_order(CHUNK_SIZE):
        values = batch.inputs[:, -num_features:].double().square()
        moments += torch.stack([values.sum(0), values.square().sum(0)])
        for head, total in totals.items():
            total.index_add_(0, batch.rows[head] % len(total), values)
    mean, mean_square = moments / len(frozen_features)
    deviation = (mean_square - mean.square()).clamp(min=EPSILON).sqrt()
    class_means = {}
    for head, total in totals.items():
        rows = frozen_features.rows[head]
        counts = rows[rows != NO_ROW].bincount(minlength=len(total) - 1).clamp(min=1).to(device)
        class_means[head] = ((total[:-1] / counts[:, None] - mean) / deviation).float()
    return class_means


def train_backbone(fitting: Fitting, photos: Photos, frozen_features: Photos) -> Backbone:
    """Return a trained copy of `fitting.start`. Both data sets are of the training photos.

    If `layer1` is frozen, `photos` serves its output, shape (N, H, W, C), and those maps are warped. Otherwise it
    serves pixels. Warping pixels costs a pass through the frozen layers at each step, and is more accurate.
    """
    card = fitting.card
    training = fitting.training
    backbone = Backbone(card, fitting.start.weights())
    channel_count, stride = backbone.get_deepest_layer_shape()
    _, grid_size = max(card.grids)
    class_means = compute_class_means(frozen_features, card, channel_count * grid_size**2)
    stages = backbone.get_resnet_stages()
    layers = stages[EARLY_STAGE_COUNT if is_layer1_frozen(training) else 1 :]
    module = _TrainableLayers(layers, grid_size, math.ceil(card.preprocessing.size / stride), class_means).train()
    optimizer = torch.optim.Adam(module.parameters(), training.learning_rate, training.betas, fused=True)
    generator = torch.Generator().manual_seed(training.seed)
    step_count = count_steps(training, photos)

    def compute_loss(batch: Batch) -> Tensor:
        warps = batch.parameters["augmentation"]
        if is_layer1_frozen(training):
            maps = apply_warps(batch.inputs.permute(0, 3, 1, 2), warps)
        else:
            with torch.no_grad():
                maps = stages[0](apply_warps(backbone.normalised(batch.inputs), warps))
        embeddings = module(maps)
        weights = {head: layer.weight for head, layer in module.classifiers.items()}
        return compute_cosine_loss(embeddings, weights, batch, COSINE_SCALE, training.smoothing)

    def draw_augmentation(batch_size: int) -> Tensor:
        affine = AFFINE_PER_SHIFT * training.shift
        return draw_warps(batch_size, affine, ELASTIC_PER_SHIFT * training.shift, generator, mirror=training.mirror)

    key = compute_checkpoint_key(backbone, card, photos, training, generator, step_count)
    steps = iter_steps(compute_loss, draw_augmentation, photos, optimizer, training, generator, step_count)
    loop = Loop(module, fitting.progress, training.seed)
    loop.run(steps, stage="training", at_most=step_count, checkpoint=Checkpoint(key, module, optimizer))
    return Backbone(card, backbone.weights())
