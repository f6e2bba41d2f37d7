"""The API's side of jobs: it offers them, and takes back those whose worker has gone quiet."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, and_, case, exists, func, or_, select
from sqlalchemy.orm import Session, aliased, selectinload

from app.core.tables import NOW, now
from app.jobs.tables import Job, JobKind, Urgency
from app.models.catalogue import get_frozen_recipes
from app.models.queries import lock_model
from app.models.tables import Model, StoreFault, Version
from app.requests.lifecycle import move
from app.requests.tables import Request
from app.service import Service
from expunge.schemas.enums import ModelStatus, Status

MAX_CRASHES = 5
# After this many, a request runs alone, in case it is the one that kills the worker.
CRASHES_IN_COMPANY = 2
SECONDS_FOR_IDLE_WORKERS = 0.25
HEAL_AGAIN_AFTER = timedelta(minutes=10)
KEEPS_CRASHING = (
    f"Its worker died or went silent {MAX_CRASHES} times. Look in the worker's log, check its memory, and try again."
)

NOT_HEALED = "Its dropped shards could not be trained again. That will be tried every ten minutes."

_Other = aliased(Model)


def _is_unread(model: type[Model]) -> ColumnElement[bool]:
    """True if its current version is from ledger 0001, so that the ledger does not yet know its photos."""
    return exists().where(
        Version.model_id == model.id,
        Version.number == model.version,
        Version.sha256.is_not(None),
        Version.manifest.is_(None),
    )


ANY_UNREAD = exists().where(_Other.store_fault.is_(None), _is_unread(_Other))
_HAS_REQUESTS = exists().where(Request.model_id == Model.id, Request.status == Status.QUEUED)
_BUILDS = and_(Model.status == ModelStatus.TRAINING, Model.source_id.is_(None))
_HEALS = (Model.pending_shards > 0) & or_(Model.heal_after.is_(None), Model.heal_after <= NOW)
_URGENCY = case(
    (_BUILDS | Job.shard.is_not(None), Urgency.TRAINING.value),
    (Model.store_fault.is_not(None), Urgency.ERASURE.value),
    (_is_unread(Model) | (_HAS_REQUESTS & Model.recipe.in_(get_frozen_recipes())), Urgency.QUICK.value),
    (_HAS_REQUESTS, Urgency.ERASURE.value),
    else_=Urgency.TRAINING.value,
)
# What `into` makes would be thrown away as soon as its source changed.
_SOURCE_IS_CHANGING = Model.version.is_(None) & or_(
    exists().where(Request.model_id == Model.source_id, Request.status.in_([Status.QUEUED, Status.RUNNING])),
    exists().where(_Other.id == Model.source_id, _Other.store_fault.is_not(None)),
)

_OPEN = select(Job.id).where(Job.ended_at.is_(None))
UNCLAIMED_JOBS = _OPEN.join(Model).where(Job.expires_at.is_(None)).order_by(_URGENCY, Job.id)
LAPSED_JOBS = _OPEN.where(Job.expires_at < NOW)
# An erasure never waits for a healing, whose shards that still apply go on from where they were.
HEALINGS_IN_THE_WAY = _OPEN.join(Model).where(
    Job.kind == JobKind.HEAL, or_(_HAS_REQUESTS, Model.change.is_not(None), Model.store_fault.is_not(None))
)
_IS_OWN = Job.ended_at.is_(None) & Job.shard.is_(None)
MODELS_NEEDING_A_JOB = select(Model.id).where(
    Model.unsettled_job.is_(None),
    ~exists().where(Job.model_id == Model.id, _IS_OWN),
    or_(Model.not_before.is_(None), Model.not_before <= NOW),
    Model.store_fault.is_distinct_from(StoreFault.LOST),
    or_(
        Model.store_fault.is_not(None),
        _is_unread(Model),
        # Until every model's photos are known, no erasure could find all the copies.
        and_(or_(_BUILDS, Model.change.is_not(None), _HAS_REQUESTS, _HEALS), ~_SOURCE_IS_CHANGING, ~ANY_UNREAD),
    ),
)


def is_unread(session: Session, model: Model) -> bool:
    return session.scalars(select(_is_unread(Model)).where(Model.id == model.id)).one()


def more_urgent_job(session: Session, than: Urgency) -> int | None:
    """One that no idle worker has taken. A request that keeps killing workers must not take a training with it."""
    deadly = exists().where(
        Request.model_id == Model.id, Request.status == Status.QUEUED, Request.crashes >= CRASHES_IN_COMPANY
    )
    waited = Job.offered_at < now() - timedelta(seconds=SECONDS_FOR_IDLE_WORKERS)
    return session.scalar(UNCLAIMED_JOBS.where(than.value > _URGENCY, waited, ~deadly).limit(1))


def open_job(session: Session, model_id: str) -> Job | None:
    """Of those that can publish, a model has one at a time."""
    return session.scalar(select(Job).where(Job.model_id == model_id, _IS_OWN))


def open_jobs(session: Session) -> int:
    return session.scalars(select(func.count()).where(Job.ended_at.is_(None))).one()


def _add_job(session: Session, model_id: str) -> Job:
    session.add(job := Job(model_id=model_id))
    session.flush()
    return job


def offer(service: Service, model_id: str) -> None:
    with service.ledger.write() as session:
        lock_model(session, model_id)
        if session.scalar(MODELS_NEEDING_A_JOB.where(Model.id == model_id)):
            job = _add_job(session, model_id)
            # Before the commit, so that the folder cannot appear after a purge that knew of this job.
            service.store.open_job_folder(model_id, job.id)


def running_requests(session: Session, model_id: str) -> Sequence[Request]:
    """A model has one job at a time and settles before the next, so these are all of one run."""
    query = select(Request).where(Request.status == Status.RUNNING, Request.model_id == model_id)
    whole = map(selectinload, (Request.model, Request.subjects, Request.attempts))
    return session.scalars(query.options(*whole).order_by(Request.seq)).all()


def lock_job(session: Session, job_id: int) -> tuple[Model, Job] | None:
    """Locks the job's model. None if the job has ended, or is not in this ledger."""
    model_id = session.scalar(select(Job.model_id).where(Job.id == job_id))
    if model_id is None:
        return None
    model, job = lock_model(session, model_id), session.get_one(Job, job_id)
    return None if job.ended_at else (model, job)


def end_job(model: Model, job: Job, *, resumes: bool = False) -> None:
    job.ended_at, job.progress = now(), None
    # What a shard's job leaves is kept or purged with the work of the job that offered it.
    if job.shard is None:
        model.unsettled_job, model.resumes = job.id, resumes


def interrupt(session: Session, model: Model, job: Job, reason: str | None = None, *, resumes: bool = False) -> None:
    """Ends a job through no fault of its own, and queues its work again."""
    end_job(model, job, resumes=resumes)
    for request in () if job.shard else running_requests(session, model.id):
        move(request, Status.QUEUED, reason)


def stop_healing(service: Service, job_id: int) -> None:
    with service.ledger.write() as session:
        if locked := lock_job(session, job_id):
            end_job(*locked, resumes=True)


def discard_work(session: Session, model: Model, reason: str | None = None) -> Job:
    """Has all the model's unfinished work purged, checkpoints included. Returns the job that the purge will follow.

    A purge is fenced by a job's ID, so an idle model gets a job that ends at once, and that no worker sees.
    """
    job = open_job(session, model.id)
    if job is None and model.unsettled_job:
        model.resumes = False
        return session.get_one(Job, model.unsettled_job)
    job = job or _add_job(session, model.id)
    interrupt(session, model, job, reason)
    return job


def end_every_job(session: Session) -> None:
    for job_id in session.scalars(_OPEN).all():
        if locked := lock_job(session, job_id):
            interrupt(session, *locked, "The ledger was restored, so it will run again.", resumes=True)


def drop_params(model: Model) -> None:
    model.change, model.encrypted_params, model.encrypted_ids = None, None, None


def fail_change(service: Service, model: Model, error: str) -> None:
    """Gives up on building the model, or on a change to it."""
    model.encrypted_error = service.id_key.encrypt(error)
    drop_params(model)
    if model.status == ModelStatus.TRAINING:
        model.status, model.resumes = ModelStatus.FAILED, False


def fail_model(service: Service, model: Model, job: Job, error: str) -> None:
    """Gives up on the work of a job that has no requests."""
    if job.kind == JobKind.HEAL:
        model.encrypted_error, model.crashes = service.id_key.encrypt(f"{NOT_HEALED} {error}"), 0
        model.heal_after = now() + HEAL_AGAIN_AFTER
    elif job.kind == JobKind.RESTORE or (job.kind is None and model.store_fault):
        model.encrypted_error, model.store_fault = service.id_key.encrypt(error), StoreFault.LOST
    else:
        fail_change(service, model, error)


def take_back(service: Service, job_id: int, *, worker_died: bool = False) -> None:
    """Ends a lease that has lapsed, or whose worker is known to be dead, and queues its work again."""
    with service.ledger.write() as session:
        if (locked := lock_job(session, job_id)) is None:
            return
        model, job = locked
        if not worker_died and (job.expires_at is None or job.expires_at >= now()):
            return
        end_job(model, job, resumes=True)
        # The job that needs that shard offers it again, or trains it itself.
        if job.shard:
            return
        requests = running_requests(session, model.id)
        if not requests and (job.claimed_at or model.is_building or model.change or model.store_fault):
            model.crashes += 1
            if model.crashes >= MAX_CRASHES:
                fail_model(service, model, job, KEEPS_CRASHING)
        for request in requests:
            request.crashes += 1
            request.alone |= request.crashes >= CRASHES_IN_COMPANY
            if request.crashes >= MAX_CRASHES:
                move(request, Status.FAILED, KEEPS_CRASHING)
            else:
                move(request, Status.QUEUED, "Its worker stopped, so it will run again.")
