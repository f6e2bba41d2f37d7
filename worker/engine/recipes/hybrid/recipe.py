"""Fits a `hybrid` model. An erasure fits it again, so no state is carried from one fit to the next."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from worker.engine.data.cache import PhotoCache
from worker.engine.data.photos import PRELOAD_BATCH_SIZE, Photos
from worker.engine.data.roster import Roster
from worker.engine.models.backbone import LAYERS, OUTPUT, Backbone
from worker.engine.models.backbones import is_resnet
from worker.engine.models.card import Card
from worker.engine.models.network import Network
from worker.engine.progress import Progress, unwatched
from worker.engine.recipes.base import EMBEDDINGS, Fit, Fitting, Recipe, register
from worker.engine.recipes.calibration import select_calibration_photos, solve_calibrated_heads
from worker.engine.recipes.hybrid.cache import FEATURES_FILE_NAME, HybridCache, compute_features_key
from worker.engine.recipes.hybrid.training import is_layer1_frozen, train_backbone
from worker.engine.recipes.sums import Sums
from worker.engine.shards.cache import ExpertFeatures
from worker.engine.training.supervised import Training

if TYPE_CHECKING:
    from worker.engine.versions.version import Version

IDENTITY_TRAINING = Training(
    epochs=2,
    min_steps=200,
    learning_rate=2e-3,
    batch_size=48,
    smoothing=0.1,
    warmup=0.2,
    betas=(0.9, 0.99),
    frozen_share=0.4,
)
LABEL_TRAINING = replace(IDENTITY_TRAINING, epochs=5, frozen_share=0.2)


@register
class Hybrid(Recipe):
    """A ResNet's middle layers train for a few epochs, under heads in closed form. Erasing builds it again."""

    name = "hybrid"
    learns_features = False
    trains_backbone = True
    default_for = ("attribute",)

    def training_for(self, task: str) -> Training:
        return IDENTITY_TRAINING if task == "identity" else replace(LABEL_TRAINING, mirror=task == "class")

    def obstacle(self, card: Card) -> str | None:
        if card.embedding_width:
            return EMBEDDINGS
        layers = set(dict(card.grids))
        if not is_resnet(card.architecture) or OUTPUT in layers or layers == {LAYERS[0]}:
            return (
                "The hybrid recipe trains the middle layers of one of timm's ResNets. Use such a backbone, with a "
                "layer after layer1 and no output among its grids, or the exact recipe."
            )
        return None

    def create_cache(self, version: Version, card: Card, backbone: Backbone) -> PhotoCache:
        path = version.folder / FEATURES_FILE_NAME
        features = ExpertFeatures.load(path, [compute_features_key(backbone)]) if path.exists() else ExpertFeatures()
        return HybridCache(version.photos_folder, (backbone.width,), card.preprocessing.size, features)

    def also_reads(self, version: Version) -> pd.DataFrame:
        return select_calibration_photos(version.roster)

    def select_state(self, previous: Version, roster: Roster) -> HybridCache:
        return _require_hybrid_cache(previous.cache).through(previous.network.backbone, roster.table, unwatched)

    def fit(self, fitting: Fitting) -> Fit:
        cache = _require_hybrid_cache(fitting.cache)
        heads = fitting.card.heads
        table = fitting.roster.photos("train")
        photos = Photos(table, cache.pixels, heads)
        frozen_features = Photos(table, cache.frozen, heads)
        trains_on_maps = is_layer1_frozen(fitting.training)
        with photos.preload(fitting.progress, fitting.start.encode_early_maps if trains_on_maps else None):
            backbone = train_backbone(fitting, photos, frozen_features)
            trained_record = photos.record()
            encode = backbone.encode_from_early_maps if trains_on_maps else backbone.encode_on_device
            features = _encode_photos(encode, photos, fitting.progress)
        cache = cache.with_features(backbone, table, features).through(backbone, fitting.roster.table, fitting.progress)
        sums = Sums.empty(heads, backbone.width)
        sums.add(table, cache, fitting.progress)
        if not sums.record == trained_record == frozen_features.record():
            raise RuntimeError("The backbone was trained on other photos than the heads were solved from.")
        calibration_photos = Photos(select_calibration_photos(fitting.roster), cache, heads)
        network = Network(fitting.card, backbone, solve_calibrated_heads(sums, calibration_photos))
        return Fit(network, sums.record + calibration_photos.record(), cache, cache)


def _require_hybrid_cache(cache: PhotoCache) -> HybridCache:
    if not isinstance(cache, HybridCache):
        raise TypeError(f"The hybrid recipe needs a HybridCache, not a {type(cache).__name__}.")
    return cache


def _encode_photos(encode: Callable[[Tensor], Tensor], photos: Photos, progress: Progress) -> Tensor:
    chunks: list[Tensor] = []
    for batch in photos.in_order(PRELOAD_BATCH_SIZE):
        progress("encoding photos", len(chunks) * PRELOAD_BATCH_SIZE, len(photos))
        chunks.append(encode(batch.inputs))
    return torch.cat(chunks).cpu()
