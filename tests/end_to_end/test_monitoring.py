import json
import re
import subprocess
from pathlib import Path

import httpx2

from app.jobs.workers import report_alive
from expunge.local import free_port
from tests.servers import eventually, program, running

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "deploy/prometheus"


def test_every_alert_has_a_test_that_passes():
    subprocess.run([program("promtool"), "test", "rules", "alerts_test.yml"], cwd=PROMETHEUS, check=True)
    alerts = set(re.findall(r"alert: (\w+)", (PROMETHEUS / "alerts.yml").read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", (PROMETHEUS / "alerts_test.yml").read_text()))


def test_prometheus_scrapes_the_service_and_notices_that_worker_and_broker_are_gone(service, install, tmp_path):
    service.add()
    api, port = install(data_root=service.root, broker_url=f"redis://127.0.0.1:{free_port()}"), free_port()
    (tmp_path / "token").write_text(service.tokens["operator"])
    service.submit("person-001")

    def query(expression):
        try:
            answer = httpx2.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression}, trust_env=False)
        except httpx2.TransportError:
            return None
        return None if answer.status_code == 503 else answer.json()["data"]["result"]

    with api.serving() as (url, _):
        text = (PROMETHEUS / "prometheus.yml").read_text()
        local = {
            "api:8000": url.removeprefix("http://"),
            "/srv/metrics": tmp_path,
            "15s": "1s",
            "alerts.yml": PROMETHEUS / "alerts.yml",
        }
        for shipped, own in local.items():
            text = text.replace(shipped, str(own))
        (tmp_path / "prometheus.yml").write_text(text)
        options = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/series"]
        with running([program("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"]):
            for alert in ("ExpungeNoWorker", "ExpungeBrokerDown"):
                eventually(lambda alert=alert: query(f'ALERTS{{alertname="{alert}"}}'), 60)
            # expunge_live_workers_by_device has a series only while a worker is alive.
            report_alive(service.service, "worker", {"device": "cpu", "precision": "float32"})
            dashboard = (ROOT / "deploy/grafana/dashboards/expunge.json").read_text()
            for name in set(re.findall(r"expunge_\w+", dashboard + (PROMETHEUS / "alerts.yml").read_text())):
                eventually(lambda name=name: query(name), 10)
            assert all(query(panel["targets"][0]["expr"]) is not None for panel in json.loads(dashboard)["panels"])
    assert all({"time", "level", "message"} <= json.loads(line).keys() for line in api.log.read_text().splitlines())
