"""Selects the shrinkage and the temperature of each attribute head on held-out people.

The result is a function of the sums and of the calibration photos alone, so an erased model equals a new one.
"""

import math
from functools import cache
from typing import NamedTuple

import pandas as pd
import torch
from scipy.optimize import brentq
from torch import Tensor
from torch.nn import functional

from worker.engine.algebra import product
from worker.engine.data.entries import NO_ROW
from worker.engine.data.photos import Photos
from worker.engine.data.roster import Roster
from worker.engine.models.heads import Heads
from worker.engine.recipes.gram import Gram
from worker.engine.recipes.solving import Discriminant, scatter_of, solve
from worker.engine.recipes.sums import CHUNK, Groups, Sums

# The candidates are the default shrinkage times SHRINKAGE_FACTOR ** exponent.
SHRINKAGE_FACTOR = 4
MIN_EXPONENT, MAX_EXPONENT = -2, 4
# Each step from the default must lower the mean log loss by this value over the number of held-out people.
STEP_PENALTY = 0.1
MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-2, 1e6


class _Candidate(NamedTuple):
    loss: float
    weight: Tensor
    bias: Tensor


def select_calibration_photos(roster: Roster) -> pd.DataFrame:
    """Returns the held-out rows that tune the heads. Identity models have none."""
    return roster.holdout_sample if roster.targets else roster.table[:0]


def solve_calibrated_heads(sums: Sums, photos: Photos) -> Heads:
    """`photos` holds the rows of `select_calibration_photos` over a cache of features. All enter its record."""
    if not len(photos):
        return solve(sums)
    features = torch.cat([batch.inputs for batch in photos.in_order(CHUNK)]).float()
    scatter, state = scatter_of(sums.gram, next(iter(sums.groups.values()))), dict[str, Tensor]()
    for head, groups in sums.groups.items():
        is_labelled = photos.rows[head] != NO_ROW
        person_count = photos.table["identity"][is_labelled.numpy()].nunique()
        state[f"{head}.weight"], state[f"{head}.bias"] = _calibrate_head(
            scatter, groups, features[is_labelled], photos.rows[head][is_labelled], person_count
        )
    return Heads(state)


def _calibrate_head(
    scatter: Gram, groups: Groups, features: Tensor, label_rows: Tensor, person_count: int
) -> tuple[Tensor, Tensor]:
    """Descends from the default shrinkage to a minimum of the log loss. Each candidate costs one factorisation."""
    discriminant = Discriminant(scatter, groups)
    if not person_count or len(groups.labels) < 2:
        return discriminant.solve_head(discriminant.default_shrinkage)

    @cache
    def evaluate_exponent(exponent: int) -> _Candidate:
        weight, bias = discriminant.solve_head(discriminant.default_shrinkage * SHRINKAGE_FACTOR**exponent)
        logits = product(features, weight).add_(bias).cpu()
        temperature = fit_temperature(logits, label_rows, person_count)
        loss = float(functional.cross_entropy(logits.double() / temperature, label_rows))
        return _Candidate(loss + STEP_PENALTY * abs(exponent) / person_count, weight / temperature, bias / temperature)

    best = 0
    for step, limit in ((1, MAX_EXPONENT), (-1, MIN_EXPONENT)):
        while best != limit and evaluate_exponent(best + step).loss < evaluate_exponent(best).loss:
            best += step
    return evaluate_exponent(best).weight, evaluate_exponent(best).bias


def fit_temperature(logits: Tensor, label_rows: Tensor, person_count: int) -> float:
    """Returns the divisor of `logits` at which the mean top probability equals the estimated accuracy.

    One person's photos are correlated, so the estimate counts people, under Jeffreys' prior. It is below 1 even if
    every photo is classified correctly.
    """
    accuracy = float((logits.argmax(1) == label_rows).double().mean())
    expected_confidence = (accuracy * person_count + 0.5) / (person_count + 1)
    margins = logits - logits.amax(1, keepdim=True)

    def compute_excess(log_temperature: float) -> float:
        confidence = (margins / math.exp(log_temperature)).exp_().sum(1).reciprocal()
        return float(confidence.numpy().mean(dtype=float)) - expected_confidence

    low, high = math.log(MIN_TEMPERATURE), math.log(MAX_TEMPERATURE)
    if compute_excess(low) <= 0:
        return MIN_TEMPERATURE
    if compute_excess(high) >= 0:
        return MAX_TEMPERATURE
    return float(f"{math.exp(brentq(compute_excess, low, high, xtol=1e-4)):.3g}")
