import shutil

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load, save_file

from tests.harness import file_copy, manifest_without
from tests.service.test_attributes import network_of
from worker.engine.audit.gates.probe import Probe
from worker.engine.audit.gates.utility import Utility
from worker.engine.data.images import decode
from worker.engine.models.cost import inference_cost
from worker.engine.models.onnx_export import onnx_bytes
from worker.engine.models.predicting import predict
from worker.engine.recipes.hybrid import recipe
from worker.engine.training.supervised import Training
from worker.engine.versions.version import Version
from worker.jobs.running import run_job

TINY = {"backbone": "tiny.safetensors", "architecture": "test_resnet", "backbone_never_saw_subjects": True}
HYBRID = TINY | {"recipe": "hybrid", "epochs": 1, "population": "faces"}
TRAINED_TENSOR = "backbone.layer2.0.conv1.weight"


@pytest.fixture(autouse=True)
def tiny_backbone(tmp_path, monkeypatch):
    """Its weights are random, so the gates on accuracy would pass or fail by chance."""
    (tmp_path / "data").mkdir(exist_ok=True)
    state = timm.create_model("test_resnet", num_classes=0, zero_init_last=False).state_dict()
    save_file(state, tmp_path / "data" / TINY["backbone"])
    for gate in (Probe, Utility):
        monkeypatch.setattr(gate, "on_exact", "reported")
    monkeypatch.setattr("worker.jobs.erase.look_alikes", lambda _: {})
    return state


@pytest.fixture
def trainings(monkeypatch):
    """The identities of each training."""
    calls = []
    train_backbone = recipe.train_backbone

    def record_call(fitting, *arguments):
        calls.append(set(fitting.roster.trained_identities))
        return train_backbone(fitting, *arguments)

    monkeypatch.setattr(recipe, "train_backbone", record_call)
    return calls


def build_new_model(service, identities=(), paths=(), name="fresh", **options):
    manifest_without(service.root / "faces/dataset.csv", service.root / f"faces/{name}.csv", identities, paths)
    service.add(name, f"faces/{name}.csv", **HYBRID | options)
    return service.weights(name)


def read_stored_rows(service, identity):
    """Return the bytes of one photo of `identity`: as pixels, as frozen features and as trained features."""
    version = Version(service.version_folder())
    rows = version.roster.table[version.roster.table["identity"] == identity]
    return [
        cache.read(rows)[0].numpy().tobytes() for cache in (version.cache.pixels, version.cache.frozen, version.cache)
    ]


def test_erasure_purges_the_subject_and_gives_the_bytes_of_a_new_model(each_ledger, tiny_backbone):
    service = each_ledger
    service.add(**HYBRID)
    weights = load(service.weights())
    assert torch.equal(weights["backbone.layer1.0.bn1.running_mean"], tiny_backbone["layer1.0.bn1.running_mean"])
    assert not torch.equal(weights[TRAINED_TENSOR], tiny_backbone[TRAINED_TENSOR.removeprefix("backbone.")])
    traces = [*read_stored_rows(service, "person-003"), weights[TRAINED_TENSOR].numpy().tobytes(), b"person-003"]
    assert all(map(service.holding, traces))

    request = service.erase("person-003")
    assert (request["level"], [attempt["method"] for attempt in request["attempts"]]) == ("exact", ["retrain"])
    assert not any(map(service.holding, traces))
    assert "age" in network_of(service).heads
    service.verify(service.bundle(request), service.weights())
    assert service.certificate(request)["origin"]["training"]["epochs"] == 1
    assert service.weights() == build_new_model(service, ["person-003"])


def test_waiting_requests_share_one_rebuild(service, trainings):
    service.add(**HYBRID)
    subjects = [f"person-{index:03}" for index in range(4)]
    requests = [service.submit(subject) for subject in subjects]
    assert {service.finish(request)["level"] for request in requests} == {"exact"}
    assert [identities & set(subjects) for identities in trainings] == [set(subjects), set()]


def test_stranger_is_erased_without_training(service, trainings):
    service.add(**HYBRID)
    traces = read_stored_rows(service, "person-015")
    assert service.erase("person-015")["attempts"][0]["method"] == "never_trained"
    assert len(trainings) == 1
    assert not any(map(service.holding, traces))
    assert service.weights() == build_new_model(service, ["person-015"])
    assert service.erase("person-001")["level"] == "exact"


def test_copies_photos_and_enrolment_give_the_bytes_of_a_new_model(service):
    faces = service.root / "faces"
    copy = file_copy(faces, "person-000/00.jpg", "person-001")
    manifest_without(faces / "dataset.csv", faces / "first.csv", ["person-002"])
    manifest_without(
        faces / "dataset.csv", faces / "more.csv", {f"person-{index:03}" for index in range(22) if index != 2}
    )
    service.add(data="faces/first.csv", **HYBRID)
    service.erase("person-000")
    assert service.enrol("faces/more.csv")["error"] is None
    service.finish(service.post("/v1/requests", model="model", photos=["faces/person-004/03.jpg"]))
    assert service.weights() == build_new_model(service, ["person-000"], [copy, "person-004/03.jpg"])


@pytest.mark.parametrize(
    ("task", "subject"), [("attribute", "person-000"), ("attribute", "person-015"), ("class", "person-000")]
)
def test_attributes_and_classes_give_the_bytes_of_a_new_model(service, task, subject):
    """person-015 is a stranger, whose photos chose the attribute head's shrinkage and temperature."""
    options = {"task": task} | ({"targets": ["age_group"], "recipe": None} if task == "attribute" else {})
    assert service.add(**HYBRID | options)["recipe"] == "hybrid"
    subjects = {"classes" if task == "class" else "identity_ids": [subject]}
    assert service.finish(service.post("/v1/requests", model="model", **subjects))["level"] == "exact"
    assert service.weights() == build_new_model(service, [subject], **options)


def test_backbone_that_trained_on_the_subject_is_never_certified(service, monkeypatch):
    sha256 = service.add(**HYBRID)["sha256"]
    previous_backbone = network_of(service).backbone
    monkeypatch.setattr(recipe, "train_backbone", lambda *_: previous_backbone)
    service.erase("person-000", expect="failed")
    assert service.model()["sha256"] == sha256


def test_finetune_model_is_converted_and_restored_from_an_earlier_backup(service, monkeypatch):
    monkeypatch.setattr(recipe, "IDENTITY_TRAINING", Training(epochs=1))
    service.add(recipe="finetune", epochs=1, **TINY)
    service.back_up()
    for confirm in (False, True):
        service.post("/v1/models/model/convert", recipe="hybrid", confirm=confirm)
        service.work()
    assert service.model()["recipe"] == "hybrid"
    service.erase("person-000")
    expected = service.weights()
    service.restore(ledger=False)
    service.work()
    assert service.weights() == expected
    assert expected == build_new_model(service, ["person-000"], epochs=None, grids=None)


def test_restore_of_the_store_erases_the_subject_again(service):
    service.add(**HYBRID)
    service.back_up()
    request = service.erase("person-000")
    expected = service.weights()
    service.restore(ledger=False)
    service.work()
    assert service.weights() == expected
    assert not service.holding(b"person-000")
    service.verify(service.bundle(request), expected)


def test_erasure_from_an_exact_model_is_offered_before_a_rebuild(service):
    service.add(**HYBRID)
    service.add("door", population="faces")
    rebuild = service.submit("person-000")
    subtraction = service.submit("person-001", model="door")
    run_job(service.service, service.tick()[0])
    service.tick()
    assert [service.request(request)["status"] for request in (rebuild, subtraction)] == ["queued", "certified"]


def test_unsupported_backbones_methods_and_its_own_weights_are_refused(service):
    for grids in ({"output": 1}, {"layer1": 2}):
        assert "timm's ResNets" in service.add(**HYBRID | {"grids": grids}, expect="failed")["error"]
    service.add(**HYBRID)
    service.submit("person-000", method="gradient_ascent", status=422)
    service.submit("person-000", method="subtract", status=422)
    shutil.copy(service.version_folder() / "weights.safetensors", service.root / "own.safetensors")
    assert service.add("second", **HYBRID | {"backbone": "own.safetensors"}, expect="failed")["error"]


def test_resnet18_learns_and_is_served_by_predict_and_as_onnx(service):
    model = service.add(recipe="hybrid", grids=None, epochs=2)
    assert model["accuracy"] > 0.8
    network = network_of(service)
    files = sorted((service.root / "faces/person-000").iterdir())
    assert {prediction["closest"] for prediction in predict(network, files)} == {"person-000"}
    assert inference_cost(network) < 1
    version = Version(service.version_folder())
    table = version.roster.table
    assert torch.equal(version.cache.read(table), network.backbone.encode(version.cache.pixels.read(table)))
    session = pytest.importorskip("onnxruntime").InferenceSession(onnx_bytes(network, model["sha256"]))
    pixels = np.stack([decode(file, network.card.preprocessing, name="").pixels for file in files])
    assert set(session.run(["identity"], {"pixels": pixels})[0].argmax(1)) == {network.card.labels.index("person-000")}
