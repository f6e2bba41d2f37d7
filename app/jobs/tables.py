"""Jobs, the workers that run them, and totals of what they did."""

from datetime import datetime
from enum import IntEnum, StrEnum

from sqlalchemy import ForeignKey, update
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.tables import Base, Json, now, partial_index

GIVING_WAY = "paused for an erasure"


class Urgency(IntEnum):
    """Jobs are taken in this order, and one that is running pauses for any that comes before it."""

    QUICK = 0
    """An erasure that needs no training."""
    ERASURE = 1
    TRAINING = 2


class JobKind(StrEnum):
    """It is settled when a worker claims the job, since the model's waiting work can change until then."""

    BUILD = "build"
    ENROL = "enrol"
    CONVERT = "convert"
    ERASE = "erase"
    RESTORE = "restore"
    """Checks the current version against the ledger, and if need be makes it again."""
    HEAL = "heal"
    """Publishes the model with the experts that erasures have dropped."""
    SHARD = "shard"
    """Trains one expert for another job, and publishes nothing. Any number run beside the model's own job."""


def _job_2(session: Session, job: Json) -> Json:
    """Version 1 was not written for the jobs that a restore ended. That a later job is open shows that they had."""
    if job["ended_at"] is None:
        earlier = update(Job).where(Job.model_id == job["model_id"], Job.id < job["id"], Job.ended_at.is_(None))
        session.execute(earlier.values(ended_at=datetime.fromisoformat(job["offered_at"])))
    return job | {"kind": None}


class Job(Base):
    """One try at a model's waiting work. The row is the lease, and its ID the fencing number."""

    __tablename__ = "jobs"
    __table_args__ = (
        partial_index("one_open_job_per_model", "model_id", where="ended_at IS NULL AND shard IS NULL", unique=True),
        partial_index("open_shard_jobs", "model_id", where="ended_at IS NULL AND shard IS NOT NULL"),
        {"sqlite_autoincrement": True},
    )
    event_upgrades = (_job_2, lambda _, job: job | {"shard": None})

    id: Mapped[int] = mapped_column(primary_key=True)
    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"))
    kind: Mapped[JobKind | None]
    shard: Mapped[str | None]
    """For a job that trains a shard: the name of that shard's folder in the store."""
    offered_at: Mapped[datetime] = mapped_column(default=now)
    claimed_at: Mapped[datetime | None]
    expires_at: Mapped[datetime | None]
    """Empty until a worker claims the job."""
    ended_at: Mapped[datetime | None]
    progress: Mapped[Json | None]
    timings: Mapped[Json] = mapped_column(default=dict)
    """Seconds by stage."""


class Worker(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    alive_until: Mapped[datetime]
    hardware: Mapped[Json] = mapped_column(server_default="{}")
    """The worker's `Accelerator.describe()`: device type, GPU name, precision and so on."""


class CounterValue(Base):
    """A running total, so that a scrape need not count a large table."""

    __tablename__ = "tallies"

    name: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float]
