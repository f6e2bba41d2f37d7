"""One version of a model: a folder with its weights and all that the next erasure needs."""

import json
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd
from safetensors.torch import load_file

from expunge.files import sha256_of_file
from worker.engine.data.cache import PhotoCache
from worker.engine.data.near_copies import perceptual_hash
from worker.engine.data.photos import Photos
from worker.engine.data.roster import Roster
from worker.engine.models.backbone import Backbone
from worker.engine.models.backbones import State, fitted_to, public_weights, state_digest
from worker.engine.models.card import Card
from worker.engine.models.network import Network
from worker.engine.models.weights import load_network, save_state
from worker.engine.progress import Progress, unwatched
from worker.engine.recipes.base import RECIPES, Recipe
from worker.engine.shards.cache import ExpertFeatures, ShardedCache, features_beside
from worker.engine.training.supervised import Training
from worker.engine.training.trainers import Trainer

VERSION_FORMAT = 2


@dataclass(frozen=True)
class Origin:
    """Where a model's training starts from. It is the same for all its versions."""

    backbone_sha256: str | None
    """None for an import whose public weights have not been needed yet."""
    training: Training
    picks_strangers: bool = False
    """Whether a share of the people is left untrained, since the data named no strangers."""
    to_fetch: str | None = None
    """The name of public weights that have not been needed yet."""
    trainer: Trainer | None = None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"format": VERSION_FORMAT, **asdict(self)}))

    @classmethod
    def load(cls, path: Path) -> Self:
        fields = json.loads(path.read_text())
        if fields["format"] > VERSION_FORMAT:
            raise OSError(f"This version has format {fields['format']}, from a newer release. Upgrade the worker.")
        training = Training(**fields["training"])
        trainer = Trainer(**fields["trainer"]) if fields.get("trainer") else None
        picks = fields.get("picks_strangers", False)
        return cls(fields["backbone_sha256"], training, picks, fields.get("to_fetch"), trainer)


class Version:
    """Reads each part from disk when it is first needed."""

    def __init__(self, folder: Path, fetch: Callable[[str, int], State] = public_weights) -> None:
        self.folder, self.fetch = folder, fetch
        self.weights_file = folder / "weights.safetensors"
        self.public_file = folder / "backbone.safetensors"
        self.sums_file = folder / "sums.safetensors"
        self.roster_file = folder / "roster.parquet"
        self.scores_file = folder / "scores.parquet"
        self.origin_file = folder / "origin.json"
        self.saved_heads_file = folder / "witnesses.safetensors"
        self.photos_folder = folder / "photos"

    @cached_property
    def network(self) -> Network:
        return load_network(self.weights_file)

    @cached_property
    def sha256(self) -> str:
        return sha256_of_file(self.weights_file)

    @cached_property
    def roster(self) -> Roster:
        roster = Roster.load(self.roster_file)
        if roster.has_hashes or self.network.card.grids:
            return roster
        rows = roster.table[["file", "slot"]].to_numpy()
        return roster.with_hashes([perceptual_hash(self.cache.read_at(row[None])[0].numpy()) for row in rows])

    @cached_property
    def origin(self) -> Origin:
        return Origin.load(self.origin_file)

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.network.card.recipe]

    @cached_property
    def public(self) -> State:
        """The weights that training starts from. Only a model whose backbone trains keeps them apart."""
        if name := self.origin.to_fetch:
            return fitted_to(self.network.card, self.fetch(name, self.network.card.preprocessing.size))
        return load_file(self.public_file)

    def pass_public_on(self, later: Version) -> Origin:
        """Once an import's public weights have been fetched, its versions keep them like any other model's."""
        later.fetch = self.fetch
        if self.public_file.exists():
            later.public_file.hardlink_to(self.public_file)
        elif "public" in vars(self):
            save_state(self.public, later.public_file)
            return replace(self.origin, backbone_sha256=state_digest(self.public), to_fetch=None)
        return self.origin

    @cached_property
    def start(self) -> Backbone:
        """The backbone as it was before it met any photo."""
        card, backbone = self.network.card, self.network.backbone
        if card.experts:
            return Backbone(replace(card, experts=()), backbone.trunk.state_dict())
        return Backbone(card, self.public) if self.recipe.trains_backbone else backbone

    @cached_property
    def pending(self) -> list[str]:
        """The keys of the experts that it lacks."""
        return [key for key in self.recipe.parts_of(self) if key not in self.network.card.expert_keys]

    @cached_property
    def cache(self) -> PhotoCache:
        return self.cache_for(self.network.card, self.network.backbone)

    def cache_for(self, card: Card, backbone: Backbone) -> PhotoCache:
        side, keys = card.preprocessing.size, list(backbone.experts)
        if card.shards:
            features = ExpertFeatures.load(features_beside(self.sums_file), keys) if keys else ExpertFeatures()
            return ShardedCache(self.photos_folder, (backbone.frozen_width,), side, features)
        return RECIPES[card.recipe].create_cache(self, card, backbone)

    def photos(self, table: pd.DataFrame) -> Photos:
        return Photos(table, self.cache, self.network.card.heads)

    def photos_for(
        self, backbone: Backbone, table: pd.DataFrame, progress: Progress = unwatched, owner: Version | None = None
    ) -> Photos:
        """For another backbone of this model. The features that its version, `owner`, has stored are reused."""
        cache = self.cache
        if isinstance(cache, ShardedCache) and backbone is not self.network.backbone:
            if owner and isinstance(owner.cache, ShardedCache):
                cache = replace(cache, experts=owner.cache.experts)
            cache = cache.frozen if backbone is self.start else cache.through(backbone, table, progress)
        return Photos(table, cache, self.network.card.heads)

    def ignoring(self, identities: Collection[str]) -> Version:
        """For studies: a view without these people's rows and photos. Its backbone still knows them."""
        view = Version(self.folder, self.fetch)
        view.network, view.roster = self.network.without(identities), self.roster.without(identities)
        return view

    @property
    def trunk_sha256(self) -> str | None:
        """Of its backbone's weights, unless they are still the ones that it started from."""
        if not self.recipe.trains_backbone:
            return None
        digest = state_digest(self.network.backbone.trunk.state_dict())
        return None if digest == self.origin.backbone_sha256 else digest

    @property
    def identities(self) -> set[str]:
        """Everybody of whom it holds a photo or a label."""
        return {*self.roster.table["identity"].unique(), *self.network.card.labels}
