"""Runs every gate, and says which level the candidate has earned."""

from dataclasses import asdict, dataclass
from typing import Any

import worker.engine.audit.gates  # noqa: F401
from worker.engine.audit.evidence import Evidence
from worker.engine.audit.findings import Finding, Level, reaches
from worker.engine.audit.gate import GATES, Gate
from worker.engine.errors import DivergedError


@dataclass(frozen=True)
class Audit:
    exact: bool
    findings: list[tuple[Gate[Any], Finding]]

    def objections(self, level: Level) -> list[tuple[Gate[Any], Finding]]:
        """What stands between the candidate and this level."""
        if self.exact:
            return [(gate, found) for gate, found in self.findings if gate.on_exact == "binding" and not found.holds]
        unmet = [(gate, found) for gate, found in self.findings if not found.holds]
        return [(gate, found) for gate, found in unmet if gate.needed_for and reaches(level, gate.needed_for)]

    @property
    def level(self) -> Level | None:
        levels: tuple[Level, ...] = ("exact",) if self.exact else ("audited", "output_only")
        return next((level for level in levels if not self.objections(level)), None)

    @property
    def losses(self) -> list[tuple[Gate[Any], Finding]]:
        """What a person must accept before an exact candidate is published."""
        failed = [(gate, found) for gate, found in self.findings if found.verdict == "fail"]
        return [(gate, found) for gate, found in failed if self.exact and gate.on_exact == "reviewed"]

    def report(self) -> list[dict[str, Any]]:
        return [
            {
                "name": gate.name,
                **asdict(finding),
                "failure": gate.failure if finding.verdict == "fail" else None,
                "judged": "before_rows_were_cut" if gate.before_cut else "published_weights",
                "binding": gate.on_exact != "reported" if self.exact else gate.needed_for is not None,
            }
            for gate, finding in self.findings
        ]


def audit(evidence: Evidence) -> Audit:
    tensors = (tensor for tensor in evidence.candidate.network.state_dict().values() if tensor.numel())
    # NaN propagates to the bounds, and finding them allocates nothing.
    if not all(bound.isfinite() for tensor in tensors if tensor.is_floating_point() for bound in tensor.aminmax()):
        raise DivergedError("The candidate holds weights that are not numbers.")
    result = Audit(evidence.exact, [])
    for gate in (each for each in GATES if each.applies(evidence)):
        moot = gate.costly and not evidence.exact and result.objections("audited")
        finding = Finding("skipped", "Not run, since the candidate had fallen short already.") if moot else None
        result.findings.append((gate, finding or gate.judge(evidence)))
    return result
