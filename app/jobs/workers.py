"""Which workers are alive, and how far they are. They say so in the ledger, since a Slurm node may be out of reach."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from app.core.tables import NOW, Json, now
from app.jobs.service import open_job
from app.jobs.tables import Worker
from app.service import Service
from expunge.schemas.responses import Progress

_IS_ALIVE = Worker.alive_until > NOW


def report_alive(service: Service, worker_id: str, hardware: Mapping[str, str]) -> None:
    with service.ledger.write(journaled=False) as session:
        alive_until = now() + timedelta(seconds=service.settings.lease_seconds)
        session.merge(Worker(id=worker_id, alive_until=alive_until, hardware=dict(hardware)))


def report_gone(service: Service, worker_id: str) -> None:
    """Also clears away those that were killed."""
    with service.ledger.write(journaled=False) as session:
        session.execute(
            delete(Worker).where((Worker.id == worker_id) | (Worker.alive_until < now() - timedelta(days=1)))
        )


def live_workers(session: Session) -> int:
    return session.scalars(select(func.count()).where(_IS_ALIVE)).one()


def get_live_worker_hardware(session: Session) -> Sequence[Json]:
    """Return the `hardware` of each worker that has reported within one lease."""
    return session.scalars(select(Worker.hardware).where(_IS_ALIVE)).all()


def job_progress(session: Session, model_id: str, *, queued: bool = False) -> Progress:
    """Of the model's job, or of a request that is `queued` behind it."""
    job = open_job(session, model_id)
    if job is None or job.expires_at is None:
        return Progress(stage="waiting for a worker" if live_workers(session) else "waiting: no worker is alive")
    if queued:
        return Progress(stage="waiting for the model's current run")
    return Progress(**job.progress or {"stage": "starting"})
