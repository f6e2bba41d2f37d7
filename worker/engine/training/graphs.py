"""Replays training steps as CUDA graphs, each of which is first checked against an eager step."""

import logging
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from worker.engine.data.photos import Batch

# The first step allocates the optimizer's state, and the second runs as all later ones do.
WARMUP_STEPS = 2

log = logging.getLogger(__name__)

# The eager steps use the optimizer exactly as the graph does, so that the two can be compared.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")


def capture_graph(function: Callable[[], None], sibling: torch.cuda.CUDAGraph | None) -> torch.cuda.CUDAGraph:
    """Record the kernels of `function` without running them. The graph shares the memory pool of `sibling`."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=sibling.pool() if sibling else None):
        # A synchronisation would invalidate the stream. In this mode torch raises first, and the capture ends cleanly.
        torch.cuda.set_sync_debug_mode("error")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return graph


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


class Snapshot:
    """A copy of the values of some tensors."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._pairs = [(tensor.detach(), tensor.detach().clone()) for tensor in tensors]

    def restore(self) -> None:
        for tensor, saved in self._pairs:
            tensor.copy_(saved)

    def is_unchanged(self) -> bool:
        return all(torch.equal(tensor, saved) for tensor, saved in self._pairs)


@dataclass
class _CapturedStep:
    mask: object
    eager_step_count: int = 0
    graph: torch.cuda.CUDAGraph | None = None
    static_batch: Batch | None = None
    is_verified: bool = False

    def replay(self, batch: Batch) -> None:
        if self.graph is None or self.static_batch is None:
            raise RuntimeError("replay was called before the step was captured.")
        for static_tensor, tensor in zip(self.static_batch.get_tensors(), batch.get_tensors(), strict=True):
            static_tensor.copy_(tensor)
        self.graph.replay()


class StepGraphs:
    """The graphs of one training run: one for each combination of loss, optimizer, mask and batch shape.

    A step is captured on one batch and verified on the next, so a value that the capture wrongly froze causes a
    mismatch. After a failed capture or a mismatch, all remaining steps run eagerly.
    """

    def __init__(self, get_state: Callable[[], list[Tensor]], reseed: Callable[[], None]) -> None:
        """`get_state` returns the network's mutable tensors. `reseed` resets the generators to the step's seed."""
        self._get_state = get_state
        self._reseed = reseed
        self._steps: dict[Hashable, _CapturedStep] = {}
        self._learning_rates: dict[torch.optim.Optimizer, list[Tensor]] = {}
        self._is_enabled = True
        self.replay_count = 0

    def run_step(
        self,
        take_step: Callable[[Batch], None],
        batch: Batch,
        optimizer: torch.optim.Optimizer,
        *,
        key: Hashable,
        mask: object,
    ) -> None:
        """Apply `take_step(batch)` once. Calls with equal `key` and the same `mask` object must run the same code."""
        key = (key, optimizer, *(tensor.shape for tensor in batch.get_tensors()))
        if key not in self._steps or self._steps[key].mask is not mask:
            self._steps[key] = _CapturedStep(mask)
        step = self._steps[key]
        with self._use_device_learning_rates(optimizer, batch.inputs.device):
            if step.is_verified:
                step.replay(batch)
                self.replay_count += 1
            elif step.graph is not None:
                self._verify_step(step, take_step, batch, optimizer)
            else:
                take_step(batch)
                step.eager_step_count += 1
                if self._is_enabled and step.eager_step_count == WARMUP_STEPS:
                    self._capture_step(step, take_step, batch)

    def _capture_step(self, step: _CapturedStep, take_step: Callable[[Batch], None], batch: Batch) -> None:
        sibling = next((other.graph for other in self._steps.values() if other.graph is not None), None)
        host_random_state = torch.get_rng_state()
        try:
            step.static_batch = batch.clone()
            step.graph = capture_graph(partial(take_step, step.static_batch), sibling)
        except RuntimeError as error:
            self._disable_graphs(str(error).partition("\n")[0])
            return
        if not torch.equal(host_random_state, torch.get_rng_state()):
            self._disable_graphs("the step draws random numbers on the host, which a graph would repeat")

    def _verify_step(
        self, step: _CapturedStep, take_step: Callable[[Batch], None], batch: Batch, optimizer: torch.optim.Optimizer
    ) -> None:
        """Take the step both ways from the same state, and keep the eager result."""
        moments = [value for state in optimizer.state.values() for value in state.values() if value is not None]
        tensors = [*self._get_state(), *moments]
        initial = Snapshot(tensors)
        step.replay(batch)
        replayed = Snapshot(tensors)
        initial.restore()
        self._reseed()
        take_step(batch)
        step.is_verified = replayed.is_unchanged()
        if not step.is_verified:
            self._disable_graphs("a replayed step gave other weights than the eager step")

    def _disable_graphs(self, reason: str) -> None:
        log.warning("Training continues without CUDA graphs: %s", reason)
        self._is_enabled = False
        self._steps.clear()

    @contextmanager
    def _use_device_learning_rates(self, optimizer: torch.optim.Optimizer, device: torch.device) -> Iterator[None]:
        """Swap each group's float `lr` for a device tensor, which a graph reads anew. Schedulers see only floats."""
        groups = optimizer.param_groups
        if optimizer not in self._learning_rates:
            self._learning_rates[optimizer] = [torch.zeros((), device=device) for _ in groups]
        originals = [dict(group) for group in groups]
        for group, learning_rate in zip(groups, self._learning_rates[optimizer], strict=True):
            group["lr"] = learning_rate.fill_(group["lr"])
            if "capturable" in group:
                group["capturable"] = True
        try:
            yield
        finally:
            for group, original in zip(groups, originals, strict=True):
                group.update(original)
