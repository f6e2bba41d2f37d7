"""Embedded workers, which a long training or a hung job must not keep from erasures."""

import shutil
from pathlib import Path

from expunge.demo.faces import draw_people
from tests.harness import SMALL
from tests.servers import children, eventually, needs_proc

LONG = SMALL | {"recipe": "finetune", "epochs": 1000}
HANGS_ONCE = """
import os, threading
from pathlib import Path
from app.jobs.stopwatch import Stopwatch

enter = Stopwatch.enter

def entering(stopwatch, stage):
    enter(stopwatch, stage)
    if stage == "saving" and not (mark := Path(__file__).with_name("hung")).exists():
        mark.touch()
        threading.Event().wait()

Stopwatch.enter = entering
"""


def certified(client, model, person):
    request = client.wait(client.submit(model, [person]).id)
    if request.question == "enrolled_twice":
        request = client.wait(client.review(request.id, "dismiss").id)
    return request.status == "certified"


def steps_done(client, name):
    progress = client.model(name).progress
    return progress.done if progress and progress.stage == "training" else 0


def test_a_long_training_gives_way_to_erasures_loses_no_step_and_can_be_cancelled(install, connect, tmp_path, faces):
    draw_people(tmp_path / "data/door", people=8, strangers=0, photos=5)
    shutil.copytree(faces, tmp_path / "data/others", ignore=shutil.ignore_patterns("person-00[0-2]", "*.csv"))
    installation = install(tmp_path / "data", embedded_workers=1)
    with installation.serving() as (url, _), connect(installation, url) as client:
        client.add_model("door", data="door", **SMALL)
        client.wait_for_model("door")
        client.add_model("long", data="others", **LONG)
        before = eventually(lambda: steps_done(client, "long"))
        assert certified(client, "door", "person-001")
        assert certified(client, "door", "person-002")
        assert eventually(lambda: steps_done(client, "long")) >= before
        assert installation.log.read_text().count('"model": "long"') == 1
        cancelled = installation.run(
            "model",
            "--url",
            url,
            "--token",
            installation.run("token", "create", "--role", "operator").stdout.strip(),
            "cancel",
            "long",
        )
        assert "cancelled" in cancelled.stdout, cancelled.stderr
        eventually(lambda: installation.log.read_text().count('"model": "long"') == 2)


def test_a_hung_job_loses_its_lease_and_its_worker_is_replaced(install, connect, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(HANGS_ONCE)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{Path(__file__).parents[2]}")
    installation = install(embedded_workers=1, stall_seconds=15)
    with installation.serving() as (url, _), connect(installation, url) as client:
        client.add_model("door", data="faces", **SMALL)
        client.wait_for_model("door")
        assert certified(client, "door", "person-001")
    assert (tmp_path / "hung").exists()


@needs_proc
def test_embedded_workers_do_not_train_shards_side_by_side_on_the_same_cores(install, connect):
    installation = install(embedded_workers=2)
    with installation.serving() as (url, server), connect(installation, url) as client:
        client.add_model("door", data="faces", recipe="sharded", shards=3, epochs=25, **SMALL)
        assert client.wait_for_model("door").pending_shards == 0
        # On a busy machine, a second worker would still be loading torch, and so have logged nothing.
        assert len(children(server)) == 1
    log = installation.log.read_text()
    assert ('"kind": "build"' in log, '"kind": "shard"' in log) == (True, False)
