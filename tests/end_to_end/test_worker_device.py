"""Real worker processes, started with a usable device and with an unusable GPU."""

import json
import os
import subprocess
from contextlib import ExitStack, closing
from unittest.mock import Mock

import pytest
from sqlalchemy import select

from app.jobs.service import UNCLAIMED_JOBS
from app.jobs.tables import Job, Worker
from app.models.tables import Model
from expunge.cli import embedded
from expunge.local import free_port
from tests.harness import SMALL
from tests.servers import eventually, redis_server

# No host has a GPU with this index, so the tests also hold on a host with working GPUs.
MISSING_GPU_INDEX = "99"


def read_records(log_text, logger):
    records = [json.loads(line) for line in log_text.splitlines()]
    return [record for record in records if record["logger"] == logger]


@pytest.mark.parametrize("uses_broker", [False, True])
def test_a_worker_reports_its_device_in_the_log_and_the_metrics(uses_broker, service, install, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with ExitStack() as stack:
        if uses_broker:
            port = free_port()
            stack.enter_context(redis_server(port))
            installation = install(broker_url=f"redis://127.0.0.1:{port}")
        else:
            installation = install()
        stack.enter_context(installation.started("worker") if uses_broker else installation.serving())
        (hardware,) = eventually(lambda: service.service.ledger.all(select(Worker.hardware)))
        metrics_text = service.http.get("/metrics").text
        (record,) = read_records(installation.log.read_text(), "worker.startup")
    assert record["hardware"] == hardware
    assert f'by_device{{device="cpu",gpu="",precision="{hardware["precision"]}"}} 1.0' in metrics_text


def test_a_worker_with_an_unusable_gpu_exits_and_the_doctor_gives_the_same_cause(service, install, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", MISSING_GPU_INDEX)
    port = free_port()
    installation = install(broker_url=f"redis://127.0.0.1:{port}")
    with redis_server(port):
        worker = installation.run("worker", "--idle-seconds", "0")
        doctor = installation.run("doctor", "--worker", "--json")
    (record,) = read_records(worker.stderr, "worker.startup")
    assert worker.returncode == os.EX_CONFIG
    assert f"CUDA_VISIBLE_DEVICES={MISSING_GPU_INDEX}" in record["message"]
    assert 'set CUDA_VISIBLE_DEVICES=""' in record["message"]
    failures = {check["part"]: check["detail"] for check in json.loads(doctor.stdout) if check["verdict"] == "FAILED"}
    assert (doctor.returncode, failures) == (1, {"torch": record["message"]})


def test_an_unusable_gpu_delays_the_next_embedded_worker_and_is_no_crash_of_the_job(service, monkeypatch, caplog):
    ledger = service.service.ledger
    service.post("/v1/models", name="model", data="faces", **SMALL)
    service.tick()
    job_ids = ledger.all(select(Job.id))
    clock = Mock(return_value=1.0)
    popen = Mock(wraps=subprocess.Popen)
    monkeypatch.setattr(embedded, "time", Mock(monotonic=clock))
    monkeypatch.setattr(subprocess, "Popen", popen)
    monkeypatch.setenv("EXPUNGE_HOME", str(service.settings.home))
    monkeypatch.setenv("EXPUNGE_DATA_ROOT", str(service.root))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", MISSING_GPU_INDEX)
    with closing(embedded.EmbeddedNotifier(service.service, 1)) as notifier:

        def poll_for_error():
            notifier.notify(job_ids)
            return [record for record in caplog.records if record.name == embedded.__name__]

        (record,) = eventually(poll_for_error)
        assert "cannot use its device" in record.getMessage()
        assert ledger.all(select(Model.crashes)) == [0]
        assert ledger.all(UNCLAIMED_JOBS) == job_ids

        clock.return_value += embedded.DEVICE_RETRY_SECONDS - 1
        notifier.notify(job_ids)
        assert popen.call_count == 1

        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        clock.return_value += 2
        notifier.notify(job_ids)
        eventually(lambda: not ledger.all(UNCLAIMED_JOBS))
        assert popen.call_count == 2
