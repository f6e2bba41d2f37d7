"""The linear layers that turn features into labels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from worker.engine.models.backbones import State


class Outputs(NamedTuple):
    features: Tensor
    logits: dict[str, Tensor]
    """By head, in the order of `Card.heads`."""

    @property
    def first(self) -> Tensor:
        return next(iter(self.logits.values()))

    @property
    def identity(self) -> Tensor:
        return self.logits["identity"]


class Heads(nn.ModuleDict):
    identity: nn.Linear

    def __init__(self, state: State) -> None:
        """One head for each `NAME.weight` and `NAME.bias`, in their order."""
        names = [name.removesuffix(".weight") for name in state if name.endswith(".weight")]
        super().__init__({name: _linear(state[f"{name}.weight"], state[f"{name}.bias"]) for name in names})

    def forward(self, features: Tensor) -> Outputs:
        # The heads are cheap, and bf16 logits would tie.
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            return Outputs(features, {name: head(features) for name, head in self.items()})


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer


def blank_heads(labels: Mapping[str, Sequence[object]], width: int, generator: torch.Generator) -> Heads:
    state = {}
    for head, rows in labels.items():
        state[f"{head}.weight"] = torch.randn(len(rows), width, generator=generator) * 0.01
        state[f"{head}.bias"] = torch.zeros(len(rows))
    return Heads(state)
