"""Reads what a bundle records about how one weights file was computed."""

import json
from base64 import b64decode
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from expunge.errors import ExpungeError
from expunge.files import sha256_of_file
from expunge.verification.bundles import get_weights_sha256, open_bundle
from expunge.verification.envelopes import Json

UNKNOWN = "unknown"


class FitSource(StrEnum):
    """What computed a version's weights."""

    RECIPE = "recipe"
    IMPORT = "import"
    TRAINER = "trainer"
    APPROXIMATE = "approximate"
    ADAPTATION = "adaptation"
    UNKNOWN = "unknown"


REFUSALS = {
    FitSource.IMPORT: "they are imported weights, which the service did not train",
    FitSource.TRAINER: "the operator's own trainer computed them",
    FitSource.APPROXIMATE: "an approximate method changed them, starting from weights that were destroyed",
    FitSource.ADAPTATION: "they were adapted to target data, starting from weights that held the erased classes",
    FitSource.UNKNOWN: "the release that trained them did not record its training settings",
}


class Fit(BaseModel):
    source: FitSource
    training: Json = Field(default_factory=dict)
    refit_head: bool = False


class StepRange(BaseModel):
    count: int
    first_version: int
    last_version: int


class EnvironmentGroup(BaseModel):
    environment: dict[str, dict[str, str]] | Literal["unknown"]
    steps: dict[str, StepRange]

    def format_steps(self) -> str:
        return ", ".join(
            f"{name} (version {step.first_version})"
            if step.count == 1
            else f"{name} ({step.count} of versions {step.first_version} to {step.last_version})"
            for name, step in self.steps.items()
        )


class Provenance(BaseModel):
    """The `provenance` of a certificate or version statement."""

    environments: list[EnvironmentGroup] = Field(min_length=1)
    fit: Fit
    backbone_sha256: str | None = None
    inputs_digest: str | None = None
    counts: dict[str, int] = Field(default_factory=dict)


class VersionRecord(BaseModel):
    model: str
    version: int
    weights_sha256: str
    data_digest: str | None
    public_backbone: str | None
    """None for embeddings, and for the operator's own backbone."""
    latest_hardware: dict[str, str]
    provenance: Provenance


def read_version_record(bundle: Path, weights: Path) -> VersionRecord:
    """Return the record of the version in `bundle` that has the hash of `weights`. No signature is checked.

    Raises `ExpungeError` if there is none, or if a new build of the data cannot reproduce that version.
    """
    weights_sha256 = sha256_of_file(weights)
    with open_bundle(bundle) as fields:
        statements = [
            json.loads(b64decode(each["payload"])) for each in (fields["envelope"], *fields["later_versions"])
        ]
        certificate = statements[0]["predicate"]
        if certificate["model"]["retired"]:
            raise ExpungeError("This certificate cannot be replayed: the model was retired, and has no weights.")
        statement = next((each for each in statements if get_weights_sha256(each) == weights_sha256), None)
        if statement is None:
            raise ExpungeError(
                f"'{weights.name}' is neither the certified version nor a later one in this bundle. If it is newer "
                "than the bundle, fetch the bundle again."
            )
        predicate = statement["predicate"]
        origin = certificate["origin"]
        provenance = Provenance.model_validate(predicate.get("provenance") or _infer_provenance(certificate, predicate))
        latest = provenance.environments[-1].environment
        record = VersionRecord(
            model=predicate["model"]["name"],
            version=predicate["model"]["version"],
            weights_sha256=weights_sha256,
            data_digest=predicate.get("data_digest"),
            public_backbone=None if origin["backbone_declared_unseen"] else origin["backbone"],
            latest_hardware=(certificate["erasures"][-1] if isinstance(latest, str) else latest).get("hardware", {}),
            provenance=provenance,
        )
    if reason := REFUSALS.get(provenance.fit.source):
        raise ExpungeError(
            f"The weights of version {record.version} cannot be replayed: {reason}. `expunge verify` checks their "
            "certificate."
        )
    return record


def describe_unrecorded_steps(version: int) -> Json:
    """Return the environment group for versions 1 to `version`, made by a release that recorded no provenance."""
    return {
        "environment": UNKNOWN,
        "steps": {"unrecorded": {"count": version, "first_version": 1, "last_version": version}},
    }


def _infer_provenance(certificate: Json, predicate: Json) -> Json:
    """Derive the provenance of a `predicate` that has none from the other fields of `certificate`."""
    model = predicate["model"]
    origin = certificate["origin"]
    erasure = certificate["erasures"][-1]
    is_certified_erasure = erasure["version"] == model["version"]
    fit: Json = {"source": FitSource.RECIPE, "training": origin.get("training") or {}}
    # Of the recipes in those releases, only finetune has weights that depend on the method and the request's seed.
    if model["recipe"] == "finetune":
        seeds = [attempt["seed"] for attempt in certificate["attempts"] if attempt["passed"]]
        if is_certified_erasure and erasure["level"] != "exact":
            fit["source"] = FitSource.ADAPTATION if erasure.get("adapted") else FitSource.APPROXIMATE
        elif is_certified_erasure and erasure.get("trainer"):
            fit["source"] = FitSource.TRAINER
        elif is_certified_erasure and erasure["method"] == "retrain" and seeds and fit["training"]:
            fit["training"] = fit["training"] | {"seed": seeds[-1]}
        else:
            fit["source"] = FitSource.UNKNOWN
    return {
        "environments": [describe_unrecorded_steps(model["version"])],
        "fit": fit,
        "backbone_sha256": erasure.get("backbone_sha256") if is_certified_erasure else None,
    }


def compare_environments(groups: list[EnvironmentGroup], local: dict[str, dict[str, str]]) -> list[str]:
    """Return one line for each property in which an environment of `groups` differs from `local`."""
    lines = []
    for group in groups:
        if isinstance(group.environment, str):
            lines.append(f"{group.format_steps()}: the environment is unknown")
            continue
        for section in sorted(group.environment | local):
            certified = group.environment.get(section, {})
            actual = local.get(section, {})
            lines += [
                f"{group.format_steps()}: {section}.{name} was {certified.get(name, 'not recorded')}, and is "
                f"{actual.get(name, 'absent')} here"
                for name in sorted(certified | actual)
                if certified.get(name) != actual.get(name)
            ]
    return lines
