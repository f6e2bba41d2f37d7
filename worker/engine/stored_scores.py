"""A version's scores on its own photos. The next audit reads them instead of running that version again."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from worker.engine.data.entries import NO_ROW
from worker.engine.data.photos import Photos
from worker.engine.data.roster import Roster
from worker.engine.models.inference import Summary
from worker.engine.versions.version import Version

# No head has this name: those of attribute models have a prefix.
CONFIDENCE = "confidence"


@dataclass(frozen=True)
class StoredScores:
    table: pd.DataFrame
    """Indexed by digest. Each head has a column of best rows, and `CONFIDENCE` has the top log odds, or NaN."""

    @classmethod
    def load(cls, version: Version) -> Self:
        """Empty if the version has no scores file, or is a view that lacks some of the scored head rows."""
        if version.scores_file.exists():
            table = pd.read_parquet(version.scores_file)
            if table.attrs["row_counts"] == _count_head_rows(version):
                return cls(table)
        return cls(pd.DataFrame(columns=[*version.network.card.heads, CONFIDENCE], dtype=float))

    def get_best_rows(self, photos: Photos, head: str) -> Tensor:
        """`NO_ROW` for a photo that was not scored."""
        return torch.tensor(self.table[head].reindex(photos.table["digest"]).fillna(NO_ROW).to_numpy("int64"))

    def get_confidence(self, photos: Photos) -> Tensor:
        """NaN for a photo without a stored confidence."""
        return torch.tensor(self.table[CONFIDENCE].reindex(photos.table["digest"]).to_numpy("float32"))


def save_scores(
    version: Version, roster: Roster, held_out: tuple[Photos, Summary], cohort: Iterable[tuple[Photos, Summary]] = ()
) -> None:
    """Writes the scores of the photos in `roster` only, so none of an erased subject is stored.

    The confidence in each `cohort` summary must be `top_log_odds`.
    """
    tables = [_tabulate_best_rows(*pair).assign(**{CONFIDENCE: pair[1].confidence.numpy()}) for pair in cohort]
    table = pd.concat([*tables, _tabulate_best_rows(*held_out).assign(**{CONFIDENCE: float("nan")})])
    table = table[~table.index.duplicated()]
    table = table.loc[table.index.intersection(pd.Index(roster.table["digest"]))].sort_index()
    table.attrs["row_counts"] = _count_head_rows(version)
    # Uncompressed, like the roster, so that a search of the store for a digest is conclusive.
    table.to_parquet(version.scores_file, compression=None)


def _tabulate_best_rows(photos: Photos, summary: Summary) -> pd.DataFrame:
    return pd.DataFrame({head: rows.numpy() for head, rows in summary.best.items()}, pd.Index(photos.table["digest"]))


def _count_head_rows(version: Version) -> dict[str, int]:
    return {head: len(labels) for head, labels in version.network.card.heads.items()}
