"""The subjects' photos that no method saw, beside strangers' photos."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from worker.engine.audit.statistics import Effect, Scores
from worker.engine.data.photos import Labels, Photos
from worker.engine.models.backbone import Backbone
from worker.engine.models.inference import Summary, compute_logits, features_of, require_sane, summary_of
from worker.engine.models.log_odds import top_log_odds
from worker.engine.models.network import Network
from worker.engine.removal import Removal
from worker.engine.versions.version import Version

MAIN_PHOTOS, SPARE_PHOTOS = 12, 6
MIN_MAIN_PHOTOS = 2
MIN_STRANGERS, MAX_STRANGERS = 8, 300


class View(NamedTuple):
    """How one network sees a cohort. Confidence is the log odds of its first choice."""

    main: Summary
    spare: Summary
    labels: Labels


class Side:
    """Photos in the cohort's order of identities."""

    def __init__(self, photos: Photos, order: pd.Index) -> None:
        self.photos = photos
        self.counts: list[int] = photos.table["identity"].value_counts().reindex(order, fill_value=0).tolist()
        self.owners = np.repeat(np.arange(len(self.counts)), self.counts)

    def means(self, values: Tensor) -> Scores:
        return (
            pd.Series(values.double().numpy()).groupby(self.owners).mean().reindex(range(len(self.counts))).to_numpy()
        )


class Cohort:
    """`main` has each subject's withheld training photos, and `spare` their held-out ones.

    Each stranger's photos are divided between the two as well, to show what chance alone does.
    """

    def __init__(self, removal: Removal) -> None:
        self._removal = removal
        previous = removal.previous
        strangers = removal.remaining.unseen_strangers()
        strangers = strangers[strangers["identity"].isin(strangers["identity"].unique()[:MAX_STRANGERS])]
        self.targets = previous.roster.targets
        is_spare = (strangers.groupby("identity").cumcount() % 4 == MIN_MAIN_PHOTOS) & (not self.targets)
        main = pd.concat([previous.roster.halves(removal.subjects)[1], strangers[~is_spare]])
        main = main[main.groupby("identity")["digest"].transform("size") >= MIN_MAIN_PHOTOS]
        order = pd.Index(main["identity"].unique())
        spare = pd.concat([previous.roster.photos("holdout"), strangers[is_spare]])
        self.main, self.spare = (
            Side(previous.photos(table[table["identity"].isin(order)].groupby("identity").head(most)), order)
            for table, most in ((main, MAIN_PHOTOS), (spare, SPARE_PHOTOS))
        )
        self.frozen = not (previous.recipe.trains_backbone or previous.recipe.shards)
        self.subjects = int(order.isin(removal.subjects).sum())
        self.strangers = len(order) - self.subjects
        self.sample = {"subjects": self.subjects, "strangers": self.strangers, "photos": len(self.main.photos)}
        self.previous_effects: dict[str, Effect] = {}
        """By gate, since each gate also asks for those of the controls."""

    @property
    def obstacle(self) -> str | None:
        """Why no comparison can be made, if so."""
        if self.strangers < MIN_STRANGERS:
            return f"The model has {self.strangers} strangers to compare with, and this test needs {MIN_STRANGERS}."
        previous = self._removal.previous
        enrolled = self._removal.subjects & {*previous.network.card.labels, *previous.roster.trained_identities}
        if self.subjects < max(1, len(enrolled)):
            return "A subject has fewer than three training photos, which leaves too few for this test."
        return None

    def sides(self, scores: Scores) -> tuple[Scores, Scores]:
        """The subjects' scores and the strangers', of those who have one."""
        subjects, strangers = scores[: self.subjects], scores[self.subjects :]
        return subjects[~np.isnan(subjects)], strangers[~np.isnan(strangers)]

    def beyond_labels(self, scores: Scores, target: str | None = None) -> Scores:
        """Less what other strangers score on the same labels, since some labels are simply easier than others."""
        known = ~np.isnan(scores) & (np.arange(len(scores)) >= self.subjects)
        if not self.targets or not known.any():
            return scores
        labels = self.main.photos.table[target or self.targets[0]].to_numpy()
        shares = pd.crosstab(self.main.owners, labels, normalize="index").to_numpy()
        # Ridge regression, in which each stranger is predicted from the others. The constant fits the overall mean.
        alike = shares @ shares[known].T + 1e3
        inverse = np.linalg.inv(alike[known] + np.eye(known.sum()))
        weights = inverse @ scores[known]
        rest: Scores = scores - alike @ weights
        rest[known] = weights / inverse.diagonal()
        return rest

    def can_compare(self, scores: Scores) -> bool:
        subjects, strangers = self.sides(scores)
        return len(subjects) == self.subjects and len(strangers) >= MIN_STRANGERS

    @cached_property
    def before(self) -> View:
        network = self._removal.previous.network
        # The gates read every logit of the other heads, so stored scores replace only those of an identity head.
        if "identity" not in network.heads:
            return self.seen_by(network)
        return View(self._restore_summary(self.main), self._restore_summary(self.spare), network.card.heads)

    def _restore_summary(self, side: Side) -> Summary:
        """Runs the previous version's identity head only on the photos without a stored confidence."""
        network, stored = self._removal.previous.network, self._removal.previous_scores
        features = features_of(network.backbone, self._for(network.backbone, side), self._removal.progress).float()
        confidence, identity_rows = stored.get_confidence(side.photos), stored.get_best_rows(side.photos, "identity")
        is_missing = confidence.isnan()
        computed = summary_of(network.heads, features[is_missing], top_log_odds)
        confidence[is_missing], identity_rows[is_missing] = computed.confidence, computed.best["identity"]
        logits = {name: compute_logits(head, features) for name, head in network.heads.items() if name != "identity"}
        best_rows = {"identity": identity_rows} | {name: values.argmax(1) for name, values in logits.items()}
        return Summary(require_sane(features.cpu()), best_rows, confidence, logits)

    @cached_property
    def before_without_rows(self) -> Summary:
        return summary_of(self._removal.without_rows.heads, self.before.main.features, top_log_odds)

    @cached_property
    def public_features(self) -> Tensor:
        start = self._removal.previous.start
        return features_of(start, self._for(start, self.main)).cpu()

    def seen_by(self, network: Network, owner: Version | None = None) -> View:
        """`owner` is the version that `network` was loaded from, if any."""
        backbone, progress = network.backbone, self._removal.progress
        features = (
            features_of(backbone, self._for(backbone, side, owner), progress) for side in (self.main, self.spare)
        )
        main, spare = (summary_of(network.heads, each, top_log_odds) for each in features)
        return View(main, spare, network.card.heads)

    def _for(self, backbone: Backbone, side: Side, owner: Version | None = None) -> Photos:
        return self._removal.previous.photos_for(backbone, side.photos.table, self._removal.progress, owner)
