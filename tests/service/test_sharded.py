import shutil
from itertools import count

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load, save_file
from sqlalchemy import select

from app.jobs.leases import claim
from app.jobs.tables import Job
from expunge.client import Client
from expunge.demo.faces import draw_people
from tests.harness import file_copy, manifest_without
from tests.service.test_attributes import network_of
from worker.engine.audit.findings import Finding
from worker.engine.audit.gates.probe import Probe
from worker.engine.audit.gates.utility import Utility
from worker.engine.data.images import decode
from worker.engine.errors import DivergedError
from worker.engine.models.cost import inference_cost
from worker.engine.models.onnx_export import onnx_bytes
from worker.engine.models.predicting import predict
from worker.engine.shards import sharing
from worker.engine.shards.shard import shard_of
from worker.engine.shards.training import train_expert
from worker.engine.training.supervised import Training
from worker.engine.versions.version import Version
from worker.jobs.heartbeat import Heartbeat
from worker.jobs.running import run_job

TINY = {"backbone": "tiny.safetensors", "architecture": "test_resnet", "backbone_never_saw_subjects": True}
SHARDED = TINY | {"recipe": "sharded", "shards": 3, "epochs": 1, "population": "faces"}
SHARDS = [[name for at in range(12) if shard_of(name := f"person-{at:03}", 3) == shard] for shard in range(3)]
BIG, OTHER = sorted(SHARDS, key=len, reverse=True)[:2]


@pytest.fixture(autouse=True)
def tiny_backbone(tmp_path, monkeypatch):
    """Its weights are random, so nothing here rests on accuracy."""
    (tmp_path / "data").mkdir(exist_ok=True)
    save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), tmp_path / "data" / TINY["backbone"])
    monkeypatch.setattr(Probe, "on_exact", "reported")


@pytest.fixture(autouse=True)
def utility(monkeypatch):
    """On so few photos the real gate would pass or fail by chance. Tests say here which candidates fail it."""
    refused = []

    def judge(_, evidence):
        return Finding("fail" if any(rule(evidence) for rule in refused) else "pass", "As the test says.")

    monkeypatch.setattr(Utility, "judge", judge)
    monkeypatch.setattr("worker.jobs.erase.look_alikes", lambda _: {})
    return refused


@pytest.fixture
def trainings(monkeypatch):
    """The key of each shard that is trained, and the steps that each such training takes."""
    taken, train = [], sharing.train_expert

    def watched(shard, start, pixels, progress):
        taken.append((shard.key, steps := []))
        return train(shard, start, pixels, lambda *at: (steps.append(at[1]), progress(*at)))

    monkeypatch.setattr(sharing, "train_expert", watched)
    return taken


def erase_without_healing(service, *identities, **options):
    request = service.submit(*identities, **options)
    while service.request(request)["status"] != "certified":
        run_job(service.service, service.tick()[0])
        service.tick()
    return service.request(request)


def new_model_without(service, identities=(), paths=(), name="fresh", **options):
    manifest_without(service.root / "faces/dataset.csv", service.root / f"faces/{name}.csv", identities, paths)
    service.add(name, f"faces/{name}.csv", **SHARDED | options)
    return service.weights(name)


def shard_folders(service):
    return sorted(service.settings.store.glob("models/*/shards/*"))


def once(monkeypatch, stage, done, act):
    """Acts in the middle of the first job that gets so far, and lets that job hear at once if it has been ended."""
    progress, calls = Heartbeat.progress, count()

    def interrupted(heartbeat, *at):
        if at[:2] == (stage, done) and next(calls) == 0:
            act()
            with heartbeat._lease.service.ledger.read() as session:
                if session.get(Job, heartbeat._lease.job_id).ended_at:
                    heartbeat._lost.set()
        progress(heartbeat, *at)

    monkeypatch.setattr(Heartbeat, "progress", interrupted)


def test_an_erasure_trains_nothing_and_the_healed_model_is_a_new_ones_bytes(each_ledger, trainings):
    service = each_ledger
    assert service.add(**SHARDED)["pending_shards"] == 0
    before = load(service.weights())
    version = Version(service.version_folder())
    pixels = version.cache.pixels.read(version.roster.table.set_index("identity").loc[BIG[0]])[0].numpy().tobytes()
    assert service.holding(pixels)
    assert len(trainings) == 3

    request = erase_without_healing(service, BIG[0])
    assert (request["level"], [each["method"] for each in request["attempts"]]) == ("exact", ["drop_shards"])
    assert (len(trainings), service.model()["pending_shards"]) == (3, 1)
    assert 'expunge_pending_shards{model="model"} 1.0' in service.http.get("/metrics").text
    (dropped,) = {key for key, _ in trainings} - set(network_of(service).card.expert_keys)
    theirs = before[f"backbone.experts.{dropped}.norm.running_mean"].numpy().tobytes()
    assert not service.holding(theirs) + service.holding(pixels) + service.holding(BIG[0].encode())
    service.verify(service.bundle(request), service.weights())

    while service.model()["pending_shards"]:
        run_job(service.service, service.tick()[0])
    assert service.model()["progress"]["stage"] == "purging and signing"
    service.work()
    model, versions = service.model(), service.http.get("/v1/models/model/versions").json()["items"]
    assert (len(trainings), model["pending_shards"], model["progress"], shard_folders(service)) == (4, 0, None, [])
    assert sorted(each["cause"] for each in versions) == ["build", "erase", "heal"]
    assert not any(each["must_replace"] for each in service.http.get("/v1/models/model/holders").json()["items"])
    service.verify(service.bundle(request), service.weights())
    assert service.weights() == new_model_without(service, BIG[:1])


def test_copies_photos_strangers_and_enrolment_each_leave_a_new_models_bytes(service):
    copy = file_copy(service.root / "faces", f"{BIG[0]}/00.jpg", OTHER[0])
    shutil.move(service.root / "faces" / BIG[1], service.root / "later")
    manifest_without(service.root / "faces/dataset.csv", service.root / "faces/first.csv", BIG[1:2])
    service.add(data="faces/first.csv", **SHARDED)
    shutil.move(service.root / "later", service.root / "faces" / BIG[1])
    everybody = {f"person-{at:03}" for at in range(22)}
    manifest_without(service.root / "faces/dataset.csv", service.root / "faces/more.csv", everybody - {BIG[1]})

    erase_without_healing(service, BIG[0])
    assert service.digests(f"faces/{copy}").isdisjoint(service.photos())
    assert service.enrol("faces/more.csv")["pending_shards"] == 0
    erase_without_healing(service, "person-015")
    assert service.model()["pending_shards"] == 0
    service.finish(service.post("/v1/requests", model="model", photos=[f"faces/{OTHER[1]}/03.jpg"]))
    assert service.weights() == new_model_without(service, [BIG[0], "person-015"], [copy, f"{OTHER[1]}/03.jpg"])


@pytest.mark.parametrize("task", ["attribute", "class"])
def test_it_serves_attributes_and_classes_and_is_selected_by_shards(service, task):
    options = {"task": task} | ({"targets": ["age_group"], "recipe": None} if task == "attribute" else {})
    assert service.add(**SHARDED | options)["recipe"] == "sharded"
    subjects = {"classes" if task == "class" else "identity_ids": BIG[:1]}
    assert service.finish(service.post("/v1/requests", model="model", **subjects))["level"] == "exact"
    assert network_of(service).card.experts
    assert service.weights() == new_model_without(service, BIG[:1], **options)


@pytest.mark.parametrize("same_shard", [True, False])
def test_a_request_cuts_short_the_healing_of_its_own_shard_alone(service, monkeypatch, trainings, same_shard):
    service.add(**SHARDED | {"epochs": 3})
    erase_without_healing(service, BIG[0])
    second, requests = BIG[1] if same_shard else OTHER[0], []
    once(monkeypatch, "training a shard", 2, lambda: (requests.append(service.submit(second)), service.tick()))
    service.run_one()
    (key, steps), (folder,) = trainings[-1], shard_folders(service)
    assert (steps, len(list(folder.glob("checkpoints/*")))) == ([1, 2], 1)

    service.run_one()
    assert service.request(requests[0])["status"] == "certified"
    assert (folder.exists(), service.model()["pending_shards"]) == (not same_shard, 1 if same_shard else 2)
    service.work()
    assert [steps[0] for each, steps in trainings[4:] if each == key] == ([] if same_shard else [3])
    assert service.weights() == new_model_without(service, [BIG[0], second], epochs=3)


def test_other_workers_train_shards_and_one_that_saw_a_subject_is_fenced_before_the_certificate(
    each_ledger, monkeypatch, trainings
):
    service, stale = each_ledger, []
    once(monkeypatch, "training a shard", 1, lambda: run_job(service.service, service.tick()[0]))
    service.add(**SHARDED)
    finished = service.service.ledger.all(select(Job.claimed_at).where(Job.shard.is_not(None)))
    assert (len(trainings), [at is not None for at in finished].count(True)) == (3, 1)

    def another_worker_starts_and_a_request_comes():
        stale.append(claim(service.service, service.tick()[0]))
        stale.append(service.submit(BIG[1], OTHER[1]))
        service.tick()

    erase_without_healing(service, BIG[0], OTHER[0])
    once(monkeypatch, "training a shard", 1, another_worker_starts_and_a_request_comes)
    service.run_one()
    assert len(shard_folders(service)) == 2
    service.run_one()
    assert (service.request(stale[1])["status"], shard_folders(service)) == ("certified", [])
    assert service.service.ledger.all(select(Job.ended_at).where(Job.id == stale[0].job_id))[0]


def test_a_model_that_would_lose_too_much_is_healed_first(service, utility):
    service.add(**SHARDED)
    utility.append(lambda evidence: evidence.candidate.pending)
    request = erase_without_healing(service, BIG[0], OTHER[0])
    assert [(each["method"], each["passed"]) for each in request["attempts"]] == [
        ("drop_shards", False),
        ("subtract", True),
    ]
    assert (service.model()["pending_shards"], shard_folders(service)) == (0, [])
    assert service.weights() == new_model_without(service, [BIG[0], OTHER[0]])


def test_an_expert_that_is_kept_though_it_saw_the_subject_is_refused(service, monkeypatch):
    before = service.add(**SHARDED)["sha256"]

    def all_stay(_, previous):
        experts = previous.network.backbone.experts
        return [
            sharing.Trained(key, hardware, experts[key].state_dict()) for key, hardware in previous.network.card.experts
        ]

    monkeypatch.setattr("worker.engine.recipes.sharded._experts", all_stay)
    assert "An expert was trained on other photos" in service.erase(BIG[0], expect="rolled_back")["reason"]
    assert service.model()["sha256"] == before


def test_a_healing_that_fails_says_so_and_holds_up_no_request(service, monkeypatch):
    service.add(**SHARDED)

    def diverges(*_):
        raise DivergedError("Training diverged.")

    monkeypatch.setattr(sharing, "train_expert", diverges)
    service.erase(BIG[0])
    model = service.model()
    assert (model["status"], model["pending_shards"], model["progress"]) == ("ready", 1, None)
    assert "could not be trained again" in model["error"]
    monkeypatch.setattr(sharing, "train_expert", train_expert)
    service.erase(OTHER[0])
    assert (service.model()["error"], service.model()["pending_shards"]) == (None, 0)


def test_a_fine_tuned_model_is_converted_after_a_preview_and_restored_from_before_that(service, monkeypatch):
    monkeypatch.setattr("worker.engine.recipes.sharded.FOR_PEOPLE", Training(epochs=1))
    service.add(recipe="finetune", epochs=1, **TINY)
    service.back_up()
    assert "exact, hybrid, sharded" in service.post("/v1/models/model/convert", 422, recipe="finetune")["detail"]
    service.post("/v1/models/model/convert", recipe="sharded")
    service.work()
    preview = service.model()["conversion"]
    assert preview["sharded"]["photos"] == preview["finetune"]["photos"] == service.model()["counts"]["held_out_photos"]
    assert preview["inference_cost"]["sharded"] > preview["inference_cost"]["finetune"] > 0
    service.post("/v1/models/model/convert", 409, confirm=True)
    service.post("/v1/models/model/convert", recipe="sharded", confirm=True)
    service.work()
    request, healed = service.erase(BIG[0]), service.weights()
    assert (service.model()["recipe"], service.certificate(request)["origin"]["shards"]) == ("sharded", 8)
    service.restore(ledger=False)
    service.work()
    assert service.weights() == healed


def test_what_it_cannot_serve_is_refused_or_by_default_left_to_exact(service):
    assert (
        "has no shards" in service.post("/v1/models", 422, name="a", data="faces", recipe="exact", shards=4)["detail"]
    )
    options = {"task": "attribute", "targets": ["age_group"], **TINY, "grids": {"output": 1}}
    assert "timm's ResNets" in service.add(recipe="sharded", expect="failed", **options)["error"]
    assert service.add(**options)["recipe"] == "exact"


def test_a_resnets_experts_learn_and_are_served_by_predict_and_as_onnx(service):
    model = service.add(recipe="sharded", shards=2, epochs=3)
    assert model["accuracy"] > 0.8
    network, files = network_of(service), sorted((service.root / "faces" / BIG[0]).iterdir())
    assert {each["closest"] for each in predict(network, files)} == {BIG[0]}
    pixels = torch.randint(256, (40, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    assert torch.equal(network.backbone.encode(pixels)[[37, 2]], network.backbone.encode(pixels[[37, 2]]))
    assert 1 < inference_cost(network) < 2
    session = pytest.importorskip("onnxruntime").InferenceSession(onnx_bytes(network_of(service), model["sha256"]))
    pixels = np.stack([decode(file, network.card.preprocessing, name="").pixels for file in files])
    assert set(session.run(["identity"], {"pixels": pixels})[0].argmax(1)) == {network.card.labels.index(BIG[0])}


def test_a_client_waits_until_an_enrolments_version_is_signed(service):
    draw_people(service.root / "later", people=1, strangers=0, photos=5)
    (service.root / "later/dataset.csv").unlink()
    (service.root / "later/person-000").rename(service.root / "later/newcomer")
    service.add()
    request = service.erase(BIG[0])
    service.post("/v1/models/model/enrol", data="later")
    run_job(service.service, service.tick()[0])

    client = Client(token="unused")
    client._http = service.http
    assert "newcomer" in network_of(service).card.labels
    assert client.wait_for_model("model", lambda _: service.tick()).progress is None
    service.verify(service.bundle(request), service.weights())
