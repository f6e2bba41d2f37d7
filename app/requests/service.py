"""Submits and reads requests. What people then decide about one is in `decisions`, and lists are in `listing`."""

from collections.abc import Sequence
from operator import attrgetter

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.auth.tables import Token
from app.core.errors import NotFoundError
from app.jobs.workers import job_progress
from app.requests import decisions, look_alikes, photo_names
from app.requests.erasures import owed
from app.requests.intake import Intake, accepting, overall_status, salts
from app.requests.lifecycle import STOPPED
from app.requests.tables import Request
from app.service import Service
from app.subjects.membership import Holdings, other_models
from expunge.schemas.enums import Level, Status
from expunge.schemas.inputs import RequestCreate, RequestReview
from expunge.schemas.responses import (
    AcceptedResponse,
    AttemptResponse,
    Extension,
    Progress,
    RequestResponse,
    RequestSummary,
)
from expunge.wording import SIGNING


def submit(service: Service, params: RequestCreate, token: Token, idempotency_key: str | None) -> AcceptedResponse:
    named = photo_names.find(service, params) if params.photos else None
    with accepting(service) as session:
        if named:
            named.record(session)
            params = params.model_copy(update={"photos": named.names})
        intake = Intake(session, service, token, params, params.subjects, params.task)
        requests = intake.accept(params, idempotency_key)
        # A request that is sent again may have gained subjects in a review.
        found = intake.holdings if requests[0] in session.new else None
        session.flush()
        response = request_response(service, session, token, requests, requests[0].group_id or requests[0].id, found)
        return AcceptedResponse(**vars(response), salts=salts(service.id_key, requests, params.subjects))


def review(service: Service, request_id: str, params: RequestReview, token: Token) -> AcceptedResponse:
    added = decisions.review(service, request_id, params, token)
    with service.ledger.read() as session:
        requests = decisions.find_requests(session, request_id)
        response = request_response(service, session, token, requests, request_id)
        return AcceptedResponse(**vars(response), salts=salts(service.id_key, requests, added))


def get_request(service: Service, request_id: str, token: Token) -> RequestResponse:
    with service.ledger.read() as session:
        return request_response(service, session, token, decisions.find_requests(session, request_id), request_id)


def is_under_way(service: Service, request_id: str) -> bool:
    with service.ledger.read() as session:
        parts = decisions.find_requests(session, request_id)
        return overall_status(parts) in (Status.QUEUED, Status.RUNNING)


def certificate_of(service: Service, request_id: str) -> str:
    """The ID of its certificate."""
    with service.ledger.read() as session:
        request = decisions.only(decisions.find_requests(session, request_id))
        if request.certificate_id is None:
            raise NotFoundError(f"The request is {request.status}, and has no certificate.")
        return request.certificate_id


SOURCE_FILES_REMAIN = "Expunge never changes your source files. Delete {} there, and in backups."


def _private(service: Service, token: Token, encrypted: str | None) -> str | None:
    return service.id_key.decrypt(encrypted) if encrypted and token.sees_references else None


def request_summary(service: Service, token: Token, request: Request) -> RequestSummary:
    certificate = request.certificate
    fault = service.id_key.decrypt_json(request.encrypted_findings).get("fault") if token.sees_references else None
    return request.to_response(
        RequestSummary,
        model=request.model.name,
        population=request.model.population,
        parent_id=request.group_id,
        level=certificate.level if certificate else None,
        reference=_private(service, token, request.encrypted_reference),
        reason=fault or request.reason,
        certificate_url=certificate.url if certificate else None,
    )


def whole_summary(service: Service, token: Token, parts: Sequence[Request]) -> RequestSummary:
    """Of the population's request that has these parts. The part that decides the status also speaks for the whole."""
    status, timed = overall_status(parts), _with_the_deadline(parts)
    finished = [part.finished_at for part in parts if part.finished_at]
    levels = [part.certificate.level for part in parts if part.certificate]
    whole = {
        "id": parts[0].group_id,
        "model": None,
        "population": parts[0].model.population,
        "parent_id": None,
        "level": min(levels, key=list(Level).index) if status == Status.CERTIFIED else None,
        "finished_at": max(finished) if len(finished) == len(parts) else None,
        "due_at": timed.due_at,
        "due_on": timed.due_on,
    }
    if len(parts) > 1:
        whole |= {"certificate_id": None, "certificate_url": None}
        if status == Status.CERTIFIED:
            whole["reason"] = "Each model that held these subjects has its certificate."
    return request_summary(service, token, next(part for part in parts if part.status == status)).model_copy(
        update=whole
    )


def _with_the_deadline(parts: Sequence[Request]) -> Request:
    """A part that had finished before an extension keeps the deadline that its certificate states."""
    unfinished = [part for part in parts if part.finished_at is None]
    return min(unfinished, key=attrgetter("due_at")) if unfinished else max(parts, key=attrgetter("due_at"))


def request_response(
    service: Service,
    session: Session,
    token: Token,
    requests: Sequence[Request],
    request_id: str,
    found: Holdings | None = None,
) -> RequestResponse:
    """`request_id` is that of the one request, or of the population's request that has these parts."""
    parts = [_one_request(service, session, token, request, found) for request in requests]
    if requests[0].id == request_id:
        return parts[0]
    summary, timed = whole_summary(service, token, requests), parts[requests.index(_with_the_deadline(requests))]
    certified = [part.certified_at for part in parts if part.certified_at]
    whole = vars(summary) | {
        "owed": any(part.owed for part in parts),
        "subjects": len({each.subject for request in requests for each in request.subjects if each.commitment}),
        "not_held": parts[0].not_held,
        "other_models": sorted({name for part in parts for name in part.other_models}),
        "covered_models": sorted(
            {name for part in parts for name in part.covered_models} - {part.model for part in parts}
        ),
        "certified_at": max(certified) if summary.status == Status.CERTIFIED else None,
        "extensions": timed.extensions,
        "months_left": timed.months_left,
        "requests": [request_summary(service, token, request) for request in requests],
    }
    if len(parts) > 1:
        whole |= {"attempts": [], "reviews": []}
    return next(part for part in parts if part.status == summary.status).model_copy(update=whole)


def _one_request(
    service: Service, session: Session, token: Token, request: Request, found: Holdings | None
) -> RequestResponse:
    held = sum(subject.commitment is not None for subject in request.subjects)
    findings = service.id_key.decrypt_json(request.encrypted_findings) if token.sees_references else {}
    others = other_models(session, request, found)
    return RequestResponse(
        **vars(request_summary(service, token, request)),
        task=request.task,
        candidates=findings.get("candidates", []) if request.question else [],
        near_copies=findings.get("near_copies", []) if request.question else [],
        classes_in_target=findings.get("in_target", []),
        owed=_is_owed(session, request),
        subjects=held,
        not_held=len(request.subjects) - held,
        other_models=others.uncovered,
        covered_models=others.covered,
        certified_at=request.certificate.issued_at if request.certificate else None,
        decisions=list(decisions.choices(request)) if request.question else [],
        months_left=decisions.months_left(request),
        probable_twins=look_alikes.other_ids(service.id_key, request) if token.sees_references else {},
        look_alikes=look_alikes.evidence(service.id_key, request) if token.sees_references else [],
        notice=SOURCE_FILES_REMAIN.format("these photos" if request.task == "photo" else "the subjects' photos"),
        progress=_request_progress(session, request),
        attempts=[AttemptResponse(**attempt.report, finished_at=attempt.finished_at) for attempt in request.attempts],
        reviews=request.reviews,
        extensions=[
            Extension(**each, reason=_private(service, token, each["sealed_reason"])) for each in request.extensions
        ],
        requests=[],
    )


def _is_owed(session: Session, request: Request) -> bool:
    if request.status not in STOPPED:
        return request.finished_at is None
    return session.scalars(select(owed()).select_from(Request).where(Request.seq == request.seq)).one()


def _request_progress(session: Session, request: Request) -> Progress | None:
    if request.status == Status.RUNNING:
        return Progress(stage=SIGNING) if request.version else job_progress(session, request.model_id)
    if request.status == Status.QUEUED:
        if request.model.store_fault:
            return Progress(stage="waiting for the model to be restored")
        if request.model.is_building:
            return Progress(stage="waiting for the model to be built")
        return job_progress(session, request.model_id, queued=True)
    return None
