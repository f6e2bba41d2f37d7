"""Prometheus metrics. They are read from the ledger at each scrape, so a killed worker leaves none stale."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Gauge, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import ColumnElement, SQLColumnExpression, func, select
from sqlalchemy.orm import Session

from app.core.database import Ledger
from app.core.tables import JournalEntry, now
from app.jobs import counters
from app.jobs.service import open_jobs
from app.jobs.workers import get_live_worker_hardware
from app.models.tables import Model, Version, main_accuracy
from app.requests.erasures import owed
from app.requests.lifecycle import UNFINISHED
from app.requests.tables import Request
from expunge.schemas.enums import Level, ModelStatus, Status
from expunge.wording import GATES

DEVICE_LABELS = ("device", "gpu", "precision")


class Metrics(Collector):
    def __init__(self, ledger: Ledger, broker_failing: Callable[[], bool]) -> None:
        self._ledger = ledger
        self.registry = CollectorRegistry()
        self.registry.register(self)
        Gauge(
            "expunge_broker_failing", "1 if this process failed to tell the workers of a job.", registry=self.registry
        ).set_function(broker_failing)
        self.http_seconds = Histogram(
            "expunge_http_seconds", "Time to answer a call.", ["method", "route", "status"], registry=self.registry
        )

    def collect(self) -> Iterator[Metric]:
        with self._ledger.read() as session:
            collectors = (_requests, _deadlines, _collect_workers, _jobs, _models)
            return iter([metric for collector in collectors for metric in collector(session)])


def _by_label(
    family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float], always: Iterable[str] = ()
) -> Metric:
    for label, value in {**dict.fromkeys(always, 0), **values}.items():
        family.add_metric([label], value)
    return family


def _counted(session: Session, column: SQLColumnExpression[str], *conditions: ColumnElement[bool]) -> Counter[str]:
    return Counter(dict(session.execute(select(column, func.count()).where(*conditions).group_by(column)).all()))


def _requests(session: Session) -> Iterator[Metric]:
    unfinished = _counted(session, Request.status, Request.status.in_(UNFINISHED))
    # Without a condition on the status, so that both databases use the index of unannounced requests.
    unannounced = session.scalars(select(Request.status).where(Request.moves > Request.announced))
    statuses = (
        counters.read(session, "requests")
        + unfinished
        + Counter(each for each in unannounced if each not in UNFINISHED)
    )
    yield _by_label(GaugeMetricFamily("expunge_requests", "Number of requests.", labels=["status"]), statuses, Status)
    family = GaugeMetricFamily("expunge_certificates", "Number of certificates.", labels=["level"])
    yield _by_label(family, counters.read(session, "certificates"), Level)
    yield GaugeMetricFamily("expunge_queue_depth", "Requests that wait for a worker.", statuses[Status.QUEUED])
    oldest = session.scalar(select(func.min(Request.created_at)).where(Request.status == Status.QUEUED))
    waited = (now() - oldest).total_seconds() if oldest else 0
    yield GaugeMetricFamily("expunge_oldest_queued_seconds", "Age of the oldest queued request.", waited)


def _deadlines(session: Session) -> Iterator[Metric]:
    query = select(func.min(Request.due_at), func.count().filter(Request.due_at < now())).where(owed())
    nearest, overdue = session.execute(query).one()
    left = (nearest - now()).total_seconds() if nearest else float("inf")
    yield GaugeMetricFamily("expunge_nearest_deadline_seconds", "Time left on the most urgent request.", left)
    yield GaugeMetricFamily("expunge_overdue_requests", "Requests still owed after their deadline.", overdue)


def _collect_workers(session: Session) -> Iterator[Metric]:
    worker_counts = Counter(
        tuple(hardware.get(label, "") for label in DEVICE_LABELS) for hardware in get_live_worker_hardware(session)
    )
    yield GaugeMetricFamily("expunge_live_workers", "Workers that have reported within a lease.", worker_counts.total())
    family = GaugeMetricFamily(
        "expunge_live_workers_by_device", "Live workers by device type, GPU name and precision.", labels=DEVICE_LABELS
    )
    for label_values, worker_count in worker_counts.items():
        family.add_metric(label_values, worker_count)
    yield family


def _jobs(session: Session) -> Iterator[Metric]:
    yield GaugeMetricFamily("expunge_open_jobs", "Jobs that wait or run.", open_jobs(session))
    pending = session.scalar(
        select(JournalEntry.at).where(JournalEntry.body.is_not(None)).order_by(JournalEntry.seq).limit(1)
    )
    lag = (now() - pending).total_seconds() if pending else 0
    yield GaugeMetricFamily("expunge_journal_lag_seconds", "Age of the oldest change that is not in the journal.", lag)
    failures = CounterMetricFamily("expunge_gate_failures", "Candidates that failed a binding gate.", labels=["gate"])
    yield _by_label(failures, counters.read(session, "gate_failures"), GATES)
    stages = SummaryMetricFamily("expunge_stage_seconds", "Time that jobs spent in each stage.", labels=["stage"])
    seconds = counters.read(session, "stage_seconds")
    for stage, count in counters.read(session, "stages").items():
        stages.add_metric([stage], count, seconds[stage])
    yield stages


def _models(session: Session) -> Iterator[Metric]:
    family = GaugeMetricFamily("expunge_models", "Number of models.", labels=["status"])
    yield _by_label(family, _counted(session, Model.status), ModelStatus)
    missing = session.scalars(select(func.count()).where(Model.store_fault.is_not(None))).one()
    yield GaugeMetricFamily("expunge_models_missing", "Models whose current version the store lacks.", missing)
    pending = dict(
        session.execute(select(Model.name, Model.pending_shards).where(Model.status == ModelStatus.READY)).all()
    )
    family = GaugeMetricFamily("expunge_pending_shards", "Shards that are still to be trained again.", labels=["model"])
    yield _by_label(family, pending)
    current = (Version.model_id == Model.id) & (Version.number == Model.version)
    accuracies = {
        name: accuracy
        for name, facts in session.execute(select(Model.name, Version.facts).join(Version, current))
        if (accuracy := main_accuracy(facts)) is not None
    }
    yield _by_label(
        GaugeMetricFamily("expunge_model_accuracy", "Held-out accuracy, 0 to 1.", labels=["model"]), accuracies
    )
