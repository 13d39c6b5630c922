"""What a check can find."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from apportion_models.domain.problems import Problem

Level = Literal["error", "warning", "note"]


class Finding(NamedTuple):
    level: Level
    reason: str
    message: str


@dataclass
class CheckedResource:
    """A resource, or a place in a file."""

    name: str
    findings: list[Finding] = field(default_factory=list)
    queries: dict[str, str] = field(default_factory=dict)

    def add(self, level: Level, problem: Problem | None) -> None:
        if problem:
            self.findings.append(Finding(level, problem.reason, problem.message))
