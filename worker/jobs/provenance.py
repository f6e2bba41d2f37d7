"""Records how a version's weights were computed, for its certificate and for `expunge replay`."""

from copy import deepcopy
from dataclasses import asdict

from app.core.tables import Json
from app.models.tables import Version as Published
from expunge.verification.provenance import FitSource, describe_unrecorded_steps
from worker.engine.environment import get_environment
from worker.engine.methods.base import Method
from worker.engine.methods.never_trained import NeverTrained
from worker.engine.methods.quick_retrain import QuickRetrain
from worker.engine.methods.retrain import Retrain
from worker.engine.removal import Removal
from worker.engine.training.supervised import Training
from worker.engine.versions.version import Version


def describe_fit(version: Version) -> Json:
    """Return the fit of a `version` that its recipe computed with the model's own settings."""
    return {"source": FitSource.TRAINER} if version.origin.trainer else _describe_recipe_fit(version.origin.training)


def describe_erasure_fit(method: Method, removal: Removal, parent: Published) -> Json:
    """Return the fit of the version that `method` makes for `removal`, whose previous version is `parent`."""
    previous = removal.previous
    if removal.domain:
        return {"source": FitSource.ADAPTATION}
    if not method.exact:
        return {"source": FitSource.APPROXIMATE}
    if isinstance(method, NeverTrained) and previous.recipe.learns_features:
        return dict(parent.facts.get("provenance", {}).get("fit", {"source": FitSource.UNKNOWN}))
    if isinstance(method, Retrain) and not (method.full and previous.origin.trainer):
        refit_head = isinstance(method, QuickRetrain) and not previous.network.card.targets
        return _describe_recipe_fit(method.training(removal), refit_head=refit_head)
    return describe_fit(previous)


def _describe_recipe_fit(training: Training, *, refit_head: bool = False) -> Json:
    return {"source": FitSource.RECIPE, "training": asdict(training), "refit_head": refit_head}


def append_step(parent: Published | None, *, model_id: str, cause: str, number: int) -> list[Json]:
    """Return the environments behind `parent`, with this process's step `cause` for version `number` added.

    Steps are counted by environment and cause, so the result does not grow with the number of versions. The latest
    environment comes last. Steps of a `parent` from another model than `model_id` get the prefix `source_`.
    """
    groups: list[Json] = []
    if parent and "provenance" in parent.facts:
        groups = deepcopy(parent.facts["provenance"]["environments"])
    elif parent:
        groups = [describe_unrecorded_steps(parent.number)]
    if parent and parent.model_id != model_id:
        for group in groups:
            group["steps"] = {f"source_{name}": step for name, step in group["steps"].items()}
    environment = get_environment()
    steps: Json = next((group["steps"] for group in groups if group["environment"] == environment), {})
    step = steps.setdefault(cause, {"count": 0, "first_version": number})
    step.update(count=step["count"] + 1, last_version=number)
    other_groups = [group for group in groups if group["environment"] != environment]
    return [*other_groups, {"environment": environment, "steps": steps}]
