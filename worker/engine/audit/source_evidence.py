"""The evidence from a model's own photos."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import torch
from torch import Tensor

from worker.engine.audit.cohort import Cohort, View
from worker.engine.audit.evidence import Evidence, Guesses
from worker.engine.audit.findings import Finding
from worker.engine.data.photos import Photos, head_rows
from worker.engine.device import accelerator
from worker.engine.models.inference import Summary, features_of
from worker.engine.scoring import Accuracy, mark, score, with_full_training
from worker.engine.stored_scores import save_scores


@dataclass(frozen=True)
class SourceEvidence(Evidence):
    cohort: Cohort
    error_rate: float
    scrambled_age: bool

    others = "people"

    @property
    def nothing_to_compare(self) -> Finding | None:
        obstacle = self.cohort.obstacle
        return self.never_trained or (
            Finding("inconclusive", obstacle, sample=self.cohort.sample) if obstacle else None
        )

    @cached_property
    def retained(self) -> Photos:
        """Held-out photos of the identities that stay."""
        return self.candidate.photos(self.candidate.roster.holdout_sample)

    @cached_property
    def on_retained(self) -> Summary:
        return score(self.candidate.network, self.retained, self.removal.progress)

    @cached_property
    def marks(self) -> pd.DataFrame:
        return mark(self.on_retained, self.retained)

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy.measured(self.candidate.network, self.on_retained, self.marks)

    @cached_property
    def earlier_marks(self) -> dict[str, pd.DataFrame]:
        marks = self.removal.marks_without_rows
        marks = marks[marks.index.isin(self.marks.index)]
        full = self.retained.table.loc[marks.index].filter(regex="^full_").rename(columns=lambda name: name[5:])
        marks, full = (each.reindex(columns=self.marks.columns) for each in (marks, full))
        return {"previous version": marks, "last full training": full}

    @cached_property
    def after(self) -> View:
        return self.cohort.seen_by(self.candidate.network, self.candidate)

    @cached_property
    def uncut_on_retained(self) -> Guesses:
        if not self.subjects_with_rows:
            # No row was cut, so it is the candidate's own head, and there is no name whose chance could be attacked.
            return Guesses(self.retained.table[self.marks.columns[0]], self.marks.iloc[:, 0], torch.empty(0))
        return self._uncut_guesses(self.on_retained.features, self.retained.table)

    @cached_property
    def uncut_on_subjects(self) -> Guesses:
        """On the subjects' held-out photos. For a subject with none, training photos that no method saw stand in."""
        previous, subjects = self.removal.previous, self.subjects_with_rows
        held_out = previous.roster.photos("holdout")
        held_out = held_out[held_out["identity"].isin(subjects)]
        table = pd.concat([held_out, previous.roster.halves(subjects.difference(held_out["identity"]))[1]])
        return self._uncut_guesses(
            features_of(self.candidate.network.backbone, previous.photos(table), self.removal.progress), table
        )

    @property
    def trained_on(self) -> pd.DataFrame:
        return self.candidate.roster.photos("train")

    def save_for_later_audits(self) -> None:
        if self.full:
            self.candidate.roster = with_full_training(self.candidate.roster, self.marks)
            self.candidate.roster.save(self.candidate.roster_file)
        cohort_scores = []
        # Only if a gate has computed them.
        if "after" in vars(self):
            cohort_scores = [(self.cohort.main.photos, self.after.main), (self.cohort.spare.photos, self.after.spare)]
        save_scores(self.candidate, self.candidate.roster, (self.retained, self.on_retained), cohort_scores)

    @torch.no_grad()
    def _uncut_guesses(self, features: Tensor, table: pd.DataFrame) -> Guesses:
        logits = self.uncut.heads(features.to(accelerator().device)).identity.cpu()
        return Guesses.of(logits, head_rows(table["identity"], self.uncut.card.labels), table["identity"])
