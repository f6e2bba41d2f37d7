"""What the ledger is told of an attempt, and whether its candidate is published."""

import shutil
from dataclasses import asdict, dataclass

from app.core.tables import Json
from app.jobs import outcomes
from app.jobs.leases import Lease
from app.jobs.runs import Run
from expunge.schemas.enums import Level, Question, Status
from worker.engine.audit.findings import Level as EngineLevel
from worker.engine.audit.findings import reaches
from worker.engine.pipeline import Attempt, Audited
from worker.engine.versions.version import Version

UNUSABLE = "Its data cannot be used. The cause may name subjects, so only compliance and admin tokens are shown it."


@dataclass(frozen=True)
class Objection:
    """Why a candidate is not published."""

    status: Status
    reason: str
    question: Question | None = None
    findings: Json | None = None


def minimum_level(lease: Lease, run: Run) -> EngineLevel:
    return "output_only" if Question.OUTPUT_ONLY in run.waivers else lease.model.min_level.value


def weigh(lease: Lease, run: Run, attempt: Attempt) -> Objection | None:
    """Puts the attempt on record."""
    objection = _objection(lease, run, attempt)
    audited = attempt.result if isinstance(attempt.result, Audited) else None
    level = audited and audited.audit.level
    report = {
        "method": attempt.method.name,
        "settings": asdict(attempt.method),
        "seed": run.seed,
        "seconds": round(attempt.seconds, 3),
        "subjects": len(run.subjects),
        "candidate_sha256": audited and audited.version.sha256,
        "level": level,
        "passed": objection is None,
        "reason": objection.reason if objection else f"The candidate earned the level {level}.",
        "gates": audited.audit.report() if audited else [],
    }
    outcomes.record_attempt(lease, report, approximate=not attempt.method.exact)
    return objection


def _objection(lease: Lease, run: Run, attempt: Attempt) -> Objection | None:
    if isinstance(attempt.result, str) and attempt.private:
        return Objection(Status.ROLLED_BACK, UNUSABLE, findings={"fault": attempt.result})
    if isinstance(attempt.result, str):
        return Objection(Status.ROLLED_BACK, attempt.result)
    audit, minimum = attempt.result.audit, minimum_level(lease, run)
    if not reaches(audit.level, minimum):
        # One plain reason, and a failure before anything inconclusive. The attempt lists every gate.
        reason = min((found for _, found in audit.objections(minimum)), key=lambda each: each.verdict != "fail").reason
        acceptable = audit.level == "output_only" and lease.model.min_level != Level.EXACT
        return Objection(Status.ROLLED_BACK, reason, Question.OUTPUT_ONLY if acceptable else None)
    if audit.losses and Question.ACCURACY_LOSS not in run.waivers:
        losses = " ".join(finding.reason for _, finding in audit.losses)
        if not attempt.method.full:
            return Objection(Status.ROLLED_BACK, losses)
        reason = f"The erasure is exact, but costly. {losses} An admin can accept that, retry, or retire the model."
        return Objection(Status.NEEDS_REVIEW, reason, Question.ACCURACY_LOSS)
    return None


def refuse(lease: Lease, objection: Objection) -> None:
    shutil.rmtree(lease.folder, ignore_errors=True)
    outcomes.stop(lease, objection.status, objection.reason, objection.question, objection.findings)


def destroyed(number: int, previous: Version, kept: Version | None) -> Json:
    return {
        "version": number,
        "weights_sha256": None if kept and kept.sha256 == previous.sha256 else previous.sha256,
        "cached_photos": len(previous.roster.table) - (len(kept.roster.table) if kept else 0),
        "head_rows": len(previous.network.card.labels) - (len(kept.network.card.labels) if kept else 0),
    }


def unsettled_gates(audited: Audited) -> list[str]:
    names = ", ".join(gate.name for gate, found in audited.audit.findings if found.verdict == "inconclusive")
    return [f"These gates had too little to go on, and the level does not rest on them: {names}."] if names else []
