"""Opens a published version, and readies a new one for publishing."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import partial

from app.core.tables import Json
from app.jobs.leases import Lease
from app.models.manifests import is_whole, manifest_of
from app.models.promotion import NewVersion
from app.models.tables import Version as Published
from app.storage.store import PhotoList
from app.subjects.photos import Key
from expunge.files import flush_tree
from expunge.schemas.enums import Level
from expunge.schemas.inputs import FALSE_ACCEPT_RATE
from worker.engine.data.roster import Roster
from worker.engine.models.backbones import public_weights
from worker.engine.replay import compute_inputs_digest, count_samples
from worker.engine.scoring import Accuracy
from worker.engine.versions.version import Version
from worker.jobs.provenance import append_step, describe_fit


class DamagedVersionError(Exception):
    """A version's files are not the ones in its manifest."""

    def __init__(self, model_id: str) -> None:
        super().__init__()
        self.model_id = model_id


def open_version(lease: Lease, published: Published) -> Version:
    """Every file is checked before any is read."""
    if not is_whole(lease.service, published, lease.file_hashes):
        raise DamagedVersionError(published.model_id)
    store = lease.service.store
    fetch = partial(public_weights, stored_in=store.backbones)
    version = Version(store.version_folder(published.model_id, published.job_id), fetch)
    version.sha256 = published.sha256 or ""
    if lease.model.task == "identity" and (card := version.network.card).false_accept_rate is None:
        # Weights of format 1 have no threshold. Whatever is made from them gets one.
        version.network.card = replace(card, false_accept_rate=FALSE_ACCEPT_RATE)
    return version


def keys_of(lease: Lease, filed: Iterable[tuple[str, str]]) -> set[Key]:
    """Identities and digests, as the ledger knows them."""
    return {(lease.subject(identity), lease.service.id_key.photo(digest)) for identity, digest in filed}


def finish_version(
    lease: Lease,
    previous: Version | None,
    version: Version,
    accuracy: Accuracy,
    *,
    cause: str,
    level: Level,
    facts: Json,
    misfiled: Sequence[tuple[str, str, str]] = (),
    fit: Json | None = None,
    base: Published | None = None,
) -> NewVersion:
    """Completes the version's folder and flushes it to disk. Returns what the ledger may know of it.

    `fit` says what computed the weights, by default the recipe with the model's own settings. `base` is the version
    that they were computed from, by default the lease's parent.
    """
    roster = version.roster
    shared = [
        [{"identity_id": identity, "image_path": path} for identity, path in copies[["identity", "path"]].to_numpy()]
        for copies in roster.shared_photos()
    ]
    suspects = [{"identity_id": own, "image_path": path, "looks_like": other} for own, path, other in misfiled]
    lists: dict[PhotoList, Sequence[object]] = {"shared-photos": shared, "misfiled-photos": suspects}
    for name, photos in lists.items():
        lease.service.store.photo_list_file(lease.model.id, lease.job_id, name).write_text(json.dumps(photos))
    flush_tree(version.folder)
    sample_counts = count_samples(roster)
    number = (lease.model.version or 0) + 1
    measured = {
        "provenance": {
            "environments": append_step(base or lease.parent, model_id=lease.model.id, cause=cause, number=number),
            "expert_hardware": sorted({hardware for _, hardware in version.network.card.experts}),
            "fit": fit or describe_fit(version),
            "backbone_sha256": version.origin.backbone_sha256,
            "inputs_digest": compute_inputs_digest(roster, version.network.card),
            "counts": sample_counts,
        },
        "accuracy": asdict(accuracy),
        "data_digest": roster.digest(),
        "trunk_sha256": version.trunk_sha256,
        "pending": version.pending,
        "counts": {
            "identities": len(version.network.card.labels or roster.trained_identities),
            **sample_counts,
            "shared_photos": len(shared),
            **({"misfiled_photos": len(suspects)} if suspects else {}),
        },
    }
    earlier, identities = previous.identities if previous else set(), version.identities
    before, after = _select_changed_photos(previous.roster, roster) if previous else (set(), roster.filed())
    return NewVersion(
        parent=lease.model.version,
        sha256=version.sha256,
        cause=cause,
        level=level,
        facts=measured | {"erasure": {"method": cause}, "not_tested": []} | facts,
        manifest=manifest_of(lease.service.id_key, version.folder, lease.file_hashes),
        joined=[*map(lease.subject, identities - earlier)],
        removed=[*map(lease.subject, earlier - identities)],
        added_photos=keys_of(lease, after - before),
        removed_photos=keys_of(lease, (photo for photo in before - after if photo[0] in identities)),
        photos=len(roster.table),
    )


def _select_changed_photos(before: Roster, after: Roster) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
    """Each roster's `filed()`, without the rows that both have at the same index. An erasure keeps the index."""
    old, new = before.table[["identity", "digest"]].align(after.table[["identity", "digest"]], join="inner")
    unchanged = old.index[(old == new).all(axis=1)]
    return Roster(before.table.drop(unchanged)).filed(), Roster(after.table.drop(unchanged)).filed()
