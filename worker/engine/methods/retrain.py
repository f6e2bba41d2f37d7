from dataclasses import dataclass, replace

from worker.engine.methods.base import Candidate, Method, register
from worker.engine.recipes.base import Recipe
from worker.engine.removal import Removal
from worker.engine.training.supervised import Training


@register
@dataclass(frozen=True)
class Retrain(Method):
    """Trains again from the public weights on the retained photos, with the model's own training settings."""

    name = "retrain"
    exact = True
    full = True

    @classmethod
    def suits(cls, recipe: Recipe) -> bool:
        return True

    def training(self, removal: Removal) -> Training:
        training = removal.previous.origin.training
        # The other recipes promise the bytes of a new model, which has the model's own seed.
        return replace(training, seed=removal.seed) if removal.previous.recipe.learns_features else training

    def run(self, removal: Removal) -> Candidate:
        # A plug-in has one schedule, so only the full retraining is its own.
        trainer = removal.previous.origin.trainer if self.full else None
        fitting = replace(removal.fitting(self.training(removal)), trainer=trainer)
        return Candidate.of(removal.previous.recipe.fit(fitting), fitting)
