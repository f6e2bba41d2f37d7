"""`expunge replay`, and the provenance that certificates record for it."""

import json
import os
import signal
import subprocess
import sys
from base64 import b64decode, b64encode

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

from expunge.cli.main import cli
from expunge.errors import ExpungeError
from tests.harness import manifest_without
from tests.service.test_attributes import certified
from tests.service.test_sharded import BIG, SHARDED, TINY
from worker.engine.audit.gates.probe import Probe
from worker.engine.environment import get_environment, set_thread_counts
from worker.engine.methods.subtract import Subtract
from worker.jobs import provenance

FINETUNE = TINY | {"recipe": "finetune", "epochs": 1}
SUBJECT = "person-001"


@pytest.fixture(autouse=True)
def tiny_backbone(service, monkeypatch):
    """The weights are random, so no test here depends on accuracy."""
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), service.root / TINY["backbone"])
    monkeypatch.setattr(Probe, "on_exact", "reported")


@pytest.fixture(autouse=True)
def restore_process_state():
    """An in-process replay sets thread counts and signal handlers."""
    hardware = get_environment()["hardware"]
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield
    set_thread_counts(hardware)
    for number, handler in handlers.items():
        signal.signal(number, handler)


def write_remaining_data(service, *erased_ids):
    path = service.root / "faces/remaining.csv"
    manifest_without(service.root / "faces/dataset.csv", path, erased_ids)
    return path


def write_arguments(service, bundle, data, *, backbone=TINY["backbone"]):
    """Save `bundle` and the current weights, and return the command line that replays them."""
    bundle_file = service.folder / "bundle.json"
    bundle_file.write_text(json.dumps(bundle))
    weights_file = service.folder / "model.safetensors"
    weights_file.write_bytes(service.weights())
    options = ["--backbone", service.root / backbone] if backbone else []
    return [*map(str, ["replay", bundle_file, "--weights", weights_file, "--data", data, *options])]


def start_replay(service, arguments, **variables):
    temporary_directory = service.folder / "tmp"
    temporary_directory.mkdir(exist_ok=True)
    variables = os.environ | {"TMPDIR": str(temporary_directory)} | variables
    command = [sys.executable, "-m", "expunge", *arguments]
    return subprocess.Popen(command, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def run_replay(service, request, data, *options, expected_status=0, **files):
    """Replay in this process, and return the JSON report."""
    result = CliRunner().invoke(
        cli, [*write_arguments(service, service.bundle(request), data, **files), *options, "--json"]
    )
    assert result.exit_code == expected_status, (result.output, result.exception)
    return json.loads(result.stdout)


def get_refusal(arguments):
    error = CliRunner().invoke(cli, arguments).exception
    assert isinstance(error, ExpungeError), error
    return str(error)


def erase(service, *identity_ids, **options):
    return certified(service, service.submit(*identity_ids, **options))


def get_steps(service, request):
    groups = service.certificate(request)["provenance"]["environments"]
    return [{name: step["count"] for name, step in group["steps"].items()} for group in groups]


def report_other_gpu(monkeypatch):
    environment = get_environment()
    environment["hardware"]["gpu"] = "Other GPU"
    monkeypatch.setattr(provenance, "get_environment", lambda: environment)


def perturb_subtraction(monkeypatch):
    """Make `subtract` publish a head bias that is larger by 0.001 than a new build's."""
    run = Subtract.run

    def run_perturbed(method, removal):
        candidate = run(method, removal)
        candidate.network.heads["identity"].bias.data += 0.001
        return candidate

    monkeypatch.setattr(Subtract, "run", run_perturbed)


def test_subprocess_adopts_thread_count_verifies_and_leaves_no_files(service):
    service.add(**TINY)
    request = erase(service, SUBJECT)
    key_file = service.folder / "public.pem"
    key_file.write_bytes(service.http.get("/v1/keys/current.pem").content)
    arguments = write_arguments(service, service.bundle(request), write_remaining_data(service, SUBJECT))
    other_thread_count = str(1 if torch.get_num_threads() > 1 else 2)

    process = start_replay(service, [*arguments, "--key", key_file, "--json"], OMP_NUM_THREADS=other_thread_count)
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    report = json.loads(output)
    assert report["rebuilt_sha256"] == service.model()["sha256"]
    assert report["signatures_verified"]
    assert report["environment_differences"] == []
    assert not list((service.folder / "tmp").glob("expunge-*"))


def test_subprocess_deletes_cached_photos_on_sigterm(service):
    service.add(**FINETUNE)
    request = erase(service, SUBJECT, method="quick_retrain")
    data = write_remaining_data(service, SUBJECT)
    with start_replay(service, write_arguments(service, service.bundle(request), data)) as process:
        next(line for line in process.stderr if line.startswith("Training"))
        assert list((service.folder / "tmp").glob("expunge-*/build/photos/*"))
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not list((service.folder / "tmp").glob("expunge-*"))
    run_replay(service, request, data)


def test_subprocess_reports_different_weights_in_same_environment(service, monkeypatch):
    service.add(**TINY)
    perturb_subtraction(monkeypatch)
    bundle = service.bundle(erase(service, SUBJECT))
    process = start_replay(service, write_arguments(service, bundle, write_remaining_data(service, SUBJECT)))
    output, errors = process.communicate()
    assert process.returncode == 3, errors
    assert output.startswith("DIFFERENT")
    assert "heads.identity.bias: by at most 0.001" in output
    assert "signatures were not checked" in output


def test_other_hardware_in_an_earlier_step_gives_no_verdict(service, monkeypatch):
    with monkeypatch.context() as patch:
        report_other_gpu(patch)
        service.add(**TINY)
    perturb_subtraction(monkeypatch)
    report = run_replay(service, erase(service, SUBJECT), write_remaining_data(service, SUBJECT), expected_status=4)
    assert report["environment_differences"] == ["build (version 1): hardware.gpu was Other GPU, and is absent here"]
    (tensor,) = report["weights_difference"]["tensors"]
    assert tensor["name"] == "heads.identity.bias"
    assert tensor["max_absolute"] == pytest.approx(0.001, rel=0.05)


def test_other_inputs_give_no_verdict(service):
    service.add(**TINY)
    request = erase(service, SUBJECT)
    report = run_replay(service, request, service.root / "faces", expected_status=4)
    assert report["rebuilt_sha256"] is None
    assert "data_digest" in report["input_differences"][0]

    without_stranger = write_remaining_data(service, SUBJECT, "person-015", "person-016", "person-017")
    assert "inputs_digest" in run_replay(service, request, without_stranger, expected_status=4)["input_differences"][0]

    data = write_remaining_data(service, SUBJECT)
    save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), service.root / "other.safetensors")
    report = run_replay(service, request, data, backbone="other.safetensors", expected_status=4)
    assert "backbone_sha256" in report["input_differences"][0]
    assert "--backbone" in get_refusal(write_arguments(service, service.bundle(request), data, backbone=None))

    rows = pd.read_csv(data)
    rows.assign(identity_id="x" + rows["identity_id"]).to_csv(data, index=False)
    assert "IDs or labels" in run_replay(service, request, data, expected_status=4)["input_differences"][0]


def test_steps_are_counted_by_environment_through_enrolment_and_restore(service, monkeypatch):
    service.add(data=str(write_remaining_data(service, "person-011").relative_to(service.root)), **TINY)
    with monkeypatch.context() as patch:
        report_other_gpu(patch)
        service.enrol("faces")
    first_request = erase(service, SUBJECT)
    service.back_up()
    assert get_steps(service, erase(service, "person-002")) == [{"enrol": 1}, {"build": 1, "erase": 2}]

    service.restore(ledger=False)
    service.work()
    erased_ids = (SUBJECT, "person-002")
    # The restored version 5 has the bytes of version 4, which comes first in the bundle.
    assert run_replay(service, first_request, write_remaining_data(service, *erased_ids))["version"] == 4
    request = erase(service, "person-003")
    assert get_steps(service, request) == [{"enrol": 1}, {"build": 1, "erase": 2, "restore": 1}]
    assert "scipy" in service.certificate(request)["provenance"]["environments"][-1]["environment"]["software"]
    assert "person-" not in json.dumps(service.bundle(first_request))


def test_sharded_model_replays_before_and_after_healing(service):
    service.add(**SHARDED)
    request = service.submit(BIG[0])
    service.run_one()
    if service.request(request)["status"] == "needs_review":
        decision = "dismiss" if service.request(request)["question"] == "enrolled_twice" else "accept"
        service.post(f"/v1/requests/{request['id']}/review", decision=decision)
        service.run_one()
    assert service.certificate(request)["erasures"][0]["method"] == "drop_shards"
    data = write_remaining_data(service, BIG[0])
    unhealed_report = run_replay(service, request, data)
    service.work()
    healed_report = run_replay(service, request, data)
    assert (unhealed_report["version"], healed_report["version"]) == (2, 3)
    assert unhealed_report["environment_differences"] == []


@pytest.mark.parametrize("task", ["identity", "class"])
def test_retrained_and_converted_model_replays(service, task):
    service.add(task=task, **FINETUNE)
    subjects = {"classes" if task == "class" else "identity_ids": [SUBJECT]}
    request = certified(service, service.post("/v1/requests", model="model", method="retrain", **subjects))
    data = write_remaining_data(service, SUBJECT)
    run_replay(service, request, data)
    for confirm in (False, True):
        service.post("/v1/models/model/convert", confirm=confirm)
        service.work()
    assert run_replay(service, request, data)["version"] == 3


@pytest.mark.parametrize("options", [{}, {"task": "attribute", "targets": ["age_group"]}])
def test_hybrid_model_replays(service, options):
    service.add(**TINY, recipe="hybrid", epochs=1, training={"seed": 3}, **options)
    request = certified(service, service.submit(SUBJECT))
    assert run_replay(service, request, write_remaining_data(service, SUBJECT))["outcome"] == "identical"


def test_erasing_a_stranger_keeps_the_seed_of_the_last_training(service):
    service.add(**FINETUNE)
    erase(service, SUBJECT, method="retrain")
    request = erase(service, "person-015")
    assert service.certificate(request)["erasures"][0]["method"] == "never_trained"
    run_replay(service, request, write_remaining_data(service, SUBJECT, "person-015"))


@pytest.mark.parametrize("task", ["identity", "attribute"])
def test_embedding_model_replays(service, task):
    generator = np.random.default_rng(0)
    people = np.repeat(np.arange(30), 10)
    vectors = generator.normal(size=(30, 48))[people] + generator.normal(size=(300, 48)) * 0.3
    vectors[:, 0] += 8 * (people % 2)
    rows = pd.DataFrame({"identity_id": [f"voice-{person}" for person in people], "label": people % 2})
    rows["embedding"] = list(vectors.astype(np.float32))
    data = service.root / "voices.parquet"
    rows.to_parquet(data)
    service.add(data=data.name, task=task, grids=None, **{"strangers": 8} if task == "identity" else {})
    request = erase(service, "voice-3")
    rows[people != 3].to_parquet(data)
    stranger_count = service.certificate(request)["provenance"]["counts"]["strangers"]
    options = ["--strangers", str(stranger_count)] if task == "identity" else []
    run_replay(service, request, data, *options, backbone=None)


def test_certificate_without_provenance_replays_with_unknown_environment(service):
    service.add(**FINETUNE)
    bundle = service.bundle(erase(service, SUBJECT, method="retrain"))
    statement = json.loads(b64decode(bundle["envelope"]["payload"]))
    del statement["predicate"]["provenance"]
    bundle["envelope"]["payload"] = b64encode(json.dumps(statement).encode()).decode()
    arguments = write_arguments(service, bundle, write_remaining_data(service, SUBJECT))
    result = CliRunner().invoke(cli, arguments)
    assert result.exit_code == 0, result.output
    assert "unrecorded (2 of versions 1 to 2): the environment is unknown" in result.stdout

    key_file = service.folder / "public.pem"
    key_file.write_bytes(service.http.get("/v1/keys/current.pem").content)
    assert "signature does not match" in get_refusal([*arguments, "--key", str(key_file)])


def test_steps_of_a_version_without_provenance_are_unknown(service):
    service.add(**TINY)
    with service.service.ledger.write() as session:
        version = session.query(provenance.Published).one()
        version.facts = {name: value for name, value in version.facts.items() if name != "provenance"}
    request = erase(service, SUBJECT)
    assert get_steps(service, request) == [{"unrecorded": 1}, {"erase": 1}]
    assert service.certificate(request)["provenance"]["environments"][0]["environment"] == "unknown"


def test_approximate_retired_and_unrelated_weights_are_refused(service):
    service.add(policy={"min_level": "output_only"}, **FINETUNE)
    bundle = service.bundle(erase(service, SUBJECT, method="drop_rows"))
    arguments = write_arguments(service, bundle, service.root / "faces")
    assert "an approximate method" in get_refusal(arguments)

    (service.folder / "model.safetensors").write_bytes(b"other")
    assert "neither the certified version" in get_refusal(arguments)

    everybody = [f"person-{number:03}" for number in range(2, 12)]
    (service.folder / "bundle.json").write_text(json.dumps(service.bundle(erase(service, *everybody))))
    assert "retired" in get_refusal(arguments)

    (service.folder / "bundle.json").write_text("[]")
    assert "not a whole certificate bundle" in get_refusal(arguments)
