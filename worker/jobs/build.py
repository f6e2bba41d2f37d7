"""The job that trains or imports a model."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from app.core.tables import Json
from app.jobs import outcomes
from app.jobs.admission import Admission
from app.jobs.leases import Lease
from app.models.queries import build_params
from expunge.schemas.enums import Level
from expunge.schemas.inputs import FALSE_ACCEPT_RATE, Input, ModelCreate
from expunge.verification.provenance import FitSource
from expunge.wording import listed
from worker.engine.data.entries import NO_AGE, confine, identity_text
from worker.engine.data.images import Preprocessing
from worker.engine.data.ingest import Exclusions
from worker.engine.errors import InputError
from worker.engine.models.backbones import describe, public_weights, stored_file
from worker.engine.progress import Progress
from worker.engine.recipes.base import RECIPES, default_recipe
from worker.engine.training.trainers import Trainer
from worker.engine.versions.building import Blueprint, Built, build
from worker.engine.versions.importing import Import
from worker.engine.versions.version import Version
from worker.jobs.model_warnings import listing_warnings, model_warnings
from worker.jobs.own_weights import refuse_own_weights
from worker.jobs.versions import finish_version

SAVED_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
ORDER_LOST = "The ledger was restored, and its journal keeps no list of IDs. Add the model again."
DECLARED_UNSEEN = "Whether the imported weights had seen the subjects. The operator declared that they had not."
TRAINER_DECLARATION = "It starts from weights that never saw the subjects, and reads only the photos that it is given."


def build_model(lease: Lease, progress: Progress) -> None:
    if (params := build_params(lease.service.id_key, lease.model)) is None:
        raise InputError(ORDER_LOST)
    admission = Admission(lease)
    # An attribute model's labels are not people.
    labels = {identity_text(label) for label in params.labels or () if params.task != "attribute"}
    blueprint = _blueprint(params, lease, exclusions_of(admission))
    refuse_own_weights(lease, blueprint)
    if trainer := blueprint.trainer:
        # A fault should show now, and not when a deadline runs.
        trainer.load()
    if labels:
        admission.list_identities([label for label in labels if not admission.is_banned(label)], as_labels=True)
    built = build(blueprint, lease.folder, progress)
    version, caveats = built.version, _import_caveats(params, built)
    if trained_on := (labels | built.imported_people).intersection([*admission.left_out, *admission.refused]):
        raise InputError(
            "The checkpoint was trained on photos of people who asked to be erased, or on withdrawn photos, filed "
            f"under {listed(trained_on)}. Train a model without them."
        )
    facts = {"training_accuracy": built.training_accuracy, "not_tested": [DECLARED_UNSEEN] if params.weights else []}
    outcomes.publish_first(
        lease,
        finish_version(
            lease,
            None,
            version,
            built.accuracy,
            cause="build",
            level=Level.EXACT,
            facts=facts,
            misfiled=built.misfiled,
            fit={"source": FitSource.IMPORT} if params.weights else None,
        ),
        recipe=version.recipe.name,
        origin={
            "imported": params.weights is not None,
            "backbone": None if version.network.card.embedding_width else blueprint.backbone,
            "backbone_sha256": version.origin.backbone_sha256,
            "backbone_declared_unseen": params.declared_file is not None,
            "image_size": None if version.network.card.embedding_width else params.image_size,
            **training_facts(version),
            "trainer": trainer_facts(trainer) if trainer else None,
        },
        warnings=caveats + listing_warnings(built.listing, admission) + model_warnings(params, built),
        caveats=caveats,
    )


def _blueprint(params: ModelCreate, lease: Lease, exclusions: Exclusions) -> Blueprint:
    def given(part: Input | None) -> dict[str, Any]:
        return part.model_dump(exclude_none=True) if part else {}

    root, stored_in, backbone = lease.service.settings.data_root, lease.service.store.backbones, params.network
    weights, start = (_file(root, path) for path in (params.weights, params.declared_file))
    own = weights or start
    beside = (lambda name: confine(own.with_name(name), root)) if own else None
    described = describe(backbone, beside=beside, stored_in=stored_in)
    training = RECIPES[lease.model.recipe].training_for(params.task)
    length: dict[str, Any] = {"epochs": params.epochs, "min_steps": 0} if params.epochs else {}
    return Blueprint(
        root=root,
        data=root / params.data if params.data else None,
        for_classes=params.task == "class",
        targets=tuple(params.targets or ["label"]) if params.task == "attribute" else (),
        false_accept_rate=params.false_accept_rate or FALSE_ACCEPT_RATE if params.task == "identity" else None,
        public=partial(public_weights, stored_in=stored_in),
        public_at_hand=stored_file(backbone, stored_in) is not None,
        recipe=lease.model.recipe,
        fallback=None if params.recipe or params.shards else default_recipe("encoder").name,
        shards=params.shards,
        backbone=backbone,
        backbone_file=start,
        config=described.config,
        preprocessing=Preprocessing(size=params.image_size, **described.preprocessing | given(params.preprocessing)),
        training=replace(training, **length, **given(params.training)),
        grids=tuple(sorted(params.grids.items())) if params.grids else (),
        strangers=root / params.strangers if isinstance(params.strangers, str) else params.strangers or (),
        imported=Import(weights, params.labels or (), params.head_layers, params.head_activation) if weights else None,
        trainer=Trainer(params.trainer, params.head_layers, params.head_activation) if params.trainer else None,
        exclusions=exclusions,
    )


def _file(root: Path, given: str | None) -> Path | None:
    """A folder from `save_pretrained` stands for the weights in it."""
    if given is None:
        return None
    if not (path := root / given).is_dir():
        return path
    if found := next((path / name for name in SAVED_WEIGHTS if (path / name).exists()), None):
        return found
    raise InputError(f"The folder '{given}' has neither {' nor '.join(SAVED_WEIGHTS)}. Name the checkpoint's file.")


def training_facts(version: Version) -> Json:
    shards, origin = version.network.card.shards, version.origin
    trains = (version.recipe.trains_backbone or shards) and not origin.trainer
    return {"training": asdict(origin.training) if trains else None} | ({"shards": shards} if shards else {})


def trainer_facts(trainer: Trainer) -> dict[str, str | None]:
    """For certificates, as it is installed now."""
    return trainer.describe() | {"declaration": TRAINER_DECLARATION}


def exclusions_of(admission: Admission) -> Exclusions:
    return Exclusions(
        identity=admission.is_banned,
        namesake=admission.has_namesake,
        recognise=admission.recognise,
        listed=admission.list_identities,
        photo=admission.is_withdrawn,
        named=admission.name_photos,
        admit=admission.admit,
    )


def _import_caveats(params: ModelCreate, built: Built) -> list[str]:
    """What makes a retraining of this import a gamble."""
    if not (params.weights and params.data):
        return []
    caveats = []
    if not built.accuracy.photos:
        caveats.append("No photos were declared held out, so a retrained model cannot be compared with this import.")
    if params.epochs is None and params.training is None and params.trainer is None:
        caveats.append("The import's training settings were not given, so a retraining would use the defaults.")
    card, roster = built.version.network.card, built.version.roster
    kept = card.trained_on(roster).heads
    if missing := sum(len(set(labels).difference(kept.get(head, ()))) for head, labels in card.heads.items()):
        caveats.append(f"The data has no training photos for {missing} of the labels, which a retraining would drop.")
    if card.has_age and len(set(roster.photos("train")["age"]) - {NO_AGE}) < 2:
        caveats.append("The data has no age groups, so a retraining would drop the age head.")
    return caveats
