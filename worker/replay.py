"""Rebuilds a certified version, and decides what the comparison with its weights shows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

from expunge.files import sha256_of_file
from expunge.verification.provenance import VersionRecord, compare_environments
from worker.engine.environment import get_environment, set_thread_counts
from worker.engine.errors import InputError
from worker.engine.models.card import Card
from worker.engine.models.differences import WeightsDifference, compare_weights
from worker.engine.models.weights import card_of
from worker.engine.progress import Progress
from worker.engine.recipes.base import RECIPES
from worker.engine.replay import InputMismatchError, ReplayConfig, compute_inputs_digest, rebuild_model
from worker.engine.shards.training import describe_expert_hardware
from worker.engine.training.supervised import Training


class Outcome(StrEnum):
    IDENTICAL = "identical"
    DIFFERENT = "different"
    NO_VERDICT = "no_verdict"


@dataclass
class ReplayReport:
    outcome: Outcome
    environment_differences: list[str]
    input_differences: list[str] = field(default_factory=list)
    rebuilt_sha256: str | None = None
    """None if the inputs differ so that nothing was built."""
    weights_difference: WeightsDifference | None = None


def replay_version(
    record: VersionRecord,
    *,
    weights: Path,
    data: Path,
    strangers: Path | int | Sequence[str],
    backbone_file: Path | None,
    progress: Progress,
) -> ReplayReport:
    """Build `record`'s version from `data` in a temporary directory, and compare it with `weights`.

    It sets this process's thread counts to those of the version's latest step.
    """
    provenance = record.provenance
    card = card_of(weights)
    if card is None or card.recipe not in RECIPES:
        raise InputError(f"'{weights.name}' has a format or a recipe that this release lacks. Upgrade Expunge.")
    try:
        training = Training(**provenance.fit.training)
    except TypeError as error:
        raise InputError(f"The bundle has an unknown training setting ({error}). Upgrade Expunge.") from error
    set_thread_counts(record.latest_hardware)
    environment_differences = compare_environments(provenance.environments, get_environment()) + _compare_experts(card)
    config = ReplayConfig(
        card=card,
        training=training,
        refit_head=provenance.fit.refit_head,
        data=data,
        strangers=strangers,
        backbone=record.public_backbone,
        backbone_file=backbone_file,
        backbone_sha256=provenance.backbone_sha256,
        data_digest=record.data_digest,
        counts=provenance.counts,
    )
    with TemporaryDirectory(prefix="expunge-replay-") as work_directory:
        try:
            rebuilt_file, roster = rebuild_model(config, Path(work_directory), progress)
        except InputMismatchError as error:
            return ReplayReport(Outcome.NO_VERDICT, environment_differences, [str(error)])
        rebuilt_sha256 = sha256_of_file(rebuilt_file)
        if rebuilt_sha256 == record.weights_sha256:
            return ReplayReport(Outcome.IDENTICAL, environment_differences, [], rebuilt_sha256)
        difference = compare_weights(weights, rebuilt_file)
    input_differences = []
    if provenance.inputs_digest not in (None, compute_inputs_digest(roster, card)):
        input_differences.append(
            "The training photos are the certified ones, but inputs_digest differs: the held-out photos, the "
            "strangers, the ages or the labels are not."
        )
    elif card.trained_on(roster).heads != card.heads:
        input_differences.append("The IDs or labels in the data are not those in the weights file.")
    outcome = Outcome.NO_VERDICT if environment_differences or input_differences else Outcome.DIFFERENT
    return ReplayReport(outcome, environment_differences, input_differences, rebuilt_sha256, difference)


def _compare_experts(card: Card) -> list[str]:
    """Return a line for each other hardware on which an expert of `card` was trained, perhaps by another worker."""
    local = describe_expert_hardware()
    certified = {hardware for _, hardware in card.experts}
    return [f"experts: hardware was '{hardware}', and is '{local}' here" for hardware in sorted(certified - {local})]
