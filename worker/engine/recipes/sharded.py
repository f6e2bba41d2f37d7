"""The `sharded` recipe: an expert for each shard of people, and heads in closed form on the features of them all."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from worker.engine.data.photos import Photos
from worker.engine.models.backbone import EXPERTS, OUTPUT, Backbone
from worker.engine.models.backbones import empty_trunk, is_resnet
from worker.engine.models.card import Card
from worker.engine.models.experts import expert_width
from worker.engine.models.network import Network
from worker.engine.recipes.base import EMBEDDINGS, Fit, Fitting, Recipe, register
from worker.engine.recipes.calibration import select_calibration_photos, solve_calibrated_heads
from worker.engine.recipes.exact import MAX_WIDTH
from worker.engine.recipes.solving import solve
from worker.engine.recipes.sums import Sums
from worker.engine.shards.cache import ExpertFeatures, ShardedCache, features_beside
from worker.engine.shards.mixing import mixed, photos_for_shares
from worker.engine.shards.shard import shards_of
from worker.engine.shards.sharing import experts_for
from worker.engine.shards.training import Trained
from worker.engine.training.supervised import Training

if TYPE_CHECKING:
    from worker.engine.versions.version import Version

FOR_PEOPLE = Training(epochs=12, batch_size=32, smoothing=0.1, warmup=0.2)
FOR_LABELS = replace(FOR_PEOPLE, epochs=32)


@dataclass(frozen=True)
class _Kept:
    frozen: Sums
    experts: Sums | None
    features: ExpertFeatures

    def save(self, path: Path) -> None:
        self.frozen.save(path)
        if self.experts:
            self.experts.save(_experts_sums_beside(path))
            self.features.save(features_beside(path))


@register
class Sharded(Recipe):
    """Each shard of people trains its own small network. Erasing drops theirs at once, and trains it again later."""

    name = "sharded"
    learns_features = False
    updates = True
    shards = 8
    default_for = ("shards",)

    def training_for(self, task: str) -> Training:
        return FOR_PEOPLE if task == "identity" else replace(FOR_LABELS, mirror=task == "class")

    def obstacle(self, card: Card) -> str | None:
        if card.embedding_width:
            return EMBEDDINGS
        if not is_resnet(card.architecture) or OUTPUT in dict(card.grids):
            return (
                "The sharded recipe trains the middle layers of one of timm's ResNets. Use such a backbone, with no "
                "output among its grids, or the exact recipe."
            )
        if card.shards > (most := MAX_WIDTH // expert_width(empty_trunk(card))):
            return f"With this backbone, a model can have at most {most} shards. Use fewer."
        return None

    def also_reads(self, version: Version) -> pd.DataFrame:
        return (photos_for_shares if version.network.card.experts else select_calibration_photos)(version.roster)

    def parts_of(self, version: Version) -> list[str]:
        return [shard.key for shard in shards_of(version.network.card, version.roster, version.origin.training)]

    def fit(self, fitting: Fitting) -> Fit:
        sums = Sums.empty(fitting.card.heads, fitting.start.width)
        sums.add(fitting.roster.photos("train"), _sharded(fitting.cache).frozen, fitting.progress)
        return _with_experts(sums, fitting, None, _experts(fitting, None))

    def update(self, previous: Version, fitting: Fitting) -> Fit:
        sums = Sums.load(previous.sums_file, previous.network.card.heads)
        old, new = _sharded(previous.cache).frozen, _sharded(fitting.cache).frozen
        sums.update(previous.roster, old, fitting.roster, new, fitting.progress)
        return _with_experts(sums, fitting, previous, _experts(fitting, previous))


def select_experts(version: Version, fitting: Fitting, keys: Collection[str]) -> Fit:
    """Fit the heads of `version` again on only its experts of `keys`. `fitting` must have the same photos."""
    sums = Sums.load(version.sums_file, version.network.card.heads)
    return _with_experts(
        sums, fitting, version, [expert for expert in _experts(fitting, version) if expert.key in keys]
    )


def _sharded(cache: object) -> ShardedCache:
    if not isinstance(cache, ShardedCache):
        raise TypeError("The sharded recipe needs a cache with pixels.")
    return cache


def _experts_sums_beside(sums_file: Path) -> Path:
    return sums_file.with_name("expert-sums.safetensors")


def _with_experts(sums: Sums, fitting: Fitting, previous: Version | None, experts: list[Trained]) -> Fit:
    start = fitting.start.weights()
    card = replace(fitting.card, experts=tuple((each.key, each.hardware) for each in experts))
    state = {f"{EXPERTS}{each.key}.{name}": tensor for each in experts for name, tensor in each.state.items()}
    backbone = Backbone(card, {**start, **state})
    known = _sharded(previous.cache).experts if previous else ExpertFeatures()
    cache = replace(_sharded(fitting.cache), experts=known).through(backbone, fitting.roster.table, fitting.progress)
    if not experts:
        held_out = Photos(select_calibration_photos(fitting.roster), cache.frozen, card.heads)
        network = Network(card, backbone, solve_calibrated_heads(sums, held_out))
        return Fit(network, sums.record + held_out.record(), _Kept(sums, None, cache.experts), cache)
    own = _experts_sums(card, backbone, cache.experts, fitting, previous)
    if own.record != sums.record:
        raise OSError("The store is damaged: the experts' sums are of other photos than the frozen features' sums.")
    held_out = Photos(photos_for_shares(fitting.roster), cache, card.heads)
    network = Network(card, backbone, mixed(solve(sums), solve(own), held_out))
    return Fit(network, sums.record + held_out.record(), _Kept(sums, own, cache.experts), cache)


def _experts(fitting: Fitting, previous: Version | None) -> list[Trained]:
    """An earlier one stays only if a new model would train it from the very same photos and labels."""
    shards, found = shards_of(fitting.card, fitting.roster, fitting.training), dict[str, Trained]()
    if previous:
        earlier = previous.network.backbone.experts
        found = {
            key: Trained(key, hardware, earlier[key].state_dict()) for key, hardware in previous.network.card.experts
        }
    if not fitting.at_once:
        missing, pixels = [shard for shard in shards if shard.key not in found], _sharded(fitting.cache).pixels
        found |= {each.key: each for each in experts_for(missing, fitting.start.weights(), pixels, fitting.progress)}
    return [found[shard.key] for shard in shards if shard.key in found]


def _experts_sums(
    card: Card, backbone: Backbone, features: ExpertFeatures, fitting: Fitting, previous: Version | None
) -> Sums:
    """Each expert has a band of its own in them, so that dropping it is dropping that band."""
    keys, earlier = card.expert_keys, previous.network.card.expert_keys if previous else []
    if previous and keys == [key for key in earlier if key in keys]:
        sums = Sums.load(_experts_sums_beside(previous.sums_file), previous.network.card.heads)
        sums = sums.only([earlier.index(key) for key in keys])
        old = _sharded(previous.cache).experts.only(keys)
        sums.update(previous.roster, old, fitting.roster, features, fitting.progress)
    else:
        sums = Sums.empty(card.heads, backbone.width - backbone.frozen_width, expert_width(backbone.trunk))
        sums.add(fitting.roster.photos("train"), features, fitting.progress)
    return sums
