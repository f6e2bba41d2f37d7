"""Builds a published model again from its remaining data, with no ledger or store."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from worker.engine.data.cache import PhotoCache
from worker.engine.data.entries import TARGET, Entry
from worker.engine.data.ingest import Exclusions, Ingest
from worker.engine.data.roster import Roster
from worker.engine.errors import InputError
from worker.engine.models.backbone import Backbone
from worker.engine.models.backbones import State, fitted_to, public_weights, state_digest
from worker.engine.models.card import Card
from worker.engine.models.checkpoints import read_trunk
from worker.engine.models.families.onnx_encoders import ONNX, read_encoder
from worker.engine.models.threshold import with_threshold
from worker.engine.models.weights import save_network
from worker.engine.progress import Progress
from worker.engine.recipes.base import Fitting
from worker.engine.recipes.refit import with_refitted_head
from worker.engine.recipes.sharded import select_experts
from worker.engine.shards.shard import shard_of
from worker.engine.training.supervised import Training
from worker.engine.versions.building import Blueprint, build, complete, require_inputs_for, saved, with_picked_strangers
from worker.engine.versions.version import Version


class InputMismatchError(Exception):
    """The training data or the backbone is not the certified one. It is raised before any training."""


@dataclass(frozen=True, kw_only=True)
class ReplayConfig:
    card: Card
    """The card of the published weights."""
    training: Training
    refit_head: bool
    data: Path
    strangers: Path | int | Sequence[str]
    backbone: str | None
    backbone_file: Path | None
    backbone_sha256: str | None
    data_digest: str | None
    counts: dict[str, int]
    """The certified result of `count_samples`, or empty if the certificate has none."""


@dataclass(frozen=True, kw_only=True)
class _ReplayBlueprint(Blueprint):
    """Takes the card from published weights, which may keep settings of an import or of an earlier recipe."""

    published_card: Card

    @property
    def card(self) -> Card:
        return replace(self.published_card, experts=(), threshold=None, strangers_named=None)


def count_samples(roster: Roster) -> dict[str, int]:
    """Return the number of training photos, held-out photos and strangers in `roster`."""
    return {
        "training_photos": len(roster.photos("train")),
        "held_out_photos": len(roster.photos("holdout")),
        "strangers": roster.photos("stranger")["identity"].nunique(),
    }


def compute_inputs_digest(roster: Roster, card: Card) -> str:
    """Return a SHA-256 of every photo in `roster` with its role, age, labels and shard.

    IDs and labels enter only as indices, so that none can be guessed from the digest.
    """
    table = roster.table
    digest = hashlib.sha256("".join(table["digest"].tolist()).encode())
    identity_indices, identities = pd.factorize(table["identity"])
    columns = [identity_indices, table["age"], table["role"] == "train", table["role"] == "stranger"]
    columns += [pd.factorize(table[target], sort=True)[0] for target in sorted(roster.targets)]
    if card.shards:
        columns.append(np.array([shard_of(identity, card.shards) for identity in identities]))
    for column in columns:
        digest.update(np.asarray(column, "<i8").tobytes())
    return digest.hexdigest()


def rebuild_model(config: ReplayConfig, work_directory: Path, progress: Progress) -> tuple[Path, Roster]:
    """Build the model in `work_directory`, and return its weights file and its roster.

    Raises `InputMismatchError` if the data or the backbone does not have the digest in `config`.
    """
    card = config.card
    root = Path(config.data.anchor)

    def check_entries(entries: list[Entry]) -> list[Entry]:
        _check_data(config, entries, root, work_directory / "digests", progress)
        return entries

    blueprint = _ReplayBlueprint(
        published_card=card,
        root=root,
        data=config.data,
        recipe=card.recipe,
        targets=tuple(name for name, _ in card.targets),
        public=lambda _name, _image_size: _load_backbone(config),
        training=config.training,
        grids=() if card.embedding_width else card.grids,
        strangers=config.strangers,
        select=check_entries,
    )
    version = build(blueprint, work_directory / "build", progress).version
    if set(version.network.card.expert_keys) - set(card.expert_keys):
        version = _drop_pending_experts(version, card.expert_keys, work_directory / "pending", progress)
    if not config.refit_head:
        return version.weights_file, version.roster
    network = with_refitted_head(version.network, version.photos(version.roster.photos("train")), progress)
    weights_file = work_directory / "refitted.safetensors"
    save_network(with_threshold(network, version.roster, version.cache, progress)[0], weights_file)
    return weights_file, version.roster


def _check_data(config: ReplayConfig, entries: list[Entry], root: Path, directory: Path, progress: Progress) -> None:
    """Decode `entries` without encoding them, and compare their digest with `config.data_digest`."""
    card = config.card
    require_inputs_for(card, entries)
    if card.targets and not any(entry.stranger for entry in entries):
        entries = with_picked_strangers(entries)
    ingest = Ingest(
        root,
        card.preprocessing,
        lambda pixels: torch.zeros(len(pixels), 1, dtype=torch.uint8),
        PhotoCache(directory, (1,)),
        Exclusions(),
        progress,
        [TARGET + name for name, _ in card.targets],
    )
    roster = Roster.of(ingest.run(entries)).split()
    if config.data_digest in (None, roster.digest()):
        return
    differences = [
        f" {name}: {count:,} here, {config.counts[name]:,} certified."
        for name, count in count_samples(roster).items()
        if config.counts.get(name, count) != count
    ]
    raise InputMismatchError(
        f"The data is not the remaining data of this version: its data_digest is {roster.digest()}, and the certified "
        f"one is {config.data_digest}.{''.join(differences)} Leave out all that was erased, include all that was "
        "enrolled, and give --strangers or --stranger-id if the model was added with strangers."
    )


def _load_backbone(config: ReplayConfig) -> State:
    card = replace(config.card, experts=())
    if config.backbone_file:
        state = (read_encoder if card.architecture == ONNX else read_trunk)(config.backbone_file, card)[1]
    elif config.backbone:
        try:
            state = public_weights(config.backbone, card.preprocessing.size)
        except InputError as error:
            raise InputError(
                f"The public backbone '{config.backbone}' is not cached here and could not be downloaded "
                f"({error.__cause__ or error}). Give its weights file as --backbone."
            ) from error
    else:
        raise InputError("The model starts from the operator's own backbone. Give that file as --backbone.")
    digest = state_digest(Backbone(card, fitted_to(card, state)).trunk.state_dict())
    if config.backbone_sha256 not in (None, digest):
        raise InputMismatchError(
            f"The backbone is not the certified one: its backbone_sha256 is {digest}, and the certified one is "
            f"{config.backbone_sha256}. Give the file that the model started from as --backbone."
        )
    return state


def _drop_pending_experts(built: Version, keys: Sequence[str], directory: Path, progress: Progress) -> Version:
    """Return `built` with only the experts of `keys`, as an erasure publishes it before healing."""
    fitting = Fitting(built.network.card, built.start, built.roster, built.cache, built.origin.training, progress)
    version = Version(directory)
    directory.mkdir()
    built.cache.carry_over(built.roster.table, version.photos_folder)
    complete(version, saved(select_experts(built, fitting, keys), version), built.origin, built.roster, progress)
    return version
