"""What a certificate says. Every line of it comes from the ledger's record of what was done."""

import base64
import json
from collections.abc import Mapping
from datetime import datetime

from sqlalchemy.orm import Session

from app.certificates.tables import Certificate
from app.core.tables import Json
from app.models.tables import Model, Version
from app.requests.erasures import erasures_of
from app.requests.tables import Attempt, Request
from app.subjects.membership import Holding, other_models
from expunge.schemas.enums import Level
from expunge.verification.formats import CERTIFICATE_TYPE, NO_WEIGHTS, STATEMENT_TYPE, VERSION_TYPE

CLAIMS = {
    Level.EXACT: "These weights were computed without the photos filed under the subjects.",
    Level.AUDITED: (
        "The subjects were removed by an approximate method. Tested as a group, they showed less than half of their "
        "former trace in the model's features and confidence."
    ),
    Level.OUTPUT_ONLY: "The model no longer names the subjects. Traces of them may remain inside it.",
}
CLASS_CLAIMS = CLAIMS | {
    Level.AUDITED: (
        "The classes were removed while the model was adapted. On images that no method saw, neither their old head "
        "rows nor the source model's head, mapped onto these features, names any of them more than 15% of the time."
    )
}
ATTRIBUTE_CLAIMS = CLAIMS | {
    Level.AUDITED: (
        "The subjects were removed by an approximate method. Tested as a group against strangers with the same labels, "
        "they showed less than half of their former trace in the model's loss, confidence and features."
    ),
    Level.OUTPUT_ONLY: (
        "Tested as a group, the subjects are labelled about as well as strangers. Traces may remain inside the model."
    ),
}
PHOTO_CLAIMS = {Level.EXACT: "These weights were computed without the photos, and without any exact copy of them."}
PHOTOS_NEVER_TESTED = [
    "Whether a resized, cropped or recompressed copy of a photo is held under another name.",
    "Other photos of the same people, which stay in the model.",
]
RETIRED = "The model was retired: every version of it was destroyed, and no weights are published."
OTHER_PHOTOS = (
    "Whether a subject appears in other people's photos, or under another ID that the model does not take them for."
)
SAVED_COPIES = "Whether a resized or recompressed copy of a subject's photo is filed under somebody else."
EDITED_COPIES = "Whether a cropped, mirrored or edited copy of a subject's photo is filed under somebody else."
KEPT_ROWS = (
    "The classes' head rows, which the store keeps without their names, for later audits. They are never served."
)
NEVER_PURGED = [
    "The source files, which belong to the controller and which the service never changes.",
    "Backups, snapshots and the journal of the service, and blocks that the disk has not yet overwritten.",
    "Copies of earlier versions that were downloaded.",
]
OTHER_MODEL = "The model '"
STILL_HOLDS = OTHER_MODEL + "{}', which still holds a subject."
# It must stay true if that part is later cancelled, or fails.
COVERED_TOO = OTHER_MODEL + (
    "{}', which the same request covers. That erasure was still to come, and needs a certificate of its own."
)


def statement_of(certificate: Certificate) -> Json:
    statement: Json = json.loads(base64.b64decode(certificate.envelope["payload"]))
    return statement


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def version_statement(session: Session, model: Model, version: Version) -> Json:
    predicate = {
        "model": _lineage(session, model, version),
        "published_at": timestamp(version.created_at),
        "cause": version.cause,
        "readmitted": version.facts.get("readmitted", []),
        "withdrawn": version.facts.get("withdrawn"),
        "data_digest": version.facts.get("data_digest"),
        "provenance": version.facts.get("provenance"),
    }
    return _statement(VERSION_TYPE, model, version, predicate)


def public_report(attempt: Attempt) -> Json:
    """Where there was no candidate to audit, the reason is an error's text, which could name a class or a file."""
    return attempt.report if attempt.report["gates"] else attempt.report | {"reason": "The method gave no candidate."}


def certificate_statement(
    session: Session,
    request: Request,
    version: Version,
    theirs: Mapping[str, Holding],
    *,
    certificate_id: str,
    issued_at: datetime,
) -> Json:
    model = request.model
    commitments = {each.subject: each.commitment for each in request.subjects if each.commitment}
    if any(holding.held or not holding.removed_in for holding in theirs.values()):
        raise RuntimeError("A subject of the request that was to be certified has not been erased from the model.")
    by_subject = {subject: erasures_of(session, model.id, theirs[subject]) for subject in commitments}
    erasures = {erasure.number: erasure for each in by_subject.values() for erasure in each}
    level = min((erasure.level for erasure in erasures.values() if erasure.level), key=list(Level).index)
    adapted = any(erasure.facts["erasure"].get("adapted") for erasure in erasures.values())
    claims = CLASS_CLAIMS if adapted else ATTRIBUTE_CLAIMS if model.task == "attribute" else CLAIMS
    claims = PHOTO_CLAIMS if request.task == "photo" else claims
    predicate = {
        "certificate_id": certificate_id,
        "issued_at": timestamp(issued_at),
        "level": level,
        "claim": claims[level] if version.sha256 else RETIRED,
        "request": {
            "id": request.id,
            "task": request.task,
            "method": request.method,
            "received_at": timestamp(request.received_at),
            "accepted_at": timestamp(request.created_at),
            "due_at": timestamp(request.due_at),
            "received_on": request.received_on.isoformat(),
            "due_on": request.due_on.isoformat(),
            "extended_by_months": sum(extension["months"] for extension in request.extensions),
        },
        "subjects": [
            {"commitment": commitment, "erased_in_version": by_subject[subject][-1].number}
            for subject, commitment in commitments.items()
        ],
        "model": _lineage(session, model, version),
        "origin": model.origin,
        "policy": model.policy,
        "data_digest": version.facts.get("data_digest"),
        "provenance": version.facts.get("provenance"),
        "accuracy": version.facts.get("accuracy"),
        "erasures": [
            {"version": erasure.number, "level": erasure.level, **erasure.facts["erasure"]}
            for erasure in sorted(erasures.values(), key=lambda erasure: erasure.number)
        ],
        "attempts": [public_report(attempt) for attempt in request.attempts],
        "reviews": request.reviews,
        "not_tested": _not_tested(request, level, list(erasures.values())),
        "not_purged": _not_purged(session, request, adapted=adapted),
    }
    return _statement(CERTIFICATE_TYPE, model, version, predicate)


def _not_purged(session: Session, request: Request, *, adapted: bool) -> list[str]:
    others = other_models(session, request)
    return [
        *NEVER_PURGED,
        *([KEPT_ROWS] if adapted else []),
        *map(STILL_HOLDS.format, others.uncovered),
        *map(COVERED_TOO.format, others.covered),
    ]


def _not_tested(request: Request, level: Level, erasures: list[Version]) -> list[str]:
    lines = [line for erasure in erasures for line in erasure.facts["not_tested"]]
    if level != Level.EXACT:
        lines.append("Any attack other than the gates listed here, such as shadow models.")
    lines += [
        f"Whether the trainer '{trainer['name']}' does as the operator declared: \"{trainer['declaration']}\""
        for facts in (request.model.origin, *(erasure.facts["erasure"] for erasure in erasures))
        if (trainer := facts.get("trainer"))
    ]
    if request.model.origin["backbone"] is None:
        lines.append("Whether the encoder that made the embeddings had seen the subjects. It was not changed.")
    elif request.model.origin["backbone_declared_unseen"]:
        lines.append(
            "Whether the operator's own backbone had seen the subjects. The operator declared that it had not."
        )
    else:
        lines.append("Whether the subjects appear in the public data on which the backbone was first trained.")
    sought = all(erasure.facts["erasure"].get("sought_near_copies") for erasure in erasures)
    of_people = [OTHER_PHOTOS, EDITED_COPIES if sought else SAVED_COPIES]
    return [*dict.fromkeys(lines), *{"identity": of_people, "photo": PHOTOS_NEVER_TESTED}.get(request.task, [])]


def _lineage(session: Session, model: Model, version: Version) -> Json:
    parent = session.get(Version, (model.id, version.number - 1))
    return {
        "id": model.id,
        "name": model.name,
        "task": model.task,
        "recipe": model.recipe,
        "version": version.number,
        "retired": version.sha256 is None,
        "manifest": version.manifest,
        "parent": parent and {"version": parent.number, "sha256": parent.sha256},
    }


def _statement(predicate_type: str, model: Model, version: Version, predicate: Json) -> Json:
    name = f"{model.name}-v{version.number}.safetensors" if version.sha256 else "no weights"
    return {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": name, "digest": {"sha256": version.sha256 or NO_WEIGHTS}}],
        "predicateType": predicate_type,
        "predicate": predicate,
    }
