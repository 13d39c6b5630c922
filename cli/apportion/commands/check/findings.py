"""What a check can find."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from apportion_models.domain.problems import Explanation
from apportion_models.domain.reasons import Reason

Level = Literal["error", "warning", "note"]


class Finding(NamedTuple):
    level: Level
    reason: Reason
    message: str


@dataclass
class CheckedResource:
    """A resource, or a place in a file."""

    name: str
    findings: list[Finding] = field(default_factory=list)
    queries: dict[str, str] = field(default_factory=dict)

    def add(self, level: Level, found: Explanation | None) -> None:
        if found:
            self.findings.append(Finding(level, found.reason, found.message))
