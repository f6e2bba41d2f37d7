from datetime import timedelta

from alembic import command
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import column, insert, select, table, update

from app.core.database import Ledger
from app.core.schema import alembic_config, open_ledger
from app.core.tables import UtcTime, now
from app.jobs.tables import Worker
from app.jobs.workers import report_alive, report_gone

CPU = {"device": "cpu", "precision": "float32", "threads": "2"}
GPU = {"device": "cuda", "gpu": "NVIDIA H200", "precision": "bfloat16", "threads": "8"}


def test_live_workers_are_counted_by_device(each_ledger):
    context = each_ledger.service
    workers = {"cpu": CPU, "gpu-1": GPU, "gpu-2": GPU | {"threads": "4"}, "stopped": GPU, "expired": CPU}
    for worker_id, hardware in workers.items():
        report_alive(context, worker_id, hardware)
    report_gone(context, "stopped")
    with context.ledger.write(journaled=False) as session:
        session.execute(update(Worker).where(Worker.id == "expired").values(alive_until=now() - timedelta(seconds=1)))
    families = text_string_to_metric_families(each_ledger.http.get("/metrics").text)
    samples = {family.name: [(sample.labels, sample.value) for sample in family.samples] for family in families}
    assert samples["expunge_live_workers"] == [({}, 3)]
    assert sorted(samples["expunge_live_workers_by_device"], key=lambda sample: sample[1]) == [
        ({"device": "cpu", "gpu": "", "precision": "float32"}, 1),
        ({"device": "cuda", "gpu": "NVIDIA H200", "precision": "bfloat16"}, 2),
    ]


def test_a_worker_row_of_ledger_0005_is_migrated_with_empty_hardware(tmp_path):
    database_url = f"sqlite:///{tmp_path}/ledger.sqlite"
    old_ledger = Ledger(database_url)
    config = alembic_config()
    with old_ledger.write(journaled=False) as session:
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "0005")
        old_table = table("workers", column("id"), column("alive_until", UtcTime))
        session.execute(insert(old_table).values(id="old", alive_until=now()))
    old_ledger.engine.dispose()
    ledger = open_ledger(database_url)
    assert ledger.all(select(Worker.hardware)) == [{}]
    ledger.engine.dispose()
