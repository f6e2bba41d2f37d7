"""The schedule that all methods which adapt by gradient share."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR

from worker.engine.adaptation.sfda import AdaptationLoss
from worker.engine.adaptation.synthetic import Forgetting
from worker.engine.adaptation.target import Adaptation
from worker.engine.data.roster import Roster
from worker.engine.device import accelerator
from worker.engine.methods.base import Candidate, Method
from worker.engine.methods.student import batch, count, fraction, weight
from worker.engine.models.network import Network
from worker.engine.removal import Removal
from worker.engine.training.augmentation import apply_shifts, draw_shifts
from worker.engine.training.freezing import freeze, rate_groups
from worker.engine.training.loop import Loop, Step, at_rest

WEIGHT_DECAY = 1e-3


def share(default: float) -> Any:
    return field(default=default, metadata={"ge": 0, "le": 1})


@dataclass(frozen=True)
class Descent(Method):
    adapts = True
    published = False

    steps: int = count(80)
    batch_size: int = batch(32)
    rate: float = fraction(1.2e-2)
    backbone_share: float = fraction(0.6)
    frozen_share: float = share(0.6)
    anchor_weight: float = weight(1.0)
    batch_statistics: bool = False
    max_norm: float = field(default=5.0, metadata={"gt": 0, "le": 1e9})

    def run(self, removal: Removal) -> Candidate:
        """It keeps no source images, since it no longer is what they would train."""
        return Candidate(removal.adaptation.result_of(self), Roster.empty())

    def adapt(self, adaptation: Adaptation) -> Network:
        return self.descend(adaptation, adaptation.source())

    def as_settings_of[Kind: Descent](self, kind: type[Kind]) -> Kind:
        return kind(**{each.name: getattr(self, each.name) for each in fields(kind)})

    def descend(
        self,
        adaptation: Adaptation,
        network: Network,
        forgetting: Forgetting | None = None,
        alpha: float = 0,
        *,
        adapts: bool = True,
        holds_rows: bool = False,
    ) -> Network:
        """Trains the network in place, on the target, on forgetting with the weight `alpha`, or on both."""
        target, generator = adaptation.target, torch.Generator().manual_seed(adaptation.seed)
        groups, training = rate_groups(network, self.rate, self.backbone_share), adaptation.previous.origin.training
        optimizer = at_rest(torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=WEIGHT_DECAY, fused=True))
        rates = LambdaLR(optimizer, lambda done: (1 + 0.001 * done) ** -0.9)
        objective = _Objective(adaptation, network, self.anchor_weight) if adapts else None

        mask = forgetting.mask() if forgetting and holds_rows else None

        def loss(done: int, chosen: Tensor) -> Tensor:
            total = torch.zeros((), device=accelerator().device)
            if objective:
                image_size = network.card.preprocessing.size
                shifts = draw_shifts(len(chosen), image_size, training.shift, generator, mirror=training.mirror)
                # Synthetic images go by the running statistics. If the target's go by their batch's, forgetting can
                # shift all features unseen, faster than the running ones follow, and the model ends up collapsed.
                network.train(self.batch_statistics)
                network.backbone.trunk.train(self.batch_statistics and not training.public_statistics)
                features = network.backbone(apply_shifts(target.batch(chosen).inputs, accelerator().send(shifts)))
                total = objective(accelerator().send(chosen), features, done / self.steps)
                if forgetting:
                    total = total + alpha * forgetting.shortfall(network.heads(features).identity)
            return total + alpha * forgetting.loss(done) if forgetting else total

        def schedule() -> Iterator[Step]:
            for done, chosen in zip(range(self.steps), target.draws(self.batch_size, generator), strict=False):
                yield Step(partial(loss, done, chosen), optimizer, mask, self.max_norm)
                rates.step()

        freeze(network, self.frozen_share)
        Loop(network, adaptation.progress, adaptation.seed).run(
            schedule(), stage="adapting" if adapts else "unlearning", at_most=self.steps
        )
        return network.requires_grad_()


class _Objective:
    """SF(DA)², and an anchor to the starting guesses, which keeps forgetting from dragging the other classes along."""

    @torch.no_grad()
    def __init__(self, adaptation: Adaptation, network: Network, anchor_weight: float) -> None:
        features = adaptation.features_by(network.backbone, adaptation.target)
        self._head, self._anchor_weight = network.heads.identity, anchor_weight
        self._loss = AdaptationLoss(features, self._head(features).softmax(1))
        if anchor_weight:
            guesses, rows = adaptation.guesses_of(network)
            self._guesses, self._rows = accelerator().send(guesses), accelerator().send(torch.tensor(rows))

    def __call__(self, chosen: Tensor, features: Tensor, elapsed: float) -> Tensor:
        loss = self._loss(chosen, features, self._head, elapsed)
        if not self._anchor_weight:
            return loss
        # Among the classes that stay, so that it unlearns nothing by itself.
        logits = self._head(features)[:, self._rows]
        return loss + self._anchor_weight * functional.cross_entropy(logits, self._guesses[chosen], label_smoothing=0.1)
