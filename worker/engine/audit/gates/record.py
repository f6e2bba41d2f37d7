from worker.engine.audit.evidence import Evidence
from worker.engine.audit.findings import Finding
from worker.engine.audit.gate import Gate, register
from worker.engine.data.roster import fingerprint
from worker.engine.models.backbones import state_digest
from worker.engine.models.threshold import photos_for_threshold


@register
class Record(Gate):
    """The new version keeps nothing of the subjects, and an exact one was computed from the remaining photos alone."""

    name = "record"
    position = 99
    failure = "record_mismatch"
    on_exact = "binding"

    def judge(self, evidence: Evidence) -> Finding:
        trained = evidence.trained_on
        for_threshold = photos_for_threshold(evidence.candidate.network, evidence.candidate.roster)
        sample = {"training_photos": len(trained), "threshold_photos": len(for_threshold)}
        if fault := _fault(evidence):
            return Finding("fail", fault, sample=sample)
        if evidence.threshold_record != fingerprint(for_threshold["digest"].tolist()):
            return Finding("fail", "The photos that set the threshold are not among those that remain.", sample=sample)
        if evidence.record is None:
            return Finding("pass", "No photo or label of the subjects is kept.", sample=sample)
        others = evidence.candidate.recipe.also_reads(evidence.candidate)
        if evidence.record != fingerprint([*trained["digest"].tolist(), *others["digest"].tolist()]):
            return Finding("fail", "The photos that went into the weights are not the ones that remain.", sample=sample)
        used = len(trained.index.union(for_threshold.index).union(others.index))
        reason = f"The record of the {used:,} photos behind these weights holds none that was erased."
        if evidence.from_trainer:
            reason = f"The record of the {len(trained):,} photos that the trainer was given holds none that was erased."
        return Finding("pass", reason, sample=sample)


def _fault(evidence: Evidence) -> str | None:
    candidate, previous, subjects = evidence.candidate, evidence.removal.previous, evidence.removal.erased
    network, theirs = candidate.network, previous.roster.digests_of(subjects) | evidence.removal.photos
    if not subjects.isdisjoint(candidate.identities) or candidate.roster.table["digest"].isin(theirs).any():
        return "The new version still holds a photo or label of a subject."
    is_frozen = not previous.recipe.trains_backbone
    if is_frozen and state_digest(network.backbone.trunk.state_dict()) != previous.origin.backbone_sha256:
        return "The backbone is not the frozen one that made the stored features."
    if not set(network.card.expert_keys) <= set(candidate.recipe.parts_of(candidate)):
        return "An expert was trained on other photos than its shard has now."
    others = previous.roster.table[~previous.roster.table["identity"].isin(subjects)]
    if not (evidence.exact or evidence.removal.domain) and others["digest"].isin(theirs).any():
        return "A subject's photo is also filed under somebody else. No test covers that copy, so use retrain."
    return None
