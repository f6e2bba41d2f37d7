import argparse
import collections
import copy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from tests.networks import noise, normalised, settled, tiny_transformer
from worker.engine.data.images import Preprocessing
from worker.engine.errors import InputError
from worker.engine.models.backbone import Backbone
from worker.engine.models.backbones import describe
from worker.engine.models.card import Card
from worker.engine.models.checkpoints import read_checkpoint
from worker.engine.models.exporting import original_state
from worker.engine.models.head_finding import Wanted
from worker.engine.models.heads import Heads
from worker.engine.models.network import Network
from worker.engine.models.weights import load_network, save_network

ROWS = 6
TINY = "test_resnet"


class AttributeDict(dict):
    """As Lightning keeps its hyperparameters."""


def imported(path, architecture=TINY, rows=None, side=32, **options):
    """The network as its weights file gives it back, and the notes."""
    rows = rows or {"identity": ROWS}
    config = describe(architecture, beside=path.with_name).config
    card = Card("finetune", architecture, Preprocessing(size=side), tuple("abcdef"), config=config)
    found = read_checkpoint(path, card, Wanted(rows, **options))
    save_network(Network(found.card, Backbone(found.card, found.backbone), Heads(found.heads)), path.with_name("own"))
    return load_network(path.with_name("own")), " ".join(found.notes)


@torch.no_grad()
def assert_faithful(network, theirs, side=32):
    """It gives their logits, and their class loads it back."""
    pixels = noise(side=side)
    expected, outputs = theirs(normalised(pixels)), network(pixels)
    expected = expected if type(expected) is dict else {"identity": getattr(expected, "logits", expected)}
    for head, logits in expected.items():
        assert logits.std(0).mean() > 1e-4
        torch.testing.assert_close(outputs.logits[head], logits, rtol=1e-3, atol=1e-3 * float(logits.std()))
    torch.testing.assert_close(original_state(network), dict(theirs.state_dict()), rtol=0, atol=0)
    theirs.load_state_dict(original_state(network))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "user.pt"


@pytest.fixture
def model():
    return settled(timm.create_model(TINY, num_classes=ROWS))


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def averaged(model):
    return {name: tensor * 2 for name, tensor in model.state_dict().items()}


def with_optimiser(model):
    optimiser = torch.optim.Adam(copy.deepcopy(model).parameters())
    for weights in optimiser.param_groups[0]["params"]:
        weights.grad = torch.ones_like(weights)
    optimiser.step()
    return {"optimizer": optimiser.state_dict(), "net": model.state_dict(), "epoch": 3}


SAVED = {
    "arguments": lambda model: {
        "state_dict": model.state_dict(),
        "args": argparse.Namespace(lr=0.1, out=Path("runs")),
        "best": np.float64(0.9),
        "random": np.random.RandomState(0).get_state(),
        "history": collections.defaultdict(list, loss=[1.0]),
        "window": collections.deque([1, 2]),
    },
    "optimiser": with_optimiser,
    "lightning": lambda model: {
        "state_dict": prefixed("net.", model.state_dict()) | {"criterion.weight": torch.ones(ROWS)},
        "hyper_parameters": AttributeDict(lr=0.1),
    },
    "compiled": lambda model: prefixed("backbone._orig_mod.", model.state_dict()),
    "distributed": lambda model: {"model": prefixed("_orig_mod.module.", model.state_dict())},
    "whole": lambda model: model,
}


@pytest.mark.parametrize("how", SAVED)
def test_a_checkpoint_is_taken_as_a_training_script_saved_it(file, model, how):
    torch.save(SAVED[how](model), file)
    assert_faithful(imported(file)[0], model)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (lambda plain, ema: {"state_dict_ema": ema, "weights": plain}, "plain weights under 'weights'"),
        (lambda plain, ema: prefixed("modelEMA.module.", ema) | plain, "plain weights at its top"),
        (lambda plain, ema: {"state_dict": ema, "current_model_state": plain}, "under 'current_model_state' were"),
        (lambda plain, ema: {"ema": plain}, "only averaged"),
    ],
)
def test_plain_weights_are_taken_before_an_average_and_a_note_says_which(file, model, content, note):
    torch.save(content(model.state_dict(), averaged(model)), file)
    network, notes = imported(file)
    assert_faithful(network, model)
    assert note in notes


def test_two_different_networks_in_one_file_are_refused(file, model):
    torch.save({"student": model.state_dict(), "teacher": averaged(model)}, file)
    with pytest.raises(InputError, match="several networks, under 'student', 'teacher'"):
        imported(file)
    torch.save(model.state_dict() | prefixed("teacher.", averaged(model)), file)
    with pytest.raises(InputError, match="several networks"):
        imported(file)


def test_a_function_that_the_file_names_is_never_called(file, model):
    marker = file.with_name("ran")

    class Trap:
        def __reduce__(self):
            return subprocess.call, (["touch", str(marker)],)

    torch.save({"state_dict": model.state_dict(), "hook": Trap()}, file)
    assert_faithful(imported(file)[0], model)
    assert not marker.exists()


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "efficientnet_b0", "mnasnet0_5"])
def test_a_torchvision_classifier_gives_its_own_logits(file, name):
    model = settled(torchvision.models.get_model(name, num_classes=ROWS), 64)
    torch.save(model.state_dict(), file)
    assert_faithful(imported(file, f"torchvision/{name}", side=64)[0], model, 64)


def test_a_torchvision_classifier_may_have_been_replaced_whole(file):
    model = torchvision.models.mobilenet_v3_small()
    model.classifier = nn.Sequential(nn.Linear(576, 20), nn.Hardswish(), nn.Linear(20, ROWS))
    torch.save(settled(model, 64).state_dict(), file)
    assert_faithful(imported(file, "torchvision/mobilenet_v3_small", side=64, activation="hardswish")[0], model, 64)


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_a_hugging_face_classifier_is_taken_under_either_naming_and_keeps_no_labels(tmp_path, file, kind):
    model = tiny_transformer(kind, [f"secret-{at}" for at in range(ROWS)])
    model.config.people = ["secret-0"]
    model.save_pretrained(tmp_path)
    torch.save(model.state_dict(), file)
    for path in (file, tmp_path / "model.safetensors"):
        network, _ = imported(path, "hf/nobody/nothing")
        assert_faithful(network, model)
        assert "secret" not in network.card.to_json()


HEADS = {
    "plain": lambda width: [nn.Linear(width, 20), nn.ReLU(), nn.Dropout(), nn.Linear(20, ROWS)],
    "norm first": lambda width: [nn.Linear(width, 20, False), nn.BatchNorm1d(20), nn.ReLU(), nn.Linear(20, ROWS)],
    "norm last": lambda width: [nn.Linear(width, 20), nn.ReLU(), nn.BatchNorm1d(20), nn.Dropout(), nn.Linear(20, ROWS)],
    "no activation": lambda width: [nn.LayerNorm(width), nn.Dropout(), nn.Linear(width, 9), nn.Linear(9, ROWS, False)],
    "as wide as the labels": lambda width: [nn.Linear(width, ROWS), nn.ReLU(), nn.Linear(ROWS, ROWS)],
}


@pytest.mark.parametrize("head", HEADS)
def test_a_head_may_have_several_layers(tmp_path, model, head):
    model.fc = nn.Sequential(*HEADS[head](model.num_features))
    save_file(settled(model).state_dict(), tmp_path / "user.safetensors")
    network, notes = imported(tmp_path / "user.safetensors")
    assert_faithful(network, model)
    assert ("head_activation" in notes) == (head != "no activation")


class TwoHeads(nn.Module):
    def __init__(self, second_rows=4):
        super().__init__()
        self.encoder = timm.create_model(TINY, num_classes=0)
        self.neck = nn.Linear(self.encoder.num_features, 24)
        self.who = nn.Linear(24, ROWS)
        self.age_head = nn.Sequential(nn.Linear(24, 10), nn.GELU(), nn.Linear(10, second_rows))

    def forward(self, images):
        features = nn.functional.gelu(self.neck(self.encoder(images)))
        return {"identity": self.who(features), "age": self.age_head(features)}


def test_heads_may_share_layers_and_have_their_own_and_training_keeps_that_shape(file):
    torch.save((model := settled(TwoHeads())).state_dict(), file)
    network, _ = imported(file, optional={"age": 4}, activation="gelu")
    assert_faithful(network, model)
    optimiser, outputs = torch.optim.SGD(network.parameters(), lr=0.1), network(noise())
    (outputs.identity.square().mean() + outputs.logits["age"].square().mean()).backward()
    optimiser.step()
    model.load_state_dict(original_state(network))
    assert_faithful(network, model)


def test_of_two_layers_that_could_be_the_head_the_user_must_name_one(file):
    torch.save((model := settled(TwoHeads(ROWS))).state_dict(), file)
    with pytest.raises(InputError, match="head_layers"):
        imported(file)
    network, notes = imported(file, layers={"identity": "who"}, activation="gelu")
    torch.testing.assert_close(network(noise()).identity, model(normalised(noise()))["identity"])
    assert "left out: 4, in 'age_head'" in notes


@pytest.mark.parametrize(
    ("architecture", "cause"),
    [
        ("resnet10t", "is not a resnet10t"),
        ("torchvision/resnet1", "not one of torchvision's"),
        ("torchvision/squeezenet1_1", "does not end in one linear layer"),
    ],
)
def test_the_wrong_architecture_is_refused(file, model, architecture, cause):
    torch.save(model.state_dict(), file)
    with pytest.raises(InputError, match=cause):
        imported(file, architecture)


def test_a_deeper_network_is_not_taken_for_a_shallower_one(file):
    torch.save(timm.create_model(TINY, num_classes=ROWS, layers=(1, 2, 1, 1)).state_dict(), file)
    with pytest.raises(InputError, match=r"such as layer2\.1\."):
        imported(file)
