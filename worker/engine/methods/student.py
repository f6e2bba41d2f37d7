"""What gradient methods share: a copy of the current version, its teacher, batches, and the usual losses."""

from collections.abc import Callable, Iterable
from dataclasses import field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from worker.engine.data.photos import Batch
from worker.engine.errors import InputError
from worker.engine.methods.base import Candidate
from worker.engine.models.heads import Outputs
from worker.engine.removal import Removal
from worker.engine.training.loop import BatchLoss, Loop, Step
from worker.engine.training.supervised import head_loss, joint, joint_loss

Loss = Callable[[], Tensor]


def count(default: int, *, least: int = 1, most: int = 100_000) -> Any:
    return field(default=default, metadata={"ge": least, "le": most})


def batch(default: int) -> Any:
    return count(default, least=2, most=1024)


def fraction(default: float) -> Any:
    """A learning rate or a share: above 0, at most 1."""
    return field(default=default, metadata={"gt": 0, "le": 1})


def weight(default: float) -> Any:
    return field(default=default, metadata={"ge": 0, "le": 1000})


class Student:
    """Each loss method draws its photos when called, and returns the loss for the loop to compute."""

    def __init__(self, removal: Removal, batch_size: int) -> None:
        self.removal, self.teacher = removal, removal.previous.network
        self.network = self.teacher.clone()
        self.loop = Loop(self.network, removal.progress, removal.seed)
        self.generator = torch.Generator().manual_seed(removal.seed)
        self.forget_epoch = removal.to_forget.batches_per_epoch(batch_size)
        self.retain_epoch = removal.retained.batches_per_epoch(batch_size)
        self._forget = removal.to_forget.draws(batch_size, self.generator)
        self._retain = removal.retained.draws(batch_size, self.generator)

    def trained(self, steps: Iterable[Step], *, at_most: int) -> Candidate:
        self.loop.run(steps, stage="unlearning", at_most=at_most)
        return Candidate(self.network, self.removal.remaining)

    def ascent(self) -> Loss:
        return BatchLoss(self._compute_ascent_loss, self._draw_forget_batch())

    def mislabelled(self) -> Loss:
        """The subjects' photos under random wrong labels for the first head."""
        indices = self._draw_forget_indices()
        label_count = len(next(iter(self.network.card.heads.values())))
        offsets = torch.randint(1, label_count, indices.shape, generator=self.generator)
        wrong_rows = (self.removal.to_forget.first[indices] + offsets) % label_count
        load_batch = partial(self.removal.to_forget.batch, indices, wrong_rows=wrong_rows)
        return BatchLoss(self._compute_mislabelled_loss, load_batch)

    def disagreement(self, temperature: float) -> Loss:
        """How far all heads are from the teacher's on the subjects, negated."""
        return BatchLoss(self._compute_disagreement_loss, self._draw_forget_batch(temperature=temperature))

    def retention(self, kl_weight: float = 0, *, temperature: float = 1, task_weight: float = 1) -> Loss:
        load_batch = self._draw_retain_batch(kl_weight=kl_weight, temperature=temperature, task_weight=task_weight)
        return BatchLoss(self._compute_distillation_loss if kl_weight else self._compute_retain_loss, load_batch)

    def sensitivity(self, *, to_subjects: bool, batches: int, power: int = 1) -> list[Tensor]:
        """Each weight's mean absolute (or squared) gradient of the first head's loss."""
        draw_batch = self._draw_forget_batch if to_subjects else self._draw_retain_batch
        losses = (BatchLoss(self._first_loss, draw_batch()) for _ in range(batches))
        return [size / batches for size in self.loop.gradient_sizes(losses, power)]

    def selective_mask(self, share: float, batches: int) -> list[Tensor]:
        """Frees the weights whose gradient on the subjects is largest against that on retained photos."""
        subjects, retained = (self.sensitivity(to_subjects=side, batches=batches) for side in (True, False))
        return top([ours / (theirs + 1e-8) for ours, theirs in zip(subjects, retained, strict=True)], share)

    def _draw_forget_indices(self) -> Tensor:
        if len(self.removal.to_forget) < 2:
            raise InputError("This method needs at least four training photos of the subjects. Use auto.")
        return next(self._forget)

    def _draw_forget_batch(self, **parameters: float) -> Callable[[], Batch]:
        return partial(self.removal.to_forget.batch, self._draw_forget_indices(), **_convert_to_tensors(parameters))

    def _draw_retain_batch(self, **parameters: float) -> Callable[[], Batch]:
        return partial(self.removal.retained.batch, next(self._retain), **_convert_to_tensors(parameters))

    def _compute_ascent_loss(self, batch: Batch) -> Tensor:
        return -joint_loss(self._unrecorded(batch), batch)

    def _compute_mislabelled_loss(self, batch: Batch) -> Tensor:
        rows = batch.rows | {next(iter(batch.rows)): batch.parameters["wrong_rows"]}
        return joint_loss(self._unrecorded(batch), replace(batch, rows=rows))

    def _compute_disagreement_loss(self, batch: Batch) -> Tensor:
        logits = self._unrecorded(batch).logits
        teacher_logits = self._taught(batch).logits
        temperature = batch.parameters["temperature"]
        return -joint({head: _divergence(logits[head], teacher_logits[head], temperature) for head in logits})

    def _compute_retain_loss(self, batch: Batch) -> Tensor:
        return batch.parameters["task_weight"] * joint_loss(self.network.train()(batch.inputs), batch)

    def _compute_distillation_loss(self, batch: Batch) -> Tensor:
        outputs = self.network.train()(batch.inputs)
        distance = _divergence(outputs.first, self._taught(batch).first, batch.parameters["temperature"])
        return batch.parameters["task_weight"] * joint_loss(outputs, batch) + batch.parameters["kl_weight"] * distance

    def _unrecorded(self, photos: Batch) -> Outputs:
        """Normalises by the batch, as the published methods do, but keeps it out of BatchNorm's running statistics."""
        momenta = {layer: layer.momentum for layer in self.network.modules() if isinstance(layer, nn.BatchNorm2d)}
        for layer in momenta:
            layer.momentum = 0
        outputs: Outputs = self.network.train()(photos.inputs)
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        return outputs

    def _first_loss(self, photos: Batch) -> Tensor:
        return head_loss(self.network.eval()(photos.inputs).first, photos.first)

    @torch.no_grad()
    def _taught(self, photos: Batch) -> Outputs:
        outputs: Outputs = self.teacher(photos.inputs)
        return outputs


def _convert_to_tensors(parameters: dict[str, float]) -> dict[str, Tensor]:
    return {name: torch.tensor(float(value)) for name, value in parameters.items()}


def _divergence(own: Tensor, taught: Tensor, temperature: Tensor) -> Tensor:
    own, taught = ((logits / temperature).log_softmax(1) for logits in (own, taught))
    return functional.kl_div(own, taught, reduction="batchmean", log_target=True) * temperature**2


def top(scores: list[Tensor], share: float) -> list[Tensor]:
    flat = torch.cat([score.flatten() for score in scores])
    threshold = flat.kthvalue(max(1, round(len(flat) * (1 - share)))).values
    return [score >= threshold for score in scores]
