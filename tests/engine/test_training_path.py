"""Graphs, preloading and seeding must never change a training's result. Graphs are simulated on the CPU."""

import math
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from torch import nn

from tests.engine import recorded_graph
from tests.engine.test_methods import brief
from tests.servers import eventually
from worker.engine.data import decoding, preloading
from worker.engine.data.images import Preprocessing
from worker.engine.data.listing import list_photos
from worker.engine.data.photos import Batch
from worker.engine.device import Accelerator
from worker.engine.errors import InputError, PausedError
from worker.engine.models.backbones import state_digest
from worker.engine.models.encoding import select_gpu_batch_size
from worker.engine.progress import unwatched
from worker.engine.removal import Removal
from worker.engine.training import checks, graphs
from worker.engine.training.loop import BatchLoss, Loop, Step, adam
from worker.engine.training.resuming import checkpoints_in
from worker.engine.training.supervised import Training
from worker.engine.versions.building import Blueprint, build

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="On a GPU, the self-check covers real graphs")


class SimulatedGpu(Accelerator):
    is_gpu = True

    def seed_generators(self, seed):
        torch.default_generator.manual_seed(seed)


@pytest.fixture
def simulated_graphs(monkeypatch):
    for module in ("loop", "checks"):
        monkeypatch.setattr(
            f"worker.engine.training.{module}.accelerator", lambda: SimulatedGpu(torch.device("cpu"), torch.float32)
        )
    monkeypatch.setattr(graphs, "capture_graph", recorded_graph.capture_graph)
    with checks.collect_log_records() as records:
        yield records


def count_replays(records):
    return sum(getattr(record, "replay_count", 0) for record in records)


def list_warnings(records):
    return [record.getMessage() for record in records if record.levelname == "WARNING"]


def create_blueprint(faces, backbone="test_resnet", **options):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        weights = timm.create_model(backbone, num_classes=0).state_dict()
    options = {"training": Training(epochs=2, batch_size=16), "recipe": "finetune"} | options
    return Blueprint(
        root=faces,
        data=faces,
        backbone=backbone,
        public=lambda *_: weights,
        preprocessing=Preprocessing(size=32),
        **options,
    )


@pytest.fixture(scope="module")
def tiny_version(faces, tmp_path_factory):
    return build(create_blueprint(faces), tmp_path_factory.mktemp("tiny") / "version", unwatched).version


def train_layers(create_loss, step_count=8):
    """Train a small network on seeded batches, with a learning rate that changes at each step."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 1))
    optimizer = adam(network, 0.1)
    batches = [Batch(inputs, {}) for inputs in torch.randn(step_count, 6, 4)]
    compute_loss = create_loss(network)

    def iter_steps():
        for index, batch in enumerate(batches):
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + index)
            yield Step(BatchLoss(compute_loss, partial(Batch.clone, batch)), optimizer)

    Loop(network, unwatched).run(iter_steps(), stage="training", at_most=step_count)
    return state_digest(network.state_dict())


def create_plain_loss(network):
    return lambda batch: network(batch.inputs).square().mean()


def create_synchronising_loss(network):
    return lambda batch: network(batch.inputs).square().mean() * float(batch.inputs.abs().max())


def create_loss_with_host_input(network):
    """Its scale is a Python value, which a capture freezes."""
    return lambda batch: network(batch.inputs).square().mean() * (1 + torch.initial_seed() % 1000)


@pytest.mark.parametrize(
    ("create_loss", "draws_on_device", "expected_warning"),
    [
        (create_plain_loss, True, None),
        (create_plain_loss, False, "random numbers on the host"),
        (create_synchronising_loss, True, "synchronizing"),
        (create_loss_with_host_input, True, "other weights than the eager step"),
    ],
)
def test_graph_is_replayed_only_if_it_matches_the_eager_step(
    simulated_graphs, monkeypatch, create_loss, draws_on_device, expected_warning
):
    monkeypatch.setattr(graphs, "capture_graph", partial(recorded_graph.capture_graph, draws_on_device=draws_on_device))
    digest = train_layers(create_loss)
    assert count_replays(simulated_graphs) == (0 if expected_warning else 5)
    assert [expected_warning in message for message in list_warnings(simulated_graphs)] == [True] * bool(
        expected_warning
    )
    monkeypatch.setattr(graphs, "WARMUP_STEPS", math.inf)
    assert digest == train_layers(create_loss)


@pytest.mark.parametrize("recipe", ["finetune", "sharded", "hybrid"])
def test_recipe_replays_graphs_with_the_bytes_of_eager_steps(simulated_graphs, monkeypatch, faces, tmp_path, recipe):
    blueprint = create_blueprint(
        faces, recipe=recipe, shards=1 if recipe == "sharded" else None, grids=(("layer2", 2),)
    )
    replayed = build(blueprint, tmp_path / "replayed", unwatched).version.sha256
    assert count_replays(simulated_graphs) > 0
    assert not list_warnings(simulated_graphs)
    monkeypatch.setattr(graphs, "WARMUP_STEPS", math.inf)
    assert replayed == build(blueprint, tmp_path / "eager", unwatched).version.sha256


@pytest.mark.parametrize(
    ("method_name", "settings"),
    [
        ("adaptiforget", {"rounds": 10, "mask_every": 5, "kl_rounds": 10, "mask_batches": 1}),
        ("gradient_ascent", {"steps": 10}),
        ("salun", {"epochs": 5}),
        ("scrub", {"epochs": 5, "forget_epochs": 5}),
    ],
)
def test_method_replays_graphs_with_the_bytes_of_eager_steps(
    tiny_version, simulated_graphs, monkeypatch, method_name, settings
):
    def run_method():
        removal = Removal(tiny_version, frozenset({"person-001", "person-002"}), 0, unwatched)
        return state_digest(brief(method_name, 1, **settings).run(removal).network.state_dict())

    replayed = run_method()
    assert count_replays(simulated_graphs) > 0
    assert not list_warnings(simulated_graphs)
    monkeypatch.setattr(graphs, "WARMUP_STEPS", math.inf)
    assert replayed == run_method()


def test_selfcheck_of_the_training_path_passes_on_simulated_graphs(tiny_version, simulated_graphs, tmp_path):
    photos = tiny_version.photos(tiny_version.roster.table)
    results = list(checks.run_training_checks(tiny_version.network, photos, tmp_path))
    assert [claim for has_passed, claim in results if not has_passed] == []
    assert len(results) == 5


def test_step_that_runs_out_of_memory_is_repeated_without_preloaded_inputs(simulated_graphs):
    expected = train_layers(create_plain_loss)
    inputs = preloading.PreloadedInputs([torch.ones(2, 2)], 2, max_bytes=100)

    def create_loss(network):
        def compute_loss(batch):
            loss = create_plain_loss(network)(batch)
            if inputs.tensor is not None:
                raise torch.OutOfMemoryError
            return loss

        return compute_loss

    assert train_layers(create_loss) == expected
    assert inputs.tensor is None
    assert len(list_warnings(simulated_graphs)) == 1


@pytest.mark.parametrize("cause", ["limit", "out of memory"])
def test_hybrid_gives_the_same_bytes_when_its_maps_are_streamed(faces, tmp_path, monkeypatch, cause):
    def run_out_of_memory(*_):
        raise torch.OutOfMemoryError

    blueprint = create_blueprint(faces, recipe="hybrid", training=Training(epochs=2, batch_size=16, frozen_share=0.4))
    preloaded = build(blueprint, tmp_path / "preloaded", unwatched).version.sha256
    if cause == "limit":
        monkeypatch.setattr("worker.engine.device.CPU_PRELOAD_BYTES", 1000)
    else:
        monkeypatch.setattr(preloading, "_concatenate_chunks", run_out_of_memory)
    with checks.collect_log_records() as records:
        assert build(blueprint, tmp_path / "streamed", unwatched).version.sha256 == preloaded
    assert ["streamed" in record.getMessage() for record in records] == [True]


@pytest.mark.parametrize(
    ("recipe", "backbone"),
    [("finetune", "efficientnet_b0"), ("finetune", "mobilenet_v3_small"), ("hybrid", "resnet18")],
)
def test_resumed_training_gives_the_bytes_of_an_uninterrupted_one(faces, tmp_path, recipe, backbone):
    """The first two backbones have dropout or stochastic depth."""
    weights = torchvision.models.get_model(backbone).state_dict()
    blueprint = Blueprint(
        root=faces,
        data=faces,
        recipe=recipe,
        backbone=f"torchvision/{backbone}" if recipe == "finetune" else backbone,
        public=lambda *_: weights,
        preprocessing=Preprocessing(size=32),
        training=Training(epochs=1, batch_size=32),
    )

    def pause(stage, done, _total):
        if (stage, done) == ("training", 2):
            raise PausedError

    expected = build(blueprint, tmp_path / "uninterrupted", unwatched).version.sha256
    with checkpoints_in(tmp_path / "checkpoints", every_seconds=math.inf):
        with pytest.raises(PausedError):
            build(blueprint, tmp_path / "paused", pause)
        torch.seed()
        assert build(blueprint, tmp_path / "resumed", unwatched).version.sha256 == expected


@pytest.mark.parametrize("max_invariant_size", [1, 32, 256])
def test_gpu_batch_size_is_the_largest_whose_results_ignore_the_index(monkeypatch, max_invariant_size):
    monkeypatch.setattr("worker.engine.device.Accelerator.encoding_batch_size", 256)

    def encode(pixels):
        return pixels.flatten(1).float() + (torch.arange(len(pixels))[:, None] >= max_invariant_size)

    assert select_gpu_batch_size(encode, 32) == max_invariant_size
    assert select_gpu_batch_size(encode, 512) == min(max_invariant_size, 32)


def test_processes_decode_what_threads_do_and_report_bad_files(faces, monkeypatch):
    entries = list_photos(faces, faces).entries[:40]
    entries[20] = type(entries[0])(faces / "missing.jpg", "somebody")
    by_threads = list(decoding.decode_entries(entries, faces, Preprocessing(size=32), 1))
    monkeypatch.setattr(decoding, "MIN_PHOTOS_FOR_PROCESSES", 0)
    by_processes = list(decoding.decode_entries(entries, faces, Preprocessing(size=32), 3))
    assert isinstance(by_processes.pop(20), InputError)
    del by_threads[20]
    for expected, actual in zip(by_threads, by_processes, strict=True):
        assert (expected.digest, expected.pixels.tobytes()) == (actual.digest, actual.pixels.tobytes())


def test_decoding_processes_exit_when_their_worker_is_killed():
    script = (
        "import os, time; from worker.engine.data.decoding import _create_pool;"
        "pool = _create_pool(10**6, 3); print(pool.submit(os.getpid).result(), flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as worker:
        status_file = Path(f"/proc/{int(worker.stdout.readline())}/status")
        assert status_file.exists()
        os.kill(worker.pid, signal.SIGKILL)

    def has_exited():
        try:
            return "zombie" in status_file.read_text()
        except FileNotFoundError, ProcessLookupError:
            return True

    eventually(has_exited)
