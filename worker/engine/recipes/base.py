"""What every recipe is: how a model is fitted, and what its versions keep."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

import pandas as pd

from worker.engine.data.cache import PhotoCache
from worker.engine.data.photos import Photos
from worker.engine.data.roster import Roster
from worker.engine.models.backbone import Backbone
from worker.engine.models.card import Card
from worker.engine.models.network import Network
from worker.engine.progress import Progress
from worker.engine.training.supervised import FOR_CLASSES, Training

if TYPE_CHECKING:
    from worker.engine.training.trainers import Trainer
    from worker.engine.versions.version import Version

RECIPES: dict[str, Recipe] = {}
EMBEDDINGS = (
    "Embeddings are features already, so there is no backbone to choose, train or import. Leave out recipe, shards, "
    "backbone, grids and weights."
)


@dataclass(frozen=True)
class Fitting:
    """All that a fit may depend on."""

    card: Card
    """Its labels are those of the roster's training photos."""
    start: Backbone
    """The public weights. A recipe that trains them must work on a copy."""
    roster: Roster
    cache: PhotoCache
    training: Training
    progress: Progress
    trainer: Trainer | None = None
    """The owner's own training code, for an import that has some."""
    at_once: bool = False
    """Whether to leave out the parts that would need training. A later update adds them."""

    def training_photos(self) -> Photos:
        return Photos(self.roster.photos("train"), self.cache, self.card.heads)


class Totals(Protocol):
    def save(self, path: Path) -> None: ...


@dataclass(frozen=True)
class Fit:
    network: Network
    record: int
    """The fingerprint of the photos that went into the weights."""
    sums: Totals | None = None
    """What the version must keep, besides its photos, for `update`."""
    cache: PhotoCache | None = None
    """The photos as this network reads them, if that is not as they were given."""


class Recipe(ABC):
    """Its docstring describes it to users."""

    name: ClassVar[str]
    learns_features: ClassVar[bool]
    """Whether the network reads pixels from the store, as methods with gradients need. Otherwise it reads features."""
    updates: ClassVar[bool] = False
    """Whether `update` takes photos in and out without going through the others again."""
    shards: ClassVar[int] = 0
    """Into how many it hashes people by default, if it trains a part of the model on each."""
    default_for: ClassVar[tuple[str, ...]] = ()
    """Any task, `import`, `conversion`, `shards` (that field is set) or `encoder` (a backbone that cannot train)."""

    @property
    def trains_backbone(self) -> bool:
        """Whether the published backbone differs from its starting weights, which each version then keeps too."""
        return self.learns_features

    @abstractmethod
    def fit(self, fitting: Fitting) -> Fit: ...

    def create_cache(self, version: Version, card: Card, backbone: Backbone) -> PhotoCache:
        """Return the cache of `version`, from which the network of `card` and `backbone` reads its inputs."""
        size = card.preprocessing.size
        return PhotoCache(version.photos_folder, (backbone.width,) if card.grids else (size, size, 3))

    def select_state(self, previous: Version, roster: Roster) -> Totals | None:
        """Return what a version with the weights of `previous` and the photos of `roster` must keep, if it differs."""
        return None

    def update(self, previous: Version, fitting: Fitting) -> Fit:
        """Gives the very result of `fit`, for a roster that differs from the previous version's."""
        return self.fit(fitting)

    def training_for(self, task: str) -> Training:
        """The default settings."""
        return FOR_CLASSES if task == "class" else Training()

    def obstacle(self, card: Card) -> str | None:
        """Why it cannot fit such a model, and what to do, if so."""
        if card.embedding_width and self.learns_features:
            return EMBEDDINGS
        return None

    def also_reads(self, version: Version) -> pd.DataFrame:
        """The photos that went into the version's weights although it was not trained on them."""
        return version.roster.table[:0]

    def parts_of(self, version: Version) -> list[str]:
        """The keys of the experts that a new model of the version's photos would have."""
        return []


def register(recipe: type[Recipe]) -> type[Recipe]:
    RECIPES[recipe.name] = recipe()
    return recipe


def default_recipe(purpose: str) -> Recipe:
    return next(recipe for recipe in RECIPES.values() if purpose in recipe.default_for)
