"""Refuses the service's own weights where they would bring people back: as a backbone, or as an import."""

from pathlib import Path

from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.orm import aliased

from app.jobs.leases import Lease
from app.models.tables import Model, Version
from app.requests.tables import Request
from app.subjects import bans
from app.subjects.tables import Member, Photo, PhotoState
from expunge.files import sha256_of_file
from worker.engine.data.entries import confine
from worker.engine.errors import InputError
from worker.engine.models.backbones import state_digest
from worker.engine.models.card import Card
from worker.engine.models.checkpoints import read_trunk
from worker.engine.models.families.onnx_encoders import ONNX
from worker.engine.models.weights import card_of
from worker.engine.recipes.base import RECIPES
from worker.engine.versions.building import Blueprint


def refuse_own_weights(lease: Lease, blueprint: Blueprint) -> None:
    if blueprint.backbone_file and blueprint.backbone != ONNX:
        file = confine(blueprint.backbone_file, blueprint.root)
        known = _model_with(lease, file, blueprint)
        if known or ((card := card_of(file)) and _has_trained_backbone(card)):
            raise InputError(
                f"The backbone '{file.name}' has seen people: it is the weights of {known or 'a fine-tuned model'}, "
                "which nobody could then be erased from. Use public weights as the backbone, or import these."
            )
    if blueprint.imported:
        file = confine(blueprint.imported.weights, blueprint.root)
        start = blueprint.backbone_file and confine(blueprint.backbone_file, blueprint.root)
        if start and sha256_of_file(start) == sha256_of_file(file):
            raise InputError(
                f"'{start.name}' is the imported checkpoint itself, so it has seen people. Give the weights that its "
                "training started from."
            )
        held_then = Member.removed_in.is_(None) | (Member.removed_in > Version.number)
        banned = bans.is_banned(Member.subject, Request.task == "identity")
        holds_banned = select(Member.subject).where(Member.model_id == Version.model_id, held_then, banned).exists()
        photo = aliased(Photo)
        had_it = (photo.state == PhotoState.HELD) | (photo.removed_in > Version.number)
        holds_photo = exists().where(photo.model_id == Version.model_id, had_it, bans.is_banned_photo(photo.photo))
        if known := _model_with(lease, file, blueprint, holds_banned | holds_photo):
            raise InputError(
                f"'{file.name}' is the weights of {known}, and holds somebody who has since been erased, or has asked "
                "to be, or a photo that was withdrawn. Import a version from after that erasure."
            )


def _has_trained_backbone(card: Card) -> bool:
    return not card.grids or card.recipe not in RECIPES or RECIPES[card.recipe].trains_backbone


def _model_with(lease: Lease, file: Path, blueprint: Blueprint, *conditions: ColumnElement[bool]) -> str | None:
    """Known by its bytes, or by its backbone's tensors however they were saved since."""
    trunk = state_digest(read_trunk(file, blueprint.card)[1])
    same = (Version.sha256 == sha256_of_file(file)) | (Version.facts["trunk_sha256"].as_string() == trunk)
    with lease.service.ledger.read() as session:
        name = session.scalar(select(Model.name).join(Version).where(same, *conditions).limit(1))
    return name and f"the model '{name}'"
