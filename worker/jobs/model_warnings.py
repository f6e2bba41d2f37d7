"""What a new model's owner should know. These go into the ledger, so they give counts and never names."""

import re

from app.jobs.admission import Admission
from expunge.schemas.inputs import ModelCreate
from worker.engine.audit.cohort import MIN_STRANGERS
from worker.engine.data.entries import TARGET
from worker.engine.data.listing import Listing
from worker.engine.data.near_duplicates import has_cross_identity_duplicates
from worker.engine.versions.building import Built

FEW_KNOWN = 0.5
USEFUL_ACCURACY = 0.8
# With fewer people, a threshold that is set without strangers lets too many of those through.
ENOUGH_TO_STAND_IN = 25


def listing_warnings(listing: Listing, admission: Admission) -> list[str]:
    counts = {
        "Identities left out because they asked to be erased": len(admission.left_out),
        "Photos left out because their person asked to be erased, or they were withdrawn": len(admission.refused),
        "Files skipped because they are not named like photos": listing.skipped_files,
        "Photos left out because they lie beside the identities' folders, and not in one": listing.loose_photos,
        "Folders left out because they are recycle bins or the like": listing.system_folders,
        "IDs that differ from another only by case or leading zeros, and count as other people": _alike(listing),
    }
    return [f"{what}: {count}." for what, count in counts.items() if count]


def _alike(listing: Listing) -> int:
    identities = {entry.identity for entry in listing.entries}
    return len(identities) - len({re.sub(r"(?<!\d)0+(?=\d)", "", identity.casefold()) for identity in identities})


def model_warnings(params: ModelCreate, built: Built) -> list[str]:
    warnings = _about_targets(built) if params.task == "attribute" else _about_names(params, built)
    roster = built.version.roster
    if own := roster.count_same_identity_duplicates():
        warnings.append(
            f"Photos that are copies of one another, saved again or resized: {own}. Unless the data says otherwise, "
            "the copies of a picture are all trained on, or all held out."
        )
    if has_cross_identity_duplicates(roster.table):
        warnings.append("Some photos are near copies of another identity's. Erasing either will ask about them.")
    strangers = roster.photos("stranger")["identity"].nunique()
    if built.version.recipe.learns_features and params.task != "class" and strangers < MIN_STRANGERS:
        warnings.append(f"With fewer than {MIN_STRANGERS} strangers no approximate method can earn `audited`.")
    return [*warnings, *built.notes, *_about_starting_weights(params, built)]


def _about_starting_weights(params: ModelCreate, built: Built) -> list[str]:
    version = built.version
    if (name := version.origin.to_fetch) and params.trainer:
        return [
            f"The audit will download the public weights of {name}, to compare with. If workers have no internet, run "
            f"`expunge backbone fetch {name}` before the first request."
        ]
    if name:
        return [
            f"A retraining will download the public weights of {name}, and start from those. They must never have "
            f"seen these people. If workers have no internet, run `expunge backbone fetch {name}` before then."
        ]
    if params.weights and params.declared_file and version.trunk_sha256 is None:
        return ["The initial weights are the import's own backbone. That is right only if its training kept it frozen."]
    if params.encodes_with_onnx and not params.preprocessing.mean and any(version.network.card.preprocessing.mean):
        return ["An ONNX file does not say how to normalise photos, so ImageNet's values are used. See preprocessing."]
    return []


def _about_names(params: ModelCreate, built: Built) -> list[str]:
    warnings, measured, card = [], built.accuracy, built.version.network.card
    if any(any(entry.labels) for entry in built.listing.entries):
        warnings.append("The manifest's label column is not used. To predict it, add the model with task: attribute.")
    if not measured.photos and not params.weights:
        warnings.append("No photo is held out, so the model's accuracy is unknown.")
    accuracy = measured.identity if measured.photos else built.training_accuracy
    if accuracy is not None and accuracy < USEFUL_ACCURACY:
        cropping = "Faces must be cropped and aligned, since Expunge finds none. " if params.task == "identity" else ""
        settings = "encoder" if card.embedding_width else "image_size and preprocessing"
        warnings.append(f"It recognises only {accuracy:.0%} of photos. {cropping}Check the labels, and the {settings}.")
    if measured.known_named is not None and measured.known_named < FEW_KNOWN:
        warnings.append(
            f"It is sure enough to name only {measured.known_named:.0%} of known people's photos, and calls the rest "
            "unknown. A higher false_accept_rate names more of them, and more strangers too."
        )
    strangers = built.version.roster.unseen_strangers()["identity"].nunique()
    too_few = strangers < MIN_STRANGERS and len(card.labels) < ENOUGH_TO_STAND_IN
    if card.threshold is not None and (too_few or measured.strangers_named is None or not measured.photos):
        warnings.append(f"Its threshold for unknown people is a guess. Give {MIN_STRANGERS} or more strangers.")
    return warnings


def _about_targets(built: Built) -> list[str]:
    warnings, judged = [], built.version.roster.holdout_sample
    if judged.empty:
        warnings.append("Nobody is left untrained, so the model's accuracy is unknown. Name some people as strangers.")
    accuracies = dict(built.accuracy.targets)
    for name, labels in built.version.network.card.targets:
        shares = judged.loc[judged[TARGET + name] != "", TARGET + name].value_counts(normalize=True)
        if len(labels) < 2:
            warnings.append(f"The target '{name}' has fewer than two labels, so there is nothing to predict.")
        elif (accuracy := accuracies.get(name)) is not None and accuracy <= shares.max():
            warnings.append(f"For '{name}' it is no better than always giving the commonest label.")
        if alike := len(labels) - len({label.casefold() for label in labels}):
            warnings.append(f"Labels of '{name}' that differ from another only by case, and are kept apart: {alike}.")
    return warnings
