from dataclasses import dataclass

from worker.engine.data.roster import fingerprint
from worker.engine.methods.base import Candidate, Method
from worker.engine.recipes.base import Recipe
from worker.engine.removal import Removal


@dataclass(frozen=True)
class NeverTrained(Method):
    """Keeps the weights, which never saw the subjects. Only their cached photos go. No request can ask for it."""

    name = "never_trained"
    exact = True

    @classmethod
    def suits(cls, recipe: Recipe) -> bool:
        return True

    @staticmethod
    def applies(removal: Removal) -> bool:
        card = removal.previous.network.card
        # Photos that were never trained on still set how its scores are mixed.
        if card.shards:
            return False
        calibration_photos = removal.previous.recipe.also_reads(removal.previous)
        if not calibration_photos.index.isin(removal.remaining.table.index).all():
            return False
        roster = removal.remaining if removal.previous.recipe.learns_features else removal.afresh
        same_photos = roster.photos("train").index.equals(removal.previous.roster.photos("train").index)
        return same_photos and not removal.retrain and removal.subjects.isdisjoint(card.labels)

    def run(self, removal: Removal) -> Candidate:
        previous = removal.previous
        tables = (previous.roster.photos("train"), previous.recipe.also_reads(previous))
        record = sum(fingerprint(table["digest"]) for table in tables)
        state = previous.recipe.select_state(previous, removal.remaining)
        return Candidate(previous.network, removal.remaining, record, state)
