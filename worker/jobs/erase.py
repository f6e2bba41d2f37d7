"""The job that erases the subjects of one run of requests."""

from dataclasses import replace

from app.core.tables import Json
from app.jobs import outcomes
from app.jobs.leases import Lease
from app.jobs.runs import Run
from app.models.promotion import NewVersion, UnaccountedPhotosError
from app.models.tables import Version as Published
from expunge.schemas.enums import Decision, Level, Question, Status
from expunge.schemas.responses import LookAlike, NearCopy
from worker.engine.audit.look_alikes import Match, look_alikes
from worker.engine.environment import get_environment
from worker.engine.errors import InputError
from worker.engine.methods.base import METHODS, Method
from worker.engine.methods.never_trained import NeverTrained
from worker.engine.methods.retrain import Retrain
from worker.engine.pipeline import Audited, Erasure
from worker.engine.progress import Progress
from worker.engine.removal import Removal
from worker.engine.versions.version import Version
from worker.jobs.adaptation import ask_before_adapting, removal_with_target, with_target_photos
from worker.jobs.attempts import (
    UNUSABLE,
    Objection,
    destroyed,
    minimum_level,
    refuse,
    unsettled_gates,
    weigh,
)
from worker.jobs.build import DECLARED_UNSEEN, trainer_facts
from worker.jobs.provenance import describe_erasure_fit
from worker.jobs.versions import finish_version, open_version

NEAR_COPIES = (
    "Some photos under other IDs look like a subject's own, saved again or resized. Look at them. Add those that show "
    "the subject to the request, or dismiss this."
)
NOTHING_LEFT = (
    "Without these subjects the model would have fewer than two labels, or no photos to be trained on again. An admin "
    "can retire it, which destroys every version. Or cancel this request."
)


def erase(lease: Lease, parent: Published, run: Run, progress: Progress) -> None:
    try:
        removal = (removal_with_target if run.encrypted_adaptation else _removal)(lease, parent, run, progress)
        objection = EraseJob(lease, parent, run, removal).run()
    except InputError as error:
        objection = Objection(Status.FAILED, UNUSABLE, findings={"fault": str(error)})
    if objection:
        refuse(lease, objection)


def _removal(lease: Lease, parent: Published, run: Run, progress: Progress) -> Removal:
    previous = open_version(lease, parent)
    names = {lease.subject(identity): identity for identity in previous.identities}
    if not run.subjects <= names.keys():
        raise UnaccountedPhotosError
    holders = [names[subject] for subject, _ in run.copies if subject in names]
    copies = {photo for _, photo in run.copies}
    digests = frozenset(
        each for each in previous.roster.digests_of(holders) if lease.service.id_key.photo(each) in copies
    )
    # An adapted model has photos in its weights alone, so those cannot be kept either.
    retrain = run.retrains or len(digests) < len(copies)
    return Removal(previous, frozenset(names[each] for each in run.subjects), run.seed, progress, digests, retrain)


class EraseJob:
    def __init__(self, lease: Lease, parent: Published, run: Run, removal: Removal) -> None:
        self._lease, self._parent, self._run, self._removal = lease, parent, run, removal

    def run(self) -> Objection | None:
        """Returns why nothing was published, unless the ledger has been told already."""
        lease, run, removal = self._lease, self._run, self._removal
        requested = None if run.method == "auto" else METHODS[run.method].with_settings(run.settings)
        if removal.domain:
            return ask_before_adapting(lease, run, removal, requested) or self._try_methods(requested)
        if Decision.RETIRE in run.waivers or not Erasure(removal).leaves_a_model:
            return self._retire()
        asks = lease.model.task == "identity" and removal.subjects and Question.ENROLLED_TWICE not in run.waivers
        if asks and (alike := look_alikes(removal)):
            outcomes.ask_about_look_alikes(lease, [_for_review(*each) for each in alike.items()])
            return None
        return self._ask_about_near_copies() or self._try_methods(requested)

    def _ask_about_near_copies(self) -> Objection | None:
        lease, run = self._lease, self._run
        if run.task != "identity" or Question.NEAR_COPIES in run.waivers or (found := self._removal.near_copies).empty:
            return None
        rows = found[["identity", "near_path", "copy_of", "digest"]].to_numpy()
        copies = [
            NearCopy(number=number, identity_id=identity, image_path=path, copy_of=subject).model_dump()
            | {"key": (lease.subject(subject), lease.service.id_key.photo(digest))}
            for number, (identity, path, subject, digest) in enumerate(rows, 1)
        ]
        return Objection(Status.NEEDS_REVIEW, NEAR_COPIES, Question.NEAR_COPIES, {"near_copies": copies})

    def _try_methods(self, requested: Method | None) -> Objection | None:
        lease, run, removal = self._lease, self._run, self._removal
        # With only copies or traces to remove, there is nobody whose age could be tested.
        scrambled_age = lease.model.scrambled_age and bool(removal.subjects)
        erasure = Erasure(removal, earlier_attempts=run.earlier_attempts, scrambled_age=scrambled_age)
        objections = []
        for method in erasure.ladder(requested, minimum_level(lease, run)):
            if isinstance(method, Retrain) and (question := self._ask_before_replacing()):
                return question
            attempt = erasure.attempt(method, lease.folder)
            if objection := weigh(lease, run, attempt):
                objections.append(objection)
            elif isinstance(attempt.result, Audited):
                self._promote(erasure, method, attempt.result)
                return None
        # One that a person could accept says more than a later one that nobody could.
        best = max(reversed(objections), key=lambda each: each.question is not None)
        return replace(best, findings=_seen_in_target(erasure) | (best.findings or {}) or None)

    def _ask_before_replacing(self) -> Objection | None:
        if caveats := self._lease.model.import_caveats:
            reason = f"Going on would replace the imported weights. {' '.join(caveats)} An admin must accept that."
            return Objection(Status.NEEDS_REVIEW, reason, Question.REPLACE_IMPORT)
        return None

    def _retire(self) -> Objection | None:
        lease, previous = self._lease, self._removal.previous
        if Decision.RETIRE not in self._run.waivers:
            # Unless its labels are the people themselves, it may come as a surprise that nothing is left of a model.
            if lease.model.task != "identity" or self._run.task == "photo":
                return Objection(Status.NEEDS_REVIEW, NOTHING_LEFT, Question.NOTHING_LEFT)
            # An import can know many more people than its data has photos of.
            loses_others = len(set(previous.network.card.labels) - self._removal.subjects) > 1
            if loses_others and (question := self._ask_before_replacing()):
                return question
        facts = {"erasure": self._done("retire", None), "not_tested": []}
        everybody = [*map(lease.subject, previous.identities)]
        parent = self._parent.number
        outcomes.promote(
            lease,
            NewVersion(parent=parent, sha256=None, cause="erase", level=Level.EXACT, facts=facts, removed=everybody),
        )
        return None

    def _done(self, method: str, kept: Version | None) -> Json:
        replaced = self._parent.model_id == self._lease.model.id
        return {
            "method": method,
            "group_size": len(self._removal.subjects),
            "sought_near_copies": self._run.task == "identity"
            and bool(self._removal.subjects)
            and self._removal.previous.roster.has_hashes,
            "destroyed": destroyed(self._parent.number, self._removal.previous, kept) if replaced else None,
            "backbone_sha256": kept and kept.origin.backbone_sha256,
            **get_environment(),
        }

    def _promote(self, erasure: Erasure, method: Method, audited: Audited) -> None:
        lease, previous = self._lease, self._removal.previous
        facts: Json = {"erasure": self._done(method.name, audited.version), "not_tested": unsettled_gates(audited)}
        if isinstance(method, NeverTrained) and lease.model.origin["imported"]:
            facts["not_tested"].append(DECLARED_UNSEEN)
        if audited.evidence.from_trainer and previous.origin.trainer:
            facts["erasure"]["trainer"] = trainer_facts(previous.origin.trainer)
        if erasure.before:
            target = self._removal.adaptation.target
            facts["erasure"] |= {
                "adapted": True,
                "earlier_classes_tested": len(self._removal.adaptation.earlier_keys),
                "target_images": len(target),
                "source_sha256": previous.sha256,
            }
            facts |= {"data_digest": target.digest(), "not_tested": facts["not_tested"] + erasure.before.not_tested()}
        level, accuracy = Level(audited.audit.level or ""), audited.evidence.accuracy
        fit = describe_erasure_fit(method, self._removal, self._parent)
        new = finish_version(
            lease, previous, audited.version, accuracy, cause="erase", level=level, facts=facts, fit=fit
        )
        if erasure.before:
            new = with_target_photos(lease, new, target.table["digest"].tolist())
        outcomes.promote(lease, new, _seen_in_target(erasure) or None)


def _for_review(subject: str, match: Match) -> LookAlike:
    return LookAlike(
        identity_id=subject,
        other_id=match.other,
        photos=match.photos,
        other_photos=match.other_photos,
        taken_for_other=match.taken_for_other,
        similarity=round(match.best.similarity, 2),
        difference=round(match.best.difference, 1),
        next_similarity=round(match.runner_up.similarity, 2),
        next_difference=round(match.runner_up.difference, 1),
    )


def _seen_in_target(erasure: Erasure) -> Json:
    return {"in_target": erasure.before.in_target} if erasure.before and erasure.before.in_target else {}
