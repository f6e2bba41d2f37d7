"""What requests come to for one model: the photos that go, and the labels that go with them."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import torch

from worker.engine.adaptation.domain import Domain
from worker.engine.adaptation.target import Adaptation
from worker.engine.data.entries import NO_ROW
from worker.engine.data.near_duplicates import list_remaining_duplicates
from worker.engine.data.photos import Photos
from worker.engine.data.roster import Roster
from worker.engine.errors import InputError
from worker.engine.models.inference import features_of, summary_of
from worker.engine.models.network import Network
from worker.engine.progress import Progress
from worker.engine.recipes.base import Fitting
from worker.engine.scoring import mark_best_rows
from worker.engine.stored_scores import StoredScores
from worker.engine.training.supervised import Training
from worker.engine.versions.version import Version


@dataclass(frozen=True)
class Removal:
    previous: Version
    subjects: frozenset[str]
    seed: int
    progress: Progress
    photos: frozenset[str] = frozenset()
    """The digests of photos that go too, under whatever identity they are filed."""
    retrain: bool = False
    """Whether the previous weights must not be kept, even if they never saw what goes now."""
    domain: Domain | None = None
    """Images to adapt to. With them, no method or gate needs the model's own photos."""

    @cached_property
    def adaptation(self) -> Adaptation:
        if self.domain is None:
            raise InputError("This method needs target_data, the images to adapt to. Use auto.")
        return Adaptation(self.previous, self.subjects, self.domain, self.seed, self.progress)

    @property
    def erased(self) -> frozenset[str]:
        """The labels that no new version may have."""
        return self.adaptation.erased if self.domain else self.subjects

    @cached_property
    def remaining(self) -> Roster:
        """The photos that stay, each in the role that it has now."""
        return self.previous.roster.without(self.subjects, self.photos)

    @cached_property
    def afresh(self) -> Roster:
        """The photos that stay, each in the role that a new model would give it."""
        return self.remaining.split()

    def fitting(self, training: Training) -> Fitting:
        """For a new model of the photos that stay."""
        previous = self.previous
        card = previous.network.card.trained_on(self.afresh)
        return Fitting(card, previous.start, self.afresh, previous.cache, training, self.progress)

    @cached_property
    def retained(self) -> Photos:
        return self.previous.photos(self.remaining.photos("train"))

    @cached_property
    def subjects_photos(self) -> pd.DataFrame:
        table = self.previous.roster.table
        return table[table["identity"].isin(self.subjects)]

    @property
    def near_copies(self) -> pd.DataFrame:
        """Photos that stay, but look like a subject's saved again. `copy_of` is that subject."""
        table = self.previous.roster.table
        is_subject = table["identity"].isin(self.subjects).to_numpy()
        return list_remaining_duplicates(table, is_subject, table.index.isin(self.remaining.table.index))

    @cached_property
    def lost_labels(self) -> dict[str, set[str]]:
        """By target: the labels that only the photos that go had. Keeping one would tell of them."""
        before = self.previous.roster
        return {each: set(before.labels_for(each)) - set(self.remaining.labels_for(each)) for each in before.targets}

    @cached_property
    def without_rows(self) -> Network:
        return self.previous.network.without(self.subjects, self.lost_labels)

    @cached_property
    def previous_scores(self) -> StoredScores:
        return StoredScores.load(self.previous)

    @cached_property
    def marks_without_rows(self) -> pd.DataFrame:
        """The previous version's marks on the remaining held-out photos, without the erased head rows.

        With the subjects still its rivals, it would flatter the candidate. A stored best row that is not erased is
        still the best, so only the other photos are scored.
        """
        network, best_rows = self.without_rows, {}
        photos = Photos(self.remaining.holdout_sample, self.previous.cache, network.card.heads)
        for head, labels in network.card.heads.items():
            new_rows = pd.Index(labels).get_indexer(pd.Index(self.previous.network.card.heads[head]))
            stored_rows = self.previous_scores.get_best_rows(photos, head)
            best_rows[head] = torch.tensor(new_rows)[stored_rows].where(stored_rows != NO_ROW, NO_ROW)
        is_missing = (torch.stack([*best_rows.values()]) == NO_ROW).any(0)
        features = features_of(network.backbone, photos.part(is_missing.numpy()), self.progress)
        for head, rows in summary_of(network.heads, features).best.items():
            best_rows[head][is_missing] = rows
        return mark_best_rows(best_rows, photos)

    @cached_property
    def to_forget(self) -> Photos:
        """Half of each subject's training photos. The other half belongs to the audit."""
        return self.previous.photos(self.previous.roster.halves(self.subjects)[0])
