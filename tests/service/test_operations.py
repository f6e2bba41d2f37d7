import errno
import json
import os
import sys
import threading

import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from app.certificates.rotation import rotate_key
from app.certificates.signing import Signer
from app.core.keys import successor_file
from app.jobs.stopwatch import Stopwatch
from app.jobs.workers import report_alive
from expunge.errors import NotVerifiedError
from expunge.verification.bundles import verify
from expunge.verification.checkpoints import Checkpoint
from expunge.verification.envelopes import keys_around, public_key_from
from expunge.verification.log import check_log
from tests.harness import SMALL, Harness
from tests.servers import eventually
from worker.engine.recipes.sums import Sums
from worker.engine.training.loop import Loop
from worker.jobs.heartbeat import Host
from worker.jobs.running import run_job


def metrics(service):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def verified(service, bundle, key):
    (service.folder / "bundle").write_text(json.dumps(bundle))
    (service.folder / "key").write_text(key)
    return verify(service.folder / "bundle", service.folder / "key")


def test_after_rotations_every_certificate_verifies_with_every_key(service):
    service.add()
    requests, checkpoints = [], []
    for person in ("person-001", "person-002", "person-003"):
        requests.append(service.erase(person))
        checkpoints.append(service.http.get("/v1/log/checkpoint").text)
        newest = rotate_key(service.service)
    listed = service.client(None).get("/v1/keys").json()
    assert (len(set(listed["keys"])), listed["keys"][-1]) == (4, newest)
    assert service.http.get("/v1/keys/current.pem").text == newest
    entries = [item["entry"] for item in service.http.get("/v1/log/entries").json()["items"]]
    for key in listed["keys"]:
        assert all(verified(service, service.bundle(request), key).checked for request in requests)
        keys = keys_around(public_key_from(key.encode()), listed["handovers"])
        assert check_log(service.http.get("/v1/log/checkpoint").text, entries, keys, checkpoints[0]).size == len(
            entries
        )


def test_a_retired_key_cannot_make_a_bundle_that_the_new_one_accepts(service):
    service.add()
    request, stolen = service.erase("person-001"), Signer.open(service.service)
    newest = rotate_key(service.service)
    bundle = service.bundle(request)
    genuine = Checkpoint.verified(bundle["log"]["checkpoint"], public_key_from(newest.encode()))
    bundle["log"]["checkpoint"] = stolen.sign_checkpoint(genuine)
    one_sided = [each | {"signatures": each["signatures"][:1]} for each in bundle["key_handovers"]]
    for forged in (bundle, bundle | {"key_handovers": []}, service.bundle(request) | {"key_handovers": one_sided}):
        with pytest.raises(NotVerifiedError):
            verified(service, forged, newest)


def test_a_rotation_that_crashed_after_its_commit_is_finished_at_the_next_start(service):
    path = service.settings.signing_key
    old, newest = path.read_bytes(), rotate_key(service.service)
    path.rename(successor_file(path))
    path.write_bytes(old)
    service.restart()
    assert service.http.get("/v1/keys/current.pem").text == newest


def test_who_did_what_is_on_record_without_whom_it_was_done_to(service):
    service.add()
    request = (
        service.client("compliance")
        .post("/v1/requests", json={"model": "model", "identity_ids": ["person-001"]})
        .json()
    )
    service.post(f"/v1/requests/{request['id']}/cancel", 200)
    service.post(f"/v1/requests/{request['id']}/retry", 409)
    service.post("/v1/subjects/lookup", 200, identity_id="person-001")
    service.client("auditor").get("/v1/models/model/weights")
    actions = service.client("auditor").get("/v1/actions?limit=6").json()["items"]
    assert [(each["role"], each["action"], each["target"]) for each in actions[:5]] == [
        ("auditor", "model.download", "model"),
        ("admin", "person.look_up", None),
        ("admin", "request.cancel", request["id"]),
        ("compliance", "request.submit", request["id"]),
        ("admin", "model.add", "model"),
    ]
    assert (actions[5]["token_id"], actions[5]["action"]) == (None, "token.create")


def test_a_token_over_its_rate_is_told_when_to_come_back_and_others_are_not_held_up(tmp_path):
    service = Harness(tmp_path, calls_per_minute=3)
    answers = [service.http.get("/v1/models") for _ in range(4)]
    assert [each.status_code for each in answers] == [200, 200, 200, 429]
    assert 0 < int(answers[-1].headers["Retry-After"]) <= 60
    assert service.client("auditor").get("/v1/models").status_code == 200


def test_the_metrics_follow_requests_workers_stages_and_gates(each_ledger):
    service = each_ledger
    service.add(recipe="finetune", epochs=6)
    request = service.submit("person-001", "person-002", "person-003", "person-004", method="drop_rows")
    assert request["progress"]["stage"] == "waiting: no worker is alive"
    assert (metrics(service)["expunge_queue_depth",], metrics(service)["expunge_live_workers",]) == (1, 0)
    report_alive(service.service, "one", {"device": "cpu"})
    assert service.request(request)["progress"]["stage"] == "waiting for a worker"
    failed = [
        gate["name"]
        for gate in service.finish(request, "rolled_back")["attempts"][0]["gates"]
        if gate["failure"] and gate["binding"]
    ]
    service.post(f"/v1/requests/{request['id']}/cancel", 200)
    for _ in range(2):
        found = metrics(service)
        assert (found["expunge_requests", "cancelled"], found["expunge_requests", "rolled_back"]) == (1, 0)
        service.tick()
    assert {name[1] for name, count in found.items() if name[0] == "expunge_gate_failures_total" and count} == set(
        failed
    )
    assert found["expunge_stage_seconds_sum", "training"] > 0
    assert found["expunge_live_workers",] == 1


def stopped_after(steps, service, monkeypatch):
    stopping, seen, enter = threading.Event(), [], Stopwatch.enter

    def counting(stopwatch, stage):
        seen.append(stage)
        if seen.count("training") == steps:
            stopping.set()
        enter(stopwatch, stage)

    with monkeypatch.context() as patch:
        patch.setattr(Stopwatch, "enter", counting)
        run_job(service.service, service.tick()[0], Host(stopping))


def test_a_training_that_is_stopped_resumes_to_the_same_bytes(service, monkeypatch):
    whole = service.add("whole", recipe="finetune", epochs=5)
    updates, update = [], Loop._update
    monkeypatch.setattr(Loop, "_update", lambda *arguments: updates.append(update(*arguments)))
    service.post("/v1/models", name="model", data="faces", recipe="finetune", epochs=5, **SMALL)
    stopped_after(3, service, monkeypatch)
    assert (service.model()["status"], len(updates)) == ("training", 4)
    service.work()
    assert (service.model()["sha256"], len(updates)) == (whole["sha256"], 10)
    assert not list(service.settings.store.rglob("checkpoints"))


def test_a_checkpoint_that_holds_somebody_who_has_since_asked_is_not_used_and_is_purged(service, monkeypatch):
    service.add(recipe="finetune", epochs=4)
    first = service.submit("person-001", method="retrain")
    stopped_after(3, service, monkeypatch)
    assert list(service.settings.store.rglob("checkpoints/*"))
    second = service.submit("person-002", method="retrain")
    service.work()
    # What so small a model gets right is luck, so either may be asked about.
    while costly := [each for each in (first, second) if service.request(each)["question"] == "accuracy_loss"]:
        service.post(f"/v1/requests/{costly[0]['id']}/review", decision="accept")
        service.work()
    service.finish(first), service.finish(second)
    assert service.model()["sha256"] == service.add("anew", recipe="finetune", epochs=4)["sha256"]
    assert not list(service.settings.store.rglob("checkpoints"))


def test_a_full_disk_delays_a_request_without_failing_it(service, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    service.add()
    request = service.submit("person-001")
    with monkeypatch.context() as patch:
        patch.setattr(Sums, "save", full)
        assert "disk is full" in service.finish(request, "queued")["reason"]
    eventually(service.tick, 30)
    service.finish(request)


def test_a_worker_whose_device_has_failed_exits_and_its_job_goes_to_another(service, monkeypatch):
    def failing(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    service.add()
    request = service.submit("person-001")
    with monkeypatch.context() as patch:
        patch.setattr(Sums, "save", failing)
        patch.setattr(torch, "conv2d", failing)
        patch.setattr(os, "_exit", sys.exit)
        with pytest.raises(SystemExit):
            service.work()
    assert service.request(request)["status"] == "queued"
    service.finish(request)
