"""The job that checks a model's current version against the ledger, and if need be makes it again.

It starts from the latest version that the store has whole, keeps only the photos that the ledger says the model holds,
and does again what was done since. So every certificate since then holds for the result too.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from app.core.tables import Json
from app.jobs import restoring
from app.jobs.leases import Lease
from app.jobs.restoring import PastAdaptation
from app.models.manifests import is_whole, manifest_of
from app.models.promotion import NewVersion
from app.models.queries import current_version, model_by_id
from app.models.tables import Version as Published
from app.subjects import photos
from app.subjects.membership import held_by
from app.subjects.tables import PhotoState
from expunge.schemas.enums import Level
from expunge.verification.provenance import FitSource
from worker.engine.audit.findings import reaches
from worker.engine.environment import get_environment
from worker.engine.errors import InputError
from worker.engine.methods.base import METHODS
from worker.engine.pipeline import Audited, Erasure
from worker.engine.progress import Progress
from worker.engine.recipes.base import RECIPES
from worker.engine.removal import Removal
from worker.engine.scoring import Accuracy
from worker.engine.versions.converting import convert
from worker.engine.versions.version import Version
from worker.jobs.adaptation import domain_of, with_target_photos
from worker.jobs.provenance import describe_erasure_fit, describe_fit
from worker.jobs.versions import finish_version, keys_of, open_version


class RestoreJob:
    def __init__(self, lease: Lease, current: Published, progress: Progress) -> None:
        self._lease, self._current, self._progress = lease, current, progress
        self._warnings: list[str] = []

    def run(self) -> None:
        lease, current = self._lease, self._current
        base, since = self._latest_whole()
        previous, is_own = open_version(lease, base), base.model_id == current.model_id
        if is_own and current.manifest is None:
            self._read_in(base, previous, is_current=not since)
        with lease.service.ledger.read() as session:
            adaptations = [past for each in since if (past := restoring.adaptation_of(session, each))]
            # What the model was when it last had training photos.
            number = adaptations[0].version.number - 1 if adaptations else current.number
            until = next((each for each in since if each.number == number), base)
        removal = self._what_must_go(previous, until) if is_own else Removal(previous, frozenset(), 0, self._progress)
        if not (since or removal.subjects or removal.photos):
            restoring.found_whole(lease)
            return
        new = self._adapted_again(removal, base, adaptations) if adaptations else self._trained_again(removal, base)
        origin = f"version {base.number}" if is_own else "its source model"
        note = f"Restored from {origin}. Enrol again any photos that were added after it."
        facts = new.facts | {"erasure": new.facts["erasure"] | {"restored_from": base.number, **get_environment()}}
        restoring.publish_restored(lease, replace(new, facts=facts), base, [note, *self._warnings])

    def _latest_whole(self) -> tuple[Published, list[Published]]:
        """That version, and those that came after it, oldest first."""
        lease = self._lease
        with lease.service.ledger.read() as session:
            history = list(restoring.history(session, lease.model.id))
            source = lease.model.source_id and current_version(session, model_by_id(session, lease.model.source_id))
        for at, version in enumerate(history):
            self._progress("checking the store", at, len(history))
            if lease.service.store.has_version(version.model_id, version.job_id) and self._is_whole(version):
                return version, history[:at][::-1]
        if source and source.sha256 == history[-1].facts["erasure"]["source_sha256"] and self._is_whole(source):
            return source, history[::-1]
        raise InputError("The store has no whole version to make it again from.")

    def _is_whole(self, version: Published) -> bool:
        return is_whole(self._lease.service, version, self._lease.file_hashes)

    def _read_in(self, base: Published, previous: Version, *, is_current: bool) -> None:
        lease = self._lease
        manifest = manifest_of(lease.service.id_key, previous.folder, lease.file_hashes) if is_current else None
        restoring.record_folded_ids(lease, previous.identities)
        restoring.read_in(lease, base, previous.roster.filed(), manifest, {"trunk_sha256": previous.trunk_sha256})

    def _what_must_go(self, previous: Version, until: Published) -> Removal:
        lease = self._lease
        with lease.service.ledger.read() as session:
            members = held_by(session, lease.model.id, in_version=until.number)
            allowed = restoring.photos_in(session, lease.model.id, until.number)
        filed = previous.roster.filed()
        unwanted = frozenset(photo[1] for photo in filed if allowed.isdisjoint(keys_of(lease, [photo])))
        subjects = frozenset(identity for identity in previous.identities if lease.subject(identity) not in members)
        # Other weights than these were served since, and these may have traces that those had not.
        retrain = previous.sha256 != until.sha256 and previous.recipe.learns_features
        return Removal(previous, subjects, 0, self._progress, unwanted, retrain)

    def _exactly(self, removal: Removal, base: Published, folder: Path) -> tuple[Version, Accuracy, str, Json]:
        """Return the new version, its accuracy, the name of the method, and the fit for its provenance."""
        erasure = Erasure(removal)
        if not erasure.leaves_a_model:
            raise InputError("The earlier version in the store has too few photos to be trained again.")
        if removal.previous.recipe is not (recipe := RECIPES[self._lease.model.recipe]):
            version, accuracy = convert(
                removal.previous, recipe, self._lease.model.task, folder, self._progress, removal.remaining
            )
            return version, accuracy, "convert", describe_fit(version)
        for method in erasure.ladder(None, "exact"):
            result = erasure.attempt(method, folder).result
            if isinstance(result, Audited) and result.audit.level == "exact" and not result.audit.losses:
                break
        if not isinstance(result, Audited) or result.audit.level != "exact":
            raise InputError("The earlier version in the store could not be erased from exactly.")
        self._warnings += [finding.reason for _, finding in result.audit.losses]
        return result.version, result.evidence.accuracy, method.name, describe_erasure_fit(method, removal, base)

    def _trained_again(self, removal: Removal, base: Published) -> NewVersion:
        lease = self._lease
        version, accuracy, method, fit = self._exactly(removal, base, lease.folder)
        facts = {"erasure": {"method": method}}
        new = finish_version(
            lease, None, version, accuracy, cause="restore", level=Level.EXACT, facts=facts, fit=fit, base=base
        )
        lost, held = self._losses(version)
        return replace(new, joined=(), removed=lost, added_photos=(), removed_photos=held.difference(new.added_photos))

    def _adapted_again(self, removal: Removal, base: Published, adaptations: Sequence[PastAdaptation]) -> NewVersion:
        """Each adaptation runs as it did, on the same data, and must earn the level that it was certified at."""
        lease, previous, targets = self._lease, removal.previous, list[str]()
        if removal.subjects or removal.photos or removal.retrain:
            previous = self._exactly(removal, base, lease.folder.with_name("trained"))[0]
        for past in adaptations:
            with lease.service.ledger.read() as session:
                stay = held_by(
                    session, lease.model.id, in_version=None if past is adaptations[-1] else past.version.number
                )
            subjects = frozenset(label for label in previous.network.card.labels if lease.subject(label) not in stay)
            scratch = lease.folder.with_name(f"adapted-{past.version.number}")
            scratch.mkdir()
            domain = domain_of(lease, past.encrypted_adaptation, previous, scratch, self._progress)
            erasure = Erasure(Removal(previous, subjects, past.report["seed"], self._progress, domain=domain))
            method = METHODS[past.report["method"]].with_settings(past.report["settings"])
            result = erasure.attempt(method, lease.folder if past is adaptations[-1] else scratch / "version").result
            if not isinstance(result, Audited) or not reaches(result.audit.level, past.report["level"]):
                raise InputError(f"It was adapted again, but did not earn the level {past.report['level']} this time.")
            target, level, accuracy = erasure.removal.adaptation.target, result.audit.level, result.evidence.accuracy
            previous, targets = result.version, [*targets, *target.table["digest"]]
        facts: Json = {"erasure": {"method": method.name, "adapted": True}, "data_digest": target.digest()}
        new = finish_version(
            lease,
            previous,
            previous,
            accuracy,
            cause="restore",
            level=Level(level or ""),
            facts=facts,
            fit={"source": FitSource.ADAPTATION},
            base=base,
        )
        new = with_target_photos(lease, new, targets)
        lost, held = self._losses(previous)
        named = {*map(lease.subject, previous.identities), photos.TARGET}
        gone = {key for key in held if key[0] not in named}
        return replace(new, removed=lost, added_photos={*new.added_photos} - held, removed_photos=gone)

    def _losses(self, version: Version) -> tuple[set[str], set[photos.Key]]:
        """The members whom the new version lacks, and the photos that the ledger has as held."""
        lease = self._lease
        with lease.service.ledger.read() as session:
            lost = held_by(session, lease.model.id).difference(map(lease.subject, version.identities))
            held = photos.keys(session, lease.model.id, PhotoState.HELD)
        self._warnings += [f"Identities that the restored store had no photos of: {len(lost)}."] if lost else []
        return lost, held
