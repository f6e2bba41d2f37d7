"""What can be checked of the code for GPUs without one."""

import sys
from dataclasses import replace

import pytest
import timm
import torch

from tests.engine.second_device import SECOND, SecondDevice, WrongDeviceError, is_marked
from tests.engine.test_methods import brief
from worker.engine.adaptation.domain import Domain
from worker.engine.audit.gate import GATES
from worker.engine.data.images import Preprocessing
from worker.engine.device import Accelerator, accelerator
from worker.engine.errors import DivergedError
from worker.engine.methods.base import METHODS
from worker.engine.pipeline import Erasure
from worker.engine.progress import unwatched
from worker.engine.recipes.base import RECIPES
from worker.engine.removal import Removal
from worker.engine.training.loop import Loop, Step, sgd
from worker.engine.training.supervised import Training
from worker.engine.versions.building import Blueprint, build

SUBJECTS = frozenset({"person-001", "person-002"})


def pretend(monkeypatch, place, precision):
    for module in [*sys.modules.values()]:
        if module.__name__.startswith("worker.") and getattr(module, "accelerator", None) is accelerator:
            monkeypatch.setattr(module, "accelerator", lambda: Accelerator(place, precision))


@pytest.fixture
def second_device(monkeypatch):
    pretend(monkeypatch, SECOND, torch.float32)
    monkeypatch.setattr("worker.engine.audit.gates.relearning.STEPS", 1)
    monkeypatch.setattr("worker.engine.adaptation.synthetic.SYNTHESIS_STEPS", 1)
    for gate in GATES:
        monkeypatch.setattr(gate, "costly", False)
    with SecondDevice():
        yield


def test_the_pretend_device_refuses_what_cuda_refuses(second_device):
    here, there = torch.ones(2), torch.ones(2).to(SECOND)
    for mistake in (lambda: here + there, there.numpy, lambda: here[there > 0], lambda: torch.cat([here, there * 2])):
        with pytest.raises(WrongDeviceError):
            mistake()
    assert (there[here > 0].cpu() + here).numpy().tolist() == [2, 2]


@pytest.mark.parametrize("task", ["identity", "attribute", "class"])
def test_every_recipe_method_and_gate_keeps_its_tensors_on_the_right_device(second_device, faces, tmp_path, task):
    weights, judged = timm.create_model("test_resnet", num_classes=0).state_dict(), set()
    plan = Blueprint(
        root=faces,
        data=faces,
        backbone="test_resnet",
        public=lambda *_: weights,
        preprocessing=Preprocessing(size=32),
        training=Training(epochs=1),
        grids=(("layer2", 1),),
        for_classes=task == "class",
        targets=("age_group",) * (task == "attribute"),
        false_accept_rate=0.05 if task == "identity" else None,
    )
    for name, recipe in RECIPES.items():
        version = build(replace(plan, recipe=name), tmp_path / name, unwatched).version
        assert all(map(is_marked, version.network.parameters()))
        removal, photos = Removal(version, SUBJECTS, 0, unwatched), version.photos(version.roster.table)
        if adapts := task == "class" and recipe.learns_features:
            for_audit = photos.table["role"] == "holdout"
            target = photos.part(~for_audit & ~photos.table["identity"].isin(SUBJECTS))
            removal = replace(removal, domain=Domain(target, photos.part(for_audit)))
        erasure = Erasure(removal)
        for method in (each for each in METHODS.values() if each.suits(recipe) and each.adapts == adapts):
            settings = {"student_steps": 1} if hasattr(method, "student_steps") else {}
            result = erasure.attempt(brief(method.name, 1, **settings), tmp_path / "candidate").result
            assert not isinstance(result, str), f"{method.name}: {result}"
            judged |= {gate.name for gate, found in result.audit.findings if found.figure is not None}
    own = {"identity": "membership", "attribute": "loss", "class": "mapped"}
    assert judged >= {"probe", "utility", own[task]}


@pytest.fixture
def fp16(monkeypatch):
    pretend(monkeypatch, torch.device("cpu"), torch.float16)
    # Memory that nothing has written then reads as NaN.
    assert accelerator() and torch.are_deterministic_algorithms_enabled()
    torch.utils.deterministic.fill_uninitialized_memory = True
    yield torch.nn.Linear(2, 1, bias=False)
    torch.utils.deterministic.fill_uninitialized_memory = False


def test_momentum_is_sound_when_the_scaler_skips_the_first_step(fp16):
    before, inputs = fp16.weight.detach().clone(), torch.tensor([[1.5, 0.0]])
    step = Step(lambda: fp16(inputs).float().sum(), sgd(fp16, 0.1))
    loop = Loop(fp16, unwatched)
    loop.run([step], stage="test", at_most=1)
    assert torch.equal(fp16.weight, before)
    loop.run([step], stage="test", at_most=1)
    torch.testing.assert_close(fp16.weight, before - 0.1 * inputs)


def test_a_gradient_that_overflows_in_fp16_still_counts_as_the_largest(fp16):
    inputs = torch.tensor([[1000.0, 0.001]])
    (sizes,) = Loop(fp16, unwatched).gradient_sizes([lambda: fp16(inputs).float().sum()] * 2, power=1)
    torch.testing.assert_close(sizes, 2 * inputs, rtol=1e-2, atol=0)
    with pytest.raises(DivergedError):
        Loop(fp16, unwatched).gradient_sizes([lambda: fp16(inputs * torch.nan).sum()], power=1)


def test_a_device_that_cannot_compute_says_why():
    assert accelerator().fault() is None
    assert Accelerator(torch.device("meta"), torch.float32).fault()
