"""Running totals for the metrics."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from app.certificates.tables import Certificate
from app.core.events import upsert
from app.jobs.tables import CounterValue, Job
from app.requests.lifecycle import UNFINISHED
from app.requests.tables import Attempt, Request
from expunge.wording import SIGNING


def add(session: Session, name: str, amounts: Mapping[str, float]) -> None:
    """Needs an exclusive transaction."""
    if amounts:
        statement = upsert(session, CounterValue.__table__)
        session.execute(
            statement.on_conflict_do_update(
                index_elements=["name", "label"], set_={"value": CounterValue.value + statement.excluded.value}
            ),
            [{"name": name, "label": label, "value": amount} for label, amount in amounts.items()],
        )


def add_job(session: Session, job: Job, attempts: Sequence[Attempt], settling_seconds: float) -> None:
    seconds = job.timings | {SIGNING: settling_seconds}
    if job.claimed_at:
        seconds["waiting for a worker"] = (job.claimed_at - job.offered_at).total_seconds()
    add(session, "stage_seconds", seconds)
    add(session, "stages", dict.fromkeys(seconds, 1))
    # Requests that share a run each have a copy of its attempts.
    gates = (gate for each in attempts if each.request_seq == attempts[0].request_seq for gate in each.report["gates"])
    add(session, "gate_failures", Counter(gate["name"] for gate in gates if gate["binding"] and gate["failure"]))


def read(session: Session, name: str) -> Counter[str]:
    query = select(CounterValue.label, CounterValue.value).where(CounterValue.name == name)
    return Counter(dict(session.execute(query).all()))


def recount(session: Session) -> None:
    """A request is counted when its last move is announced."""
    finished = select(Request.status, func.count()).where(
        Request.status.not_in(UNFINISHED), Request.moves == Request.announced
    )
    certificates = select(Certificate.level, func.count()).group_by(Certificate.level)
    for name, query in (("requests", finished.group_by(Request.status)), ("certificates", certificates)):
        session.execute(delete(CounterValue).where(CounterValue.name == name))
        add(session, name, {row[0]: row[1] for row in session.execute(query)})
