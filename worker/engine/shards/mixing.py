"""Joins the heads on the frozen features with those on the experts' features.

The two are whitened apart, since experts overfit a small set. Held-out photos then say how far to trust each.
"""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from worker.engine.data.entries import NO_ROW
from worker.engine.data.photos import Photos
from worker.engine.data.roster import Roster, capped
from worker.engine.models.heads import Heads

MAX_PHOTOS = 1000
# Where there are few photos to go by, the shares stay near this.
EVEN, PULL_TO_EVEN = 0.5, 4
BOUNDS = (0.01, 2)
DIGITS = 3


def photos_for_shares(roster: Roster) -> pd.DataFrame:
    return capped(roster.holdout_sample, MAX_PHOTOS)


@torch.no_grad()
def mixed(frozen: Heads, experts: Heads, photos: Photos) -> Heads:
    """Heads on both kinds of features side by side."""
    widths = [next(iter(heads.values())).in_features for heads in (frozen, experts)]
    (batch,) = list(photos.in_order(MAX_PHOTOS)) or [photos.batch(torch.arange(0))]
    scores = [heads(part).logits for heads, part in zip((frozen, experts), batch.inputs.split(widths, 1), strict=True)]
    ours, theirs, state = frozen.state_dict(), experts.state_dict(), {}
    for head in frozen:
        rows, weight, bias = batch.rows[head], f"{head}.weight", f"{head}.bias"
        known = rows != NO_ROW
        one, other = _shares(torch.stack([each[head][known] for each in scores]).cpu(), rows[known].cpu())
        state[weight] = torch.cat([one * ours[weight], other * theirs[weight]], 1)
        state[bias] = one * ours[bias] + other * theirs[bias]
    return Heads(state)


def _shares(scores: Tensor, rows: Tensor) -> list[float]:
    """Those with the least log loss, for scores that are shaped (2, photos, labels)."""
    ahead = scores - scores[:, torch.arange(len(rows)), rows, None]

    def loss(shares: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = torch.tensordot(torch.from_numpy(shares).float(), ahead, 1)
        slopes = (ahead * logits.softmax(1)).sum(2).double().sum(1).numpy()
        total = float(logits.logsumexp(1).double().sum()) + PULL_TO_EVEN * np.square(shares - EVEN).sum() / 2
        return total, slopes + PULL_TO_EVEN * (shares - EVEN)

    best = minimize(loss, np.full(2, EVEN), jac=True, method="L-BFGS-B", bounds=[BOUNDS] * 2, tol=1e-4)
    return [round(float(share), DIGITS) for share in best.x]
