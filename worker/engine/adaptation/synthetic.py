"""Images that a network takes for a class, made from noise, and the loss that makes it forget them."""

from collections.abc import Collection
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from worker.engine.device import accelerator
from worker.engine.models.network import Network
from worker.engine.progress import Progress

Labeling = Literal["rescaled", "uniform", "random"]

IMAGES_PER_CLASS = 4
SYNTHESIS_STEPS, SYNTHESIS_RATE = 50, 0.1
CLASSES_AT_ONCE = 8


def _logits(network: Network, images: Tensor) -> Tensor:
    logits: Tensor = network.heads(network.backbone.of_normalised(images)).identity
    return logits


def synthesise(network: Network, rows: list[int], generator: torch.Generator, progress: Progress) -> list[Tensor]:
    """For each row, normalised images that the network gives that class."""
    fixed, side, made = network.clone().eval().requires_grad_(False), network.card.preprocessing.size, list[Tensor]()
    for some in torch.tensor(rows, dtype=torch.long).split(CLASSES_AT_ONCE) if rows else ():
        classes = accelerator().send(some.repeat_interleave(IMAGES_PER_CLASS))
        noise = torch.randn(len(classes), side, side, 3, generator=generator).permute(0, 3, 1, 2)
        images = accelerator().send(noise).requires_grad_()
        optimizer = torch.optim.Adam([images], SYNTHESIS_RATE)
        with accelerator().autocast():
            for step in range(SYNTHESIS_STEPS):
                progress(
                    "making synthetic images",
                    len(made) * SYNTHESIS_STEPS + step * len(some),
                    len(rows) * SYNTHESIS_STEPS,
                )
                (images.grad,) = torch.autograd.grad(functional.cross_entropy(_logits(fixed, images), classes), images)
                optimizer.step()
        made += images.detach().split(IMAGES_PER_CLASS)
    return made


class Forgetting:
    """SCADA-UL's unlearning term (Devalapally et al. 2026). The classes take turns."""

    def __init__(
        self,
        network: Network,
        erased: Collection[str],
        labeling: Labeling,
        renewal_rate: float,
        margin: float,
        generator: torch.Generator,
        progress: Progress,
    ) -> None:
        self._network, self._labeling, self._generator = network, labeling, generator
        self._margin = margin
        self._rows = [row for row, label in enumerate(network.card.labels) if label in erased]
        self._is_erased = accelerator().send(torch.tensor([label in erased for label in network.card.labels]))
        self._images = [each.clone() for each in synthesise(network, self._rows, generator, progress)]
        self._optimizers = [torch.optim.Adam([images], renewal_rate) for images in self._images]

    def mask(self) -> list[Tensor | None]:
        """Holds the classes' head rows still. Free, they would do the forgetting in the features' place."""
        head, free = self._network.heads.identity, ~self._is_erased
        return [
            free[:, None] if each is head.weight else free if each is head.bias else None
            for each in self._network.parameters()
        ]

    def loss(self, step: int) -> Tensor:
        turn = step % len(self._rows)
        images = self._images[turn].clone().requires_grad_()
        # In eval mode, since noise would ruin BatchNorm's statistics. One pass serves both gradients.
        logits = _logits(self._network.eval(), images)
        classes = torch.full((len(images),), self._rows[turn], device=images.device)
        toward = functional.cross_entropy(logits, classes)
        (self._images[turn].grad,) = torch.autograd.grad(toward, images, retain_graph=True)
        self._optimizers[turn].step()
        return functional.cross_entropy(logits, self._labels(logits.detach())) + self.shortfall(logits)

    def shortfall(self, logits: Tensor) -> Tensor:
        """Cross-entropy lets go once a class has just lost. Its real images, which are never seen, need room to spare.

        On synthetic images alone, a network could learn to tell noise from photos, so it is also taken on the target.
        """
        if not self._margin:
            return logits.new_zeros(())
        erased, others = (logits.masked_fill(side, -torch.inf).amax(1) for side in (~self._is_erased, self._is_erased))
        return (erased - others + self._margin).relu().mean() / self._margin

    def _labels(self, logits: Tensor) -> Tensor:
        if self._labeling == "uniform":
            logits = torch.zeros_like(logits)
        elif self._labeling == "random":
            # So sharp that each image gets one retained class, at random.
            logits = accelerator().send(torch.rand(logits.shape, generator=self._generator)) * 1e9
        return logits.masked_fill(self._is_erased, -torch.inf).softmax(1)
