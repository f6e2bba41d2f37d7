"""The one training loop: AMP, seeding, graphs, masks, clipping, progress, cancellation, checkpoints and divergence."""

import logging
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from worker.engine.data.photos import Batch
from worker.engine.data.preloading import has_preloaded_inputs, release_preloaded_inputs
from worker.engine.device import accelerator
from worker.engine.errors import DivergedError, PausedError
from worker.engine.progress import Progress
from worker.engine.training.graphs import Snapshot, StepGraphs, is_capturing
from worker.engine.training.resuming import Checkpoint

# Reading a loss waits for the GPU, so it is not done at every step.
STEPS_BETWEEN_CHECKS = 25

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchLoss:
    """A loss that a GPU can replay as a graph, because all its varying inputs are in its batch."""

    compute: Callable[[Batch], Tensor]
    """Steps share a graph if this compares equal, so it must be the same function or bound method in each."""
    load_batch: Callable[[], Batch]

    def __call__(self) -> Tensor:
        return self.compute(self.load_batch())


@dataclass(frozen=True)
class Step:
    loss: Callable[[], Tensor]
    optimizer: torch.optim.Optimizer
    mask: Sequence[Tensor | None] | None = None
    """One tensor for each of the network's parameters, false where the gradient is dropped. None drops nothing."""
    max_norm: float | None = None


def adam(network: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(network.parameters(), lr=learning_rate, fused=True)


def sgd(network: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    return at_rest(torch.optim.SGD(network.parameters(), lr=learning_rate, momentum=0.9, fused=True))


def at_rest(optimizer: torch.optim.SGD) -> torch.optim.SGD:
    """Fused SGD fills its momentum in its first step, and leaves it unwritten if a gradient scaler skips that step."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


class Loop:
    def __init__(self, network: nn.Module, progress: Progress, seed: int = 0) -> None:
        self._network = network
        self._progress = progress
        self._scaler = accelerator().scaler()
        self._seed = seed
        self._step_number = 0
        self._loss_sum = torch.zeros((), device=accelerator().device)

    def run(self, steps: Iterable[Step], *, stage: str, at_most: int, checkpoint: Checkpoint | None = None) -> None:
        """Takes the steps one by one, so that a generator can look at the network between them.

        With a checkpoint, the steps that an earlier run took are drawn again, and passed over.
        """
        restored_step_count = checkpoint.restore(self._scaler) if checkpoint else 0
        graphs = StepGraphs(self._get_mutable_tensors, self._seed_step) if accelerator().is_gpu else None
        self._loss_sum.zero_()
        for done, step in islice(enumerate(steps, 1), restored_step_count, None):
            self._step_number = done
            self._seed_step()
            if graphs and isinstance(step.loss, BatchLoss) and step.optimizer.defaults.get("fused"):
                take_step = partial(self._take_batch_step, step, step.loss.compute)
                key = (step.loss.compute, step.max_norm)
                graphs.run_step(take_step, step.loss.load_batch(), step.optimizer, key=key, mask=step.mask)
            else:
                self._backpropagate(step.loss)
                self._update(step)
            if done % STEPS_BETWEEN_CHECKS == 0:
                _require_finite([self._loss_sum])
            if checkpoint and checkpoint.is_due:
                checkpoint.save(done, self._scaler)
            try:
                self._progress(stage, done, at_most)
            except PausedError:
                if checkpoint:
                    checkpoint.save(done, self._scaler)
                raise
        if graphs:
            log.info("Training ended", extra={"step_count": self._step_number, "replay_count": graphs.replay_count})
        self._network.zero_grad()
        self._network.eval()
        _require_finite([self._loss_sum, *self._network.state_dict().values()])

    def _seed_step(self) -> None:
        """Seed from the step's number, so that neither a resume nor a job that ran in between changes its draws."""
        accelerator().seed_generators(random.Random(f"{self._seed}/{self._step_number}").getrandbits(63))

    def _get_mutable_tensors(self) -> list[Tensor]:
        scaler_tensors = [value for value in vars(self._scaler).values() if isinstance(value, Tensor)]
        return [*self._network.parameters(), *self._network.buffers(), *scaler_tensors, self._loss_sum]

    def _take_batch_step(self, step: Step, compute: Callable[[Batch], Tensor], batch: Batch) -> None:
        """Take one step. If it runs out of memory beside preloaded inputs, release those and take it again."""
        loss = partial(compute, batch)
        if not has_preloaded_inputs() or is_capturing():
            self._backpropagate(loss)
        elif not self._try_backpropagate(loss):
            log.warning("The device ran out of memory, so the photos are streamed from now on")
            release_preloaded_inputs()
            self._seed_step()
            self._backpropagate(loss)
        self._update(step)

    def _try_backpropagate(self, compute: Callable[[], Tensor]) -> bool:
        """Return False, with BatchNorm's statistics restored, if the device runs out of memory."""
        buffers = Snapshot(list(self._network.buffers()))
        try:
            self._backpropagate(compute)
        except torch.OutOfMemoryError:
            buffers.restore()
            return False
        return True

    def _backpropagate(self, compute: Callable[[], Tensor]) -> None:
        loss = self._loss(compute)
        self._scaler.scale(loss).backward()
        self._loss_sum += loss.detach()

    def gradient_sizes(self, losses: Iterable[Callable[[], Tensor]], power: int) -> list[Tensor]:
        """Each weight's absolute gradient to this power, summed over the losses, which may be computed again."""
        parameters, scale = list(self._network.parameters()), self._scaler.get_scale()
        sizes = [torch.zeros_like(parameter) for parameter in parameters]
        for done, loss in enumerate(losses):
            self._progress("weighing the weights", done, 0)
            # In fp16 it is the largest gradients that overflow, and those matter most.
            while not self._has_finite_gradients(loss, scale):
                if scale <= 1:
                    raise DivergedError("The model has diverged: its gradients overflow, or are not numbers.")
                scale /= 4
            for size, parameter in zip(sizes, parameters, strict=True):
                if parameter.grad is not None:
                    size += parameter.grad.div_(scale).abs_().pow_(power)
        return sizes

    def _has_finite_gradients(self, compute: Callable[[], Tensor], scale: float) -> bool:
        (self._loss(compute) * scale).backward()
        gradients = [parameter.grad for parameter in self._network.parameters() if parameter.grad is not None]
        return bool(nn.utils.get_total_norm(gradients).isfinite())

    def _update(self, step: Step) -> None:
        if step.mask is not None:
            for parameter, free in zip(self._network.parameters(), step.mask, strict=True):
                if parameter.grad is not None and free is not None:
                    parameter.grad.mul_(free)
        if step.max_norm is not None:
            self._scaler.unscale_(step.optimizer)
            nn.utils.clip_grad_norm_(self._network.parameters(), step.max_norm)
        with _in_memory_order(step.optimizer):
            self._scaler.step(step.optimizer)
        self._scaler.update()

    def _loss(self, compute: Callable[[], Tensor]) -> Tensor:
        self._network.zero_grad()
        # The fused attention kernels for GPUs sum their gradients in no fixed order.
        with accelerator().autocast(), sdpa_kernel(SDPBackend.MATH) if accelerator().is_gpu else nullcontext():
            return compute()


@contextmanager
def _in_memory_order(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """On a CPU, fused optimizers copy each gradient that is not contiguous, which takes longer than the update."""
    every = (weight for group in optimizer.param_groups for weight in group["params"])
    kernels = [each for each in every if each.is_cpu and each.ndim == 4 and each.grad is not None]
    kernels = [each for each in kernels if not each.is_contiguous()]

    def view(*order: int) -> None:
        for kernel in kernels:
            gradient, kernel.grad, state = kernel.grad, None, optimizer.state[kernel]
            kernel.data = kernel.data.permute(order)
            kernel.grad = gradient.permute(order)
            state |= {name: moment.permute(order) for name, moment in state.items() if moment.ndim}

    view(0, 2, 3, 1)
    try:
        yield
    finally:
        view(0, 3, 1, 2)


def _require_finite(tensors: Iterable[Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise DivergedError("Training diverged: its loss or weights stopped being numbers. Use a lower learning rate.")
