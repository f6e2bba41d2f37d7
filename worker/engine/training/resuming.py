"""Lets a long training go on from where an earlier run of it stopped."""

import hashlib
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from expunge.files import replace_durably
from worker.engine.device import accelerator
from worker.engine.models.backbones import under
from worker.engine.models.weights import save_state


@dataclass(frozen=True)
class _Place:
    folder: Path
    interval: float


_place: ContextVar[_Place | None] = ContextVar("checkpoints", default=None)


@contextmanager
def checkpoints_in(folder: Path, *, every_seconds: float) -> Iterator[None]:
    """Outside this block, training saves nothing. The folder's parent must exist."""
    with _place.set(_Place(folder, every_seconds)):
        yield


@contextmanager
def checkpoints_moved_to(folder: Path) -> Iterator[None]:
    """For a training that another job may go on with."""
    place = _place.get()
    with _place.set(place and _Place(folder, place.interval)):
        yield


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Beside the checkpoints, so that what a killed job leaves there is purged with the rest of its files."""
    place = _place.get()
    with tempfile.TemporaryDirectory(dir=place.folder.parent if place else None) as folder:
        yield Path(folder)


class Checkpoint:
    """`key` must name all that decides the training's result, so that no other training resumes from it."""

    def __init__(self, key: str, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._place, self._network, self._optimizer = _place.get(), network, optimizer
        # Other hardware rounds differently, and a version records only the hardware that finished its training.
        self._key = hashlib.sha256(json.dumps([key, accelerator().describe()]).encode()).hexdigest()
        self._saved_at = time.monotonic()

    def restore(self, scaler: torch.amp.GradScaler) -> int:
        """Returns how many steps had been taken."""
        if not self._place or not (file := self._place.folder / self._key).exists():
            return 0
        state, moments = load_file(file), self._optimizer.state_dict()
        self._network.load_state_dict(under("network.", state))
        parameters = [parameter for group in self._optimizer.param_groups for parameter in group["params"]]
        for name, tensor in under("optimizer.", state).items():
            at, _, kind = name.partition(".")
            parameter = parameters[int(at)]
            # A fused optimizer takes it that moments are laid out in memory like their weights.
            laid_out = torch.empty_like(parameter).copy_(tensor) if kind != "step" else tensor.clone()
            moments["state"].setdefault(int(at), {})[kind] = laid_out
        self._optimizer.load_state_dict(moments)
        if scaler.is_enabled():
            scaler.load_state_dict({name: tensor.item() for name, tensor in under("scaler.", state).items()})
        return int(state["done"])

    @property
    def is_due(self) -> bool:
        return self._place is not None and time.monotonic() - self._saved_at >= self._place.interval

    def save(self, done: int, scaler: torch.amp.GradScaler) -> None:
        if self._place:
            state = self._network.state_dict(prefix="network.") | {"done": torch.tensor(done)}
            state |= {f"scaler.{name}": torch.tensor(value) for name, value in scaler.state_dict().items()}
            for at, moments in self._optimizer.state_dict()["state"].items():
                state |= {f"optimizer.{at}.{kind}": tensor for kind, tensor in moments.items()}
            self._place.folder.mkdir(exist_ok=True)
            replace_durably(self._place.folder / self._key, lambda draft: save_state(state, draft))
            self._saved_at = time.monotonic()
