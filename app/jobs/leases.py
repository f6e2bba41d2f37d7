"""A worker's side of a job: claiming it, and proving at every write that it is still its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy.orm import Session

from app.core.tables import Json, now
from app.jobs.runs import Queue, Run
from app.jobs.service import end_job, interrupt, lock_job, more_urgent_job
from app.jobs.stopwatch import Stopwatch
from app.jobs.tables import Job, JobKind, Urgency
from app.models.catalogue import get_frozen_recipes
from app.models.manifests import FileHashes
from app.models.queries import starting_version
from app.models.tables import Model, StoreFault, Version
from app.requests.lifecycle import move
from app.service import Service
from app.subjects import photos
from expunge.schemas.enums import Change, Status


class LeaseLostError(Exception):
    """The job was cancelled or taken back. Nothing that its worker does counts any more."""


@dataclass(frozen=True)
class Lease:
    service: Service
    job_id: int
    kind: JobKind
    model: Model
    """As it was when the job was claimed."""
    parent: Version | None
    """None if the job is to build the model. For a model that `into` makes, it is the source model's."""
    run: Run | None
    """None if the job is to build, change or restore it."""
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    file_hashes: FileHashes = field(default_factory=dict)
    shard: str | None = None
    """The name of its folder, if the job is to train a shard."""
    trains: threading.Event = field(default_factory=threading.Event)
    """Set once it trains shards, which an erasure does only where it must."""

    @property
    def folder(self) -> Path:
        """Where the worker makes the new version."""
        return self.service.store.version_folder(self.model.id, self.job_id)

    @property
    def urgency(self) -> Urgency:
        if self.kind == JobKind.ERASE and self.model.recipe in get_frozen_recipes() and not self.trains.is_set():
            return Urgency.QUICK
        return Urgency.ERASURE if self.kind in (JobKind.ERASE, JobKind.RESTORE) else Urgency.TRAINING

    def subject(self, identity: str) -> str:
        return self.service.id_key.subject(self.model.population, identity)

    @contextmanager
    def held(self, *, exclusive: bool = False, journaled: bool = True) -> Iterator[tuple[Session, Model, Job]]:
        with self.service.ledger.write(exclusive=exclusive, journaled=journaled) as session:
            if (locked := lock_job(session, self.job_id)) is None:
                raise LeaseLostError
            locked[1].timings = self.stopwatch.seconds()
            yield session, *locked

    def renew(self, progress: Json | None) -> int | None:
        """Returns the ID of a job to which this one should give way."""
        with self.held(journaled=False) as (session, _, job):
            job.expires_at, job.progress = _expiry(self.service), progress
            return more_urgent_job(session, self.urgency)

    def give_up(self, reason: str, *, wait: timedelta = timedelta()) -> None:
        """The work is offered again, and goes on from its checkpoints."""
        with self.held() as (session, model, job):
            interrupt(session, model, job, reason, resumes=True)
            if job.shard is None:
                model.not_before = now() + wait


def _expiry(service: Service) -> datetime:
    return now() + timedelta(seconds=service.settings.lease_seconds)


def claim(service: Service, job_id: int) -> Lease | None:
    """None if another worker has the job, or it needs none."""
    with service.ledger.write() as session:
        locked = lock_job(session, job_id)
        if locked is None or locked[1].expires_at is not None:
            return None
        model, job = locked
        if job.shard:
            job.claimed_at, job.expires_at = now(), _expiry(service)
            return Lease(service, job_id, JobKind.SHARD, model, None, None, shard=job.shard)
        # The store comes from a backup. The next job will have a folder.
        if not service.store.job_folder(model.id, job_id).is_dir():
            service.store.require_mounted()
            end_job(model, job)
            return None
        job.claimed_at, job.expires_at = now(), _expiry(service)
        parent = starting_version(session, model)
        if model.version and parent and parent.sha256 and not service.store.has_version(model.id, parent.job_id):
            model.store_fault = StoreFault.RESTORING
        job.kind, run = _choose_work(session, model, parent, job)
        if job.kind is None:
            end_job(model, job)
            return None
        return Lease(service, job_id, job.kind, model, parent, run)


def _choose_work(session: Session, model: Model, parent: Version | None, job: Job) -> tuple[JobKind | None, Run | None]:
    if model.is_building:
        return JobKind.BUILD, None
    if model.version and parent and parent.sha256 and (model.store_fault or parent.manifest is None):
        return JobKind.RESTORE, None
    if run := _start_requests(session, model, job):
        return JobKind.ERASE, run
    if model.change and job.ended_at is None:
        return JobKind.ENROL if model.change == Change.ENROL else JobKind.CONVERT, None
    if model.pending_shards and job.ended_at is None and (model.heal_after is None or model.heal_after <= now()):
        return JobKind.HEAL, None
    return None, None


def _start_requests(session: Session, model: Model, job: Job) -> Run | None:
    """Ends the job if they only need signing."""
    queue = Queue(session, model)
    if queue.requests and model.change == Change.ENROL and photos.any_pending(session, model.id):
        # An enrolment was cut short. Any other job would destroy its checkpoint, which may happen only once.
        if model.restarts:
            return None
        model.restarts += 1
    done = queue.done()
    requests = done or queue.next_batch()
    for request in requests:
        move(request, Status.RUNNING)
        request.job_id, request.version = job.id, model.version if done else None
    if done:
        end_job(model, job)
    return queue.run_of(requests) if requests and not done else None
