"""Heads in closed form, from sums of features."""

import torch
from torch import Tensor

from worker.engine.algebra import divided
from worker.engine.data.entries import AGE_GROUPS, TARGET
from worker.engine.models.heads import Heads
from worker.engine.recipes.gram import Gram
from worker.engine.recipes.sums import Groups, Sums

SHRINKAGE = 0.5
# A discriminant's default falls with more photos per feature and per label. Chosen on Omniglot's writers.
FOR_A_FEATURE, FOR_A_LABEL = 0.25, 10
# The variance of rounding to whole numbers. It keeps the covariance invertible when everybody has one photo.
VARIANCE_FLOOR = 1 / 12
# As a share of the whole scatter: well above what float32 leaves of it once the groups' means are taken out.
ROUNDING_FLOOR = 1e-3
# A constant, so that it owes nothing to the user's data. It is near the best held-out log loss on LFW and Omniglot.
LOGIT_SCALE = 1.25
NEVER = -1e4


def solve(sums: Sums) -> Heads:
    scatter, state = scatter_of(sums.gram, next(iter(sums.groups.values()))), dict[str, Tensor]()
    for head, groups in sums.groups.items():
        if head != "age" or groups.counts[:AGE_GROUPS].count_nonzero() > 1:
            weight, bias = (discriminant_head if head.startswith(TARGET) else cosine_head)(scatter, groups)
            state |= {f"{head}.weight": weight[: len(groups.labels)], f"{head}.bias": bias[: len(groups.labels)]}
    return Heads(state)


def scatter_of(gram: Gram, groups: Groups) -> Gram:
    return gram.centred(groups.totals.sum(0), groups.counts.sum())


def cosine_head(scatter: Gram, groups: Groups) -> tuple[Tensor, Tensor]:
    """Projects on the direction of each group's mean, after whitening."""
    whitening = _Whitening(scatter, groups)
    directions, squares = whitening.whiten_offsets(SHRINKAGE, overwrite=True)
    weight = directions.mul_(LOGIT_SCALE / squares.clamp(min=1e-12).sqrt())
    return weight, torch.where(groups.counts > 0, -weight.double().mul_(whitening.centre).sum(1), NEVER).float()


def discriminant_head(scatter: Gram, groups: Groups) -> tuple[Tensor, Tensor]:
    discriminant = Discriminant(scatter, groups)
    return discriminant.solve_head(discriminant.default_shrinkage)


class Discriminant:
    """Linear discriminant analysis, which unlike the cosine heeds how common each label is."""

    def __init__(self, scatter: Gram, groups: Groups) -> None:
        self._groups, self._whitening = groups, _Whitening(scatter, groups)
        needed = max(FOR_A_FEATURE * scatter.width, FOR_A_LABEL * len(groups.labels))
        self.default_shrinkage = min(needed / max(float(groups.counts.sum()), 1), SHRINKAGE)

    def solve_head(self, shrinkage: float) -> tuple[Tensor, Tensor]:
        """Returns the weight and the bias, with one row for each label."""
        weight, squares = self._whitening.whiten_offsets(shrinkage)
        prior, label_count = self._groups.counts.clamp(min=1).log(), len(self._groups.labels)
        bias = prior - squares[:, 0] / 2 - (weight.double() * self._whitening.centre).sum(1)
        return weight[:label_count], bias[:label_count].float()


class _Whitening:
    """The within-group scatter, and the offset of each group's mean from the overall mean, `centre`."""

    def __init__(self, scatter: Gram, groups: Groups) -> None:
        present = groups.counts > 0
        photos = groups.counts.sum()
        self.centre = groups.totals.sum(0) / photos
        # In place, since each copy takes 400 MB for 100,000 people.
        means = groups.totals / groups.counts.clamp(min=1)[:, None]
        self._offsets = means.sub_(self.centre).mul_(present[:, None]).float()
        del means
        self._freedom = float((photos - present.sum()).clamp(min=1))
        self._within = scatter.less(self._offsets * groups.counts.sqrt().float()[:, None])
        self._floor = torch.clamp(ROUNDING_FLOOR * scatter.mean_diagonal(), min=VARIANCE_FLOOR * self._freedom)

    def whiten_offsets(self, shrinkage: float, *, overwrite: bool = False) -> tuple[Tensor, Tensor]:
        """Returns each offset times the inverse of the shrunk covariance, and its squared whitened length.

        `overwrite` saves a copy of the scatter, and invalidates this object.
        """
        within = self._within if overwrite else self._within.clone()
        # Shrunk, it is well conditioned in float32.
        within.diagonal().add_(shrinkage * within.diagonal().mean() + self._floor)
        directions = divided(self._offsets * self._freedom, within)
        return directions, (directions * self._offsets).sum(1, keepdim=True)
