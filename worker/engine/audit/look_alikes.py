"""Finds subjects who are probably enrolled a second time, under another ID.

The model names the few people whom it would take the subject for. A two-sample test then asks of each whether the two
sets of photos can be told apart. `benchmarks/look_alikes.py` measures both kinds of error.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from worker.engine.audit.two_samples import Likeness, Whitening, likeness
from worker.engine.errors import InputError
from worker.engine.models.backbone import Backbone
from worker.engine.models.grids import default_grids
from worker.engine.models.inference import features_of, outputs_of
from worker.engine.removal import Removal

MIN_PHOTOS, MAX_PHOTOS = 3, 24
CANDIDATES = 3
# The people next in line show how photos of one such person vary, which says nothing about who it is.
NEIGHBOURS, PHOTOS_PER_NEIGHBOUR = 40, 12
# Beyond this difference in plain features, whitening has not been seen to change the answer, and it is the costly step.
PLAINLY_DIFFERENT = 5.0
MIN_SIMILARITY = 0.75
MAX_DIFFERENCE, MIN_LEAD = 1.1, 1.0
MIN_CLEAR_LEAD = 0.7


@dataclass(frozen=True)
class Match:
    other: str
    photos: int
    other_photos: int
    taken_for_other: int
    """How many of the subject's photos the model would give the other ID, without the subject."""
    best: Likeness
    runner_up: Likeness

    @property
    def is_same_person(self) -> bool:
        best, runner_up = self.best, self.runner_up
        # Features that cannot tell the subject from a third person either are no evidence.
        inseparable = best.difference <= min(MAX_DIFFERENCE, runner_up.difference - MIN_LEAD)
        # A second enrolment from another day or camera can be told from the first, yet is far nearer than anybody else.
        stands_out = best.similarity - runner_up.similarity >= MIN_CLEAR_LEAD
        return best.similarity >= MIN_SIMILARITY and (inseparable or stands_out)


def look_alikes(removal: Removal) -> dict[str, Match]:
    search = Search(removal)
    found = {subject: search.look_alike(subject) for subject in sorted(removal.subjects)}
    return {subject: each for subject, each in found.items() if each and each.is_same_person}


class Search:
    def __init__(self, removal: Removal) -> None:
        self._removal, self._previous = removal, removal.previous
        table = self._previous.roster.table
        # A copy of the other identity's own photo proves nothing, and is erased anyway.
        self._table = table[table["path"] == ""]
        places: dict[object, NDArray[np.intp]] = dict(self._table.groupby("identity").indices)  # type: ignore[arg-type]
        self._places = {str(name): at[:MAX_PHOTOS] for name, at in places.items() if len(at) >= MIN_PHOTOS}

    def look_alike(self, subject: str) -> Match | None:
        """The person who is hardest to tell from the subject, unless everybody is plainly different."""
        network, progress = self._removal.without_rows, self._removal.progress
        labels = network.card.labels
        if subject not in self._places or len(labels) < CANDIDATES:
            return None
        logits = outputs_of(network, self._previous.photos(self._photos([subject])), progress).identity
        order = (labels[row] for row in logits.mean(0).argsort(descending=True, stable=True).numpy())
        ranked = list(islice((name for name in order if name in self._places), CANDIDATES + NEIGHBOURS))
        if len(ranked) < CANDIDATES:
            return None
        own, *theirs = self._features([subject, *ranked[:CANDIDATES]])
        centre = torch.stack([each.mean(0) for each in theirs]).mean(0)
        if all(likeness(own - centre, each - centre).difference > PLAINLY_DIFFERENT for each in theirs):
            return None
        neighbours = self._features(ranked[CANDIDATES:][:NEIGHBOURS], PHOTOS_PER_NEIGHBOUR)
        whiten = Whitening(neighbours, fallback_centre=centre)
        own, *theirs = whiten(torch.cat([own, *theirs])).split([*map(len, (own, *theirs))])
        compared = {name: likeness(own, each) for name, each in zip(ranked, theirs, strict=False)}
        other, third, *_ = sorted(compared, key=lambda name: compared[name].difference)
        taken = int((logits.argmax(1) == labels.index(other)).sum())
        return Match(other, len(own), len(self._places[other]), taken, compared[other], compared[third])

    def _photos(self, identities: list[str], most: int = MAX_PHOTOS) -> pd.DataFrame:
        return self._table.iloc[[at for name in identities for at in self._places[name][:most]]]

    def _features(self, identities: list[str], most: int = MAX_PHOTOS) -> list[Tensor]:
        photos = self._previous.photos_for(self._untrained, self._photos(identities, most))
        if self._previous.recipe.learns_features and self._untrained.grids:
            parts = [self._untrained.encode(batch.inputs) for batch in photos.in_order(NEIGHBOURS * most)]
            features = torch.cat([torch.empty(0, self._untrained.width), *parts])
        else:
            features = features_of(self._untrained, photos, self._removal.progress).float().cpu()
        return list(features.split([len(self._places[name][:most]) for name in identities]))

    @cached_property
    def _untrained(self) -> Backbone:
        """A backbone that has learnt from these photos has learnt to keep two IDs of one person apart."""
        previous, card = self._previous, self._previous.network.card
        if previous.recipe.learns_features:
            # An import's public weights may be out of reach, and not every method needs them.
            with suppress(InputError):
                return Backbone(replace(card, grids=default_grids(card, previous.public)), previous.public)
            return previous.network.backbone
        return previous.start
