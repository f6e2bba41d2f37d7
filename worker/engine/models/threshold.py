"""Sets how sure an identity model must be before it names somebody."""

from dataclasses import replace

import pandas as pd
import torch
from scipy.stats import binom
from torch import Tensor

from worker.engine.data.cache import PhotoCache
from worker.engine.data.photos import Photos
from worker.engine.data.roster import Roster, capped
from worker.engine.models.inference import features_of, measure_in_blocks, outputs_in_parts
from worker.engine.models.log_odds import ABSENT, sureness
from worker.engine.models.network import Network
from worker.engine.progress import Progress

MIN_STRANGERS = 8
MAX_PHOTOS = 1500
# The photos are only a sample. This is the chance that they make the threshold too low for their own kind.
RISK = 0.1
# Of two people, neither can stand in for a stranger. The threshold then turns away this share of their own photos.
TURNED_AWAY = 0.1
# So that the photo which sets the threshold stays under it, in whatever batch it is scored.
ROUNDING = 1e-3


def photos_for_threshold(network: Network, roster: Roster) -> pd.DataFrame:
    """Those of strangers; or else held-out ones; or else, for want of better, training photos."""
    if network.card.false_accept_rate in (None, 1):
        return roster.table[:0]
    if (strangers := roster.unseen_strangers())["identity"].nunique() >= MIN_STRANGERS:
        return capped(strangers, MAX_PHOTOS)
    held_out = roster.holdout_sample
    return capped(held_out if len(held_out) else roster.photos("train"), MAX_PHOTOS)


def with_threshold(network: Network, roster: Roster, cache: PhotoCache, progress: Progress) -> tuple[Network, int]:
    """The same network with a threshold from these photos alone, and the record of those that set it."""
    card = replace(network.card, threshold=None, strangers_named=None)
    photos = Photos(photos_for_threshold(network, roster), cache, card.heads)
    if len(photos) and card.false_accept_rate:
        parts, own = outputs_in_parts(network.heads, features_of(network.backbone, photos, progress)), photos.first
        if len(card.labels) == 2 and (own >= 0).any():
            scores = torch.cat([sureness(outputs.identity) for _, outputs in parts])
            card = replace(card, threshold=float(scores.quantile(TURNED_AWAY)))
        else:
            # Without their own row, a known person is a stranger to the model.
            scores = torch.cat([measure_in_blocks(sureness, _mask_rows(each.identity, own[at])) for at, each in parts])
            allowed = max(int(binom.ppf(RISK, len(scores), card.false_accept_rate)) - 1, 0)
            threshold = float(scores.kthvalue(len(scores) - allowed).values) + ROUNDING
            card = replace(card, threshold=threshold, strangers_named=float((scores > threshold).double().mean()))
    return Network(card, network.backbone, network.heads), photos.record()


def _mask_rows(logits: Tensor, head_rows: Tensor) -> Tensor:
    """Sets each photo's logit for its entry of `head_rows` to `ABSENT`, in place. A negative entry masks nothing."""
    logits[head_rows >= 0, head_rows[head_rows >= 0]] = ABSENT
    return logits
