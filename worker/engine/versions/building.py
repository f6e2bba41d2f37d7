"""Makes a model's first version, by training or by import."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from expunge.wording import listed
from worker.engine.data.cache import PhotoCache
from worker.engine.data.entries import TARGET, Entry, confine, identity_text
from worker.engine.data.images import Preprocessing
from worker.engine.data.ingest import Exclusions, Ingest
from worker.engine.data.listing import Listing, list_photos
from worker.engine.data.roster import Roster
from worker.engine.errors import InputError
from worker.engine.models import bottleneck
from worker.engine.models.backbone import OUTPUT, Backbone
from worker.engine.models.backbones import State, architecture_of, fitted_to, public_weights, state_digest
from worker.engine.models.card import EMBEDDING, Card
from worker.engine.models.checkpoints import read_trunk
from worker.engine.models.families.onnx_encoders import ONNX, read_encoder
from worker.engine.models.grids import Grids, default_grids
from worker.engine.models.network import Network
from worker.engine.models.threshold import with_threshold
from worker.engine.models.weights import save_network, save_state
from worker.engine.progress import Progress
from worker.engine.recipes import exact
from worker.engine.recipes.base import EMBEDDINGS, RECIPES, Fit, Fitting, default_recipe
from worker.engine.scoring import Accuracy, mark, score, with_full_training
from worker.engine.stored_scores import save_scores
from worker.engine.training.supervised import Training
from worker.engine.training.trainers import Trainer
from worker.engine.versions.importing import Import
from worker.engine.versions.misfiled import misfiled
from worker.engine.versions.version import Origin, Version

MAX_LABELS = 10_000
# An attribute model is judged on one person in so many.
STRANGER_EVERY = 10


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    root: Path
    data: Path | None
    """Only an import of a class model can do without."""
    recipe: str = default_recipe("identity").name
    fallback: str | None = None
    """The recipe for data or a backbone that the first cannot serve."""
    shards: int | None = None
    for_classes: bool = False
    targets: tuple[str, ...] = ()
    """The manifest's columns that an attribute model predicts."""
    false_accept_rate: float | None = None
    backbone: str = "timm/resnet18.tv_in1k"
    backbone_file: Path | None = None
    """The user's own starting weights, of the architecture that `backbone` names."""
    config: str = ""
    """For `Card.config`."""
    public: Callable[[str, int], State] = public_weights
    """Fetches a backbone by name, for images of a size."""
    public_at_hand: bool = True
    """Whether that needs no download. Otherwise an import leaves it until it is first trained again."""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    training: Training = field(default_factory=Training)
    grids: Grids = ()
    """By default, those that suit the backbone."""
    strangers: Path | int | Sequence[str] = ()
    """Photos of other people, or how many or which of the data's own identities to leave untrained."""
    imported: Import | None = None
    trainer: Trainer | None = None
    """What trains an import again."""
    exclusions: Exclusions = field(default_factory=Exclusions)
    select: Callable[[list[Entry]], list[Entry]] = list
    """Lets a study use part of the data."""

    @property
    def card(self) -> Card:
        """As far as it is known before any file is read."""
        return Card(
            self.recipe,
            architecture_of(self.backbone),
            self.preprocessing,
            targets=tuple((name, ()) for name in self.targets),
            false_accept_rate=self.false_accept_rate,
            config=self.config,
            shards=self.shards or RECIPES[self.recipe].shards,
        )


@dataclass(frozen=True)
class Built:
    version: Version
    accuracy: Accuracy
    listing: Listing
    training_accuracy: float | None
    """Measured for imports alone."""
    notes: Sequence[str] = ()
    """On how an import was read."""
    imported_people: frozenset[str] = frozenset()
    """Those whom the data says that an import was trained on."""
    misfiled: Sequence[tuple[str, str, str]] = ()
    """Each such photo's identity and path, and whom it looks like."""


def build(blueprint: Blueprint, folder: Path, progress: Progress) -> Built:
    listing = list_photos(blueprint.data, blueprint.root, blueprint.targets) if blueprint.data else Listing()
    entries = blueprint.select(_with_strangers(listing.entries, blueprint))
    picks = bool(blueprint.targets) and not blueprint.imported and not any(entry.stranger for entry in entries)
    entries = with_picked_strangers(entries) if picks else entries
    card, imported = _card_for(blueprint, entries), blueprint.imported
    recipe = RECIPES[card.recipe]
    network, notes = imported.load(card, entries, blueprint.root, blueprint.exclusions) if imported else (None, [])
    progress("fetching the backbone", 0, 1)
    card, public = _starting_weights(blueprint, network.card if network else card)
    if public and not recipe.learns_features:
        card = replace(card, grids=blueprint.grids or default_grids(card, public))
    elif blueprint.for_classes and public and not network:
        card = replace(card, bottleneck=bottleneck.WIDTH)
    backbone = network.backbone if network and not public else Backbone(card, public)
    backbone.try_out(card)
    if card.grids and backbone.width > exact.MAX_WIDTH:
        raise InputError(
            f"The backbone gives {backbone.width:,} features, over {exact.MAX_WIDTH:,}. Use smaller grids, or an "
            "encoder that pools its output."
        )

    folder.mkdir()
    version = Version(folder)
    cache = version.cache_for(card, backbone)
    columns = [TARGET + name for name in blueprint.targets]
    ingest = Ingest(blueprint.root, card.preprocessing, backbone.encode, cache, blueprint.exclusions, progress, columns)
    cache.folder.mkdir()
    table = ingest.run(entries) if entries else Roster.empty().table
    roster = Roster.of(table)
    if network is None:
        roster = roster.split()
        card = labelled(card, roster)
        network = saved(recipe.fit(Fitting(card, backbone, roster, cache, blueprint.training, progress)), version)
    if public and recipe.trains_backbone:
        save_state(public if recipe.learns_features else backbone.weights(), version.public_file)
    to_fetch = blueprint.backbone if imported and not public else None
    digest = None if to_fetch else state_digest(backbone.trunk.state_dict())
    origin = Origin(digest, blueprint.training, picks, to_fetch, blueprint.trainer)
    accuracy = complete(version, network, origin, roster, progress)
    fit = imported.check_fit(version, progress) if imported and entries else None
    people = frozenset(entry.identity for entry in entries if imported and not entry.stranger)
    return Built(version, accuracy, listing, fit, notes, people, _misfiled(version, table, progress))


def _misfiled(version: Version, table: pd.DataFrame, progress: Progress) -> list[tuple[str, str, str]]:
    """`table` still has every photo's path. Copies under several identities are reported as such."""
    card = version.network.card
    if not card.grids or card.targets:
        return []
    photos = table[(table["role"] != "stranger") & ~table.duplicated("digest", keep=False)]
    features = PhotoCache(version.photos_folder, (version.start.width,))
    found = misfiled(photos, features, version.start.width, progress)
    return list(zip(found["identity"], found["path"], found["looks_like"], strict=True))


def _card_for(blueprint: Blueprint, entries: Sequence[Entry]) -> Card:
    card = blueprint.card
    if entries and (embedding := entries[0].embedding) is not None:
        chose_backbone = blueprint.backbone != Blueprint.backbone or blueprint.backbone_file or blueprint.grids
        if chose_backbone or blueprint.imported:
            raise InputError(EMBEDDINGS)
        card = replace(card, architecture=EMBEDDING, config=str(len(embedding)), grids=((OUTPUT, 1),))
    require_inputs_for(card, entries)
    if obstacle := RECIPES[card.recipe].obstacle(replace(card, grids=card.grids or blueprint.grids)):
        if blueprint.fallback is None:
            raise InputError(obstacle)
        return replace(card, recipe=blueprint.fallback, shards=0)
    return card


def require_inputs_for(card: Card, entries: Sequence[Entry]) -> None:
    def kind(width: int | None) -> str:
        return f"embeddings of {width:,} numbers" if width else "images"

    widths = {None if entry.embedding is None else len(entry.embedding) for entry in entries}
    if others := widths - {card.embedding_width}:
        raise InputError(
            f"The model takes {kind(card.embedding_width)}, and this data has {kind(others.pop())}. Give all its data "
            "in one form, from one encoder."
        )


def saved(fit: Fit, version: Version) -> Network:
    """Writes what the recipe wants kept."""
    if fit.sums:
        fit.sums.save(version.sums_file)
    return fit.network


def complete(version: Version, network: Network, origin: Origin, roster: Roster, progress: Progress) -> Accuracy:
    """Writes a freshly made version's remaining files, and measures it from them."""
    network, _ = with_threshold(network, roster, version.cache_for(network.card, network.backbone), progress)
    save_network(network, version.weights_file)
    origin.save(version.origin_file)
    sample = version.photos(roster.holdout_sample)
    scored = score(version.network, sample, progress)
    marks = mark(scored, sample)
    with_full_training(roster, marks).save(version.roster_file)
    save_scores(version, roster, (sample, scored))
    return Accuracy.measured(version.network, scored, marks)


def _starting_weights(blueprint: Blueprint, card: Card) -> tuple[Card, State]:
    """There are none if they can wait."""
    if card.embedding_width:
        return card, {}
    if blueprint.backbone_file is None:
        if blueprint.imported and not blueprint.public_at_hand:
            return card, {}
        return card, fitted_to(card, blueprint.public(blueprint.backbone, card.preprocessing.size))
    file = confine(blueprint.backbone_file, blueprint.root)
    if card.architecture == ONNX:
        return read_encoder(file, card)
    own, state = read_trunk(file, card)
    return (card, fitted_to(card, state)) if blueprint.imported else (own, state)


def labelled(card: Card, roster: Roster) -> Card:
    """With the labels of these photos, which must be enough for a model."""
    card = card.trained_on(roster)
    for at, (name, labels) in enumerate(card.targets):
        if len(labels) > MAX_LABELS or (len(labels) < 2 and at == 0):
            raise InputError(
                f"The target '{name}' has {len(labels):,} different labels among the training photos, and needs 2 to "
                f"{MAX_LABELS:,}. Check that column, and put measurements into groups."
            )
    if not card.can_choose:
        raise InputError(
            f"A model needs training photos of at least 2 identities, and this data has {len(card.labels)}. Give the "
            "folder that directly holds one folder for each identity."
        )
    return card


def _hashed(identity: str) -> int:
    return int.from_bytes(hashlib.sha256(identity.encode()).digest())


def with_picked_strangers(entries: list[Entry]) -> list[Entry]:
    """By a person's own ID alone, so that erasing somebody never changes who else is left untrained."""
    picked = {identity for identity in {entry.identity for entry in entries} if _hashed(identity) % STRANGER_EVERY == 0}
    return [replace(entry, stranger=True) if entry.identity in picked else entry for entry in entries]


def _with_strangers(entries: list[Entry], blueprint: Blueprint) -> list[Entry]:
    strangers = blueprint.strangers
    enrolled = {entry.identity for entry in entries if not entry.stranger}
    if isinstance(strangers, Path):
        others = list_photos(strangers, blueprint.root, blueprint.targets).entries
        entries = entries + [replace(entry, stranger=True) for entry in others]
    else:
        if isinstance(strangers, int):
            eligible = (identity for identity in enrolled if not blueprint.exclusions.identity(identity))
            chosen = set(sorted(eligible, key=_hashed)[:strangers])
        else:
            chosen = set(map(identity_text, strangers))
        if unknown := chosen - {entry.identity for entry in entries}:
            raise InputError(f"These strangers are not in the data: {listed(unknown)}. Check their spelling.")
        entries = [replace(entry, stranger=True) if entry.identity in chosen else entry for entry in entries]
    require_one_role({(entry.identity, entry.stranger) for entry in entries})
    return entries


def require_one_role(roles: set[tuple[str, bool]]) -> None:
    """Takes each identity with whether it is a stranger."""
    if both := {identity for identity, stranger in roles if (identity, not stranger) in roles}:
        raise InputError(
            f"These identities are both strangers and trained on: {listed(both)}. Give all photos of an identity the "
            "same split, and strangers IDs of their own."
        )
