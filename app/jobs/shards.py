"""Jobs that train one shard each. The model's own job offers them, and takes back those that nobody has started."""

from collections.abc import Collection, Sequence

from sqlalchemy import Select, select

from app.jobs.leases import Lease
from app.jobs.service import end_job
from app.jobs.tables import GIVING_WAY, Job, JobKind
from app.models.queries import lock_model
from app.service import Service
from app.storage.store import is_spent

_IS_OPEN_SHARD = Job.ended_at.is_(None) & Job.shard.is_not(None)
OPEN_SHARD_JOBS = select(Job.id).where(_IS_OPEN_SHARD)


def _open_jobs(model_id: str) -> Select[Job]:
    return select(Job).where(Job.model_id == model_id, _IS_OPEN_SHARD)


def open_folders(lease: Lease, keys: Sequence[str]) -> list[str]:
    """Returns their names. They are made under the lease, so that none can appear after the purge that follows it."""
    with lease.held(journaled=False):
        return [lease.service.store.open_shard_folder(lease.model.id, lease.job_id, key) for key in keys]


def share_out(lease: Lease, shards: Sequence[str]) -> str | None:
    """Offers these shards, but for one that no other worker is training, which it returns."""
    lease.trains.set()
    with lease.held() as (session, model, _):
        jobs = {job.shard: job for job in session.scalars(_open_jobs(model.id))}
        free = [shard for shard in shards if shard not in jobs or _is_idle(jobs[shard])]
        if free and free[0] in jobs:
            end_job(model, jobs[free[0]])
        session.add_all(Job(model_id=model.id, kind=JobKind.SHARD, shard=each) for each in free[1:] if each not in jobs)
    return free[0] if free else None


def _is_idle(job: Job) -> bool:
    """One that has given way may be waiting for the very job that asks."""
    return job.expires_at is None or (job.progress or {}).get("stage") == GIVING_WAY


def fence(service: Service, model_id: str, *, through: int, keep: Collection[str]) -> None:
    """Ends the jobs of the shards that are about to be purged."""
    if any(is_spent(job.shard or "", through, keep) for job in service.ledger.all(_open_jobs(model_id))):
        with service.ledger.write() as session:
            model = lock_model(session, model_id)
            for job in session.scalars(_open_jobs(model_id)).all():
                if is_spent(job.shard or "", through, keep):
                    end_job(model, job)
