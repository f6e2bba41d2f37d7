"""Accuracy, photo by photo."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from torch import Tensor

from worker.engine.data.entries import NO_AGE, TARGET
from worker.engine.data.photos import Photos
from worker.engine.data.roster import Roster
from worker.engine.models.inference import Summary, features_of, summary_of
from worker.engine.models.log_odds import sureness
from worker.engine.models.network import Network
from worker.engine.progress import Progress, unwatched


@dataclass(frozen=True)
class Accuracy:
    identity: float | None
    age: float | None
    photos: int
    targets: tuple[tuple[str, float | None], ...] = ()
    known_named: float | None = None
    """Of the held-out photos, the share that is named rightly, and surely enough."""
    strangers_named: float | None = None

    @classmethod
    def of(cls, marks: pd.DataFrame) -> Accuracy:
        means = {str(head): float(column.mean()) if column.count() else None for head, column in marks.items()}
        targets = tuple((head.removeprefix(TARGET), means.pop(head)) for head in list(means) if head.startswith(TARGET))
        return cls(next(iter(means.values()), None), means.get("age"), len(marks), targets)

    @classmethod
    def measured(cls, network: Network, scored: Summary, marks: pd.DataFrame) -> Accuracy:
        accuracy = replace(cls.of(marks), strangers_named=network.card.strangers_named)
        if network.card.threshold is None or marks.empty:
            return accuracy
        known = scored.confidence > network.card.threshold
        return replace(accuracy, known_named=float((marks["identity"] * known.numpy()).mean()))

    @property
    def first(self) -> float | None:
        return self.targets[0][1] if self.targets else self.identity


def score(network: Network, photos: Photos, progress: Progress = unwatched) -> Summary:
    """With the confidence that its threshold applies to, if it has one."""
    measure = None if network.card.threshold is None else sureness
    return summary_of(network.heads, features_of(network.backbone, photos, progress), measure)


def mark(scored: Summary, photos: Photos) -> pd.DataFrame:
    return mark_best_rows(scored.best, photos)


def mark_best_rows(best_rows: dict[str, Tensor], photos: Photos) -> pd.DataFrame:
    """For each photo and head: 1 if right, 0 if wrong, NaN if there is nothing to get right."""
    marks = {
        head: np.where(photos.table[head].isin(["", NO_AGE]), np.nan, best == photos.rows[head])
        for head, best in best_rows.items()
    }
    return pd.DataFrame(marks, index=photos.table.index)


def with_full_training(roster: Roster, marks: pd.DataFrame) -> Roster:
    """Notes a full training's marks, so that small losses cannot add up unseen over many erasures."""
    return Roster(roster.table.filter(regex="^(?!full_)").join(marks.add_prefix("full_")))
