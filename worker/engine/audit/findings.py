"""What the audit says."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

Level = Literal["output_only", "audited", "exact"]
LEVELS: tuple[Level, ...] = ("output_only", "audited", "exact")

Verdict = Literal["pass", "fail", "inconclusive", "by_construction", "skipped"]


def reaches(level: Level | None, minimum: Level) -> bool:
    return level is not None and LEVELS.index(level) >= LEVELS.index(minimum)


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    reason: str
    figure: float | None = None
    threshold: float | None = None
    sample: dict[str, int] = field(default_factory=dict)
    details: dict[str, float] = field(default_factory=dict)

    @property
    def holds(self) -> bool:
        return self.verdict not in ("fail", "inconclusive")

    def only_reported(self, why: str) -> Self:
        return self if self.verdict == "skipped" else replace(self, verdict="skipped", reason=f"{self.reason} {why}")
