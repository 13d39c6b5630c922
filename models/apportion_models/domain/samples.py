"""What Prometheus answers to a query, and the checks that every answer must pass."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.units import format_duration


# Not frozen, since that would make each of a tick's many thousands three times as dear to create.
@dataclass(slots=True)
class Sample:
    """One series' value at the time of a query."""

    labels: Mapping[str, str]
    value: float


Answer = list[Sample] | Problem


MAX_MEASUREMENT = 1e12
# A measured scrape interval is rounded to one of these, so that the message holds still.
USUAL_SCRAPE_SECONDS = (1, 2, 5, 10, 15, 20, 30, 60, 90, 120, 180, 300)
MAX_NAMED_LABELS, MAX_LABEL_CHARACTERS = 12, 64
Answers = Mapping[str, Sequence[Sample]]


class TooFewSamples(Problem):
    """The window may be too short for the scrape interval."""


class Unusable(Exception):
    """Raised by code that reads answers, when they make no reading. It carries the problem that status will show."""

    def __init__(self, reason: Reason, message: str, kind: type[Problem] = Problem) -> None:
        super().__init__(message)
        self.problem = kind(reason, message)


def scrape_seconds(answer: Answer) -> float | None:
    if isinstance(answer, Problem) or len(answer) != 1 or not 0 < (measured := answer[0].value) < math.inf:
        return None
    return min(USUAL_SCRAPE_SECONDS, key=lambda usual: abs(math.log(usual / measured)))


def window_too_short(window_seconds: float, scrape_seconds: float) -> Problem:
    return Problem(
        Reason.WINDOW_TOO_SHORT,
        f"The series are scraped about every {format_duration(scrape_seconds)}, too seldom for a window of "
        f"{format_duration(window_seconds)}. Set prometheus.window to {format_duration(4 * scrape_seconds)}.",
    )


def single(answers: Answers, queries: Mapping[str, str], role: str) -> float | None:
    """The one value of a user's query, or None when it has no series."""
    samples = answers.get(role, ())
    if len(samples) > 1:
        raise Unusable(
            Reason.AMBIGUOUS_DATA,
            f"{queries[role]} returns several series, which differ in {', '.join(differing_labels(samples))}. "
            "Aggregate them to one.",
        )
    require_measurements(samples, queries.get(role, ""))
    return samples[0].value if samples else None


def cut_to_single(samples: Sequence[Sample]) -> list[Sample]:
    """At most two small samples, of which `single` says what it would say of all."""
    if len(samples) < 2:
        return [Sample({}, sample.value) for sample in samples]
    return [Sample({}, samples[0].value), Sample(dict.fromkeys(differing_labels(samples), ""), samples[1].value)]


def differing_labels(samples: Sequence[Sample]) -> list[str]:
    pairs = Counter(pair for sample in samples for pair in sample.labels.items())
    names = {name[:MAX_LABEL_CHARACTERS] for (name, _), count in pairs.items() if count < len(samples)}
    return sorted(names)[:MAX_NAMED_LABELS]


def require_measurements(samples: Sequence[Sample], query: str) -> None:
    for sample in samples:
        if not 0 <= sample.value <= MAX_MEASUREMENT:
            raise Unusable(
                Reason.INVALID_DATA, f"{query} returns NaN, infinity, a negative or an absurdly large number."
            )
