"""Moves a model whose whole network learns to a recipe whose heads are solved in closed form."""

from dataclasses import replace
from pathlib import Path

from worker.engine.data.ingest import CHUNK
from worker.engine.data.roster import Roster
from worker.engine.errors import InputError
from worker.engine.models.backbone import Backbone
from worker.engine.models.backbones import state_digest
from worker.engine.models.grids import default_grids
from worker.engine.models.weights import save_state
from worker.engine.progress import Progress
from worker.engine.recipes.base import Fitting, Recipe
from worker.engine.scoring import Accuracy
from worker.engine.versions.building import complete, labelled, saved
from worker.engine.versions.version import Version


def convert(
    previous: Version, recipe: Recipe, task: str, folder: Path, progress: Progress, kept: Roster | None = None
) -> tuple[Version, Accuracy]:
    """From all its photos, or only from those that are `kept`."""
    table = (kept or previous.roster).split().table.sort_values(["file", "slot"])
    roster = Roster(table.assign(slot=table.groupby("file").cumcount()).sort_index())
    card = labelled(replace(previous.network.card, recipe=recipe.name, layout=None, shards=recipe.shards), roster)
    if obstacle := recipe.obstacle(card):
        raise InputError(obstacle)
    card = replace(card, grids=default_grids(card, previous.public))
    backbone, version = Backbone(card, previous.public), Version(folder)
    cache = version.cache_for(card, backbone)
    folder.mkdir()
    cache.folder.mkdir()
    for start in range(0, len(table), CHUNK):
        progress("reading photos", start, len(table))
        chunk = table.iloc[start : start + CHUNK]
        cache.take_in(chunk["file"].tolist(), previous.cache.read(chunk), backbone.encode)
    training = recipe.training_for(task)
    network = saved(recipe.fit(Fitting(card, backbone, roster, cache, training, progress)), version)
    if recipe.trains_backbone:
        save_state(backbone.weights(), version.public_file)
    digest = state_digest(backbone.trunk.state_dict())
    origin = replace(previous.origin, backbone_sha256=digest, training=training, to_fetch=None, trainer=None)
    return version, complete(version, network, origin, roster, progress)
