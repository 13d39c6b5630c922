"""How old an app's newest samples are, and how far back its queries must look to see a whole window.

`rate` stretches only a little past the last sample, so samples that arrive late read as less traffic.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from apportion_models.domain.samples import Sample
from apportion_models.kinds.promql import EXPORTED
from apportion_models.units import promql_duration

INTERVAL = "interval"
# The advised number. An app's scrape interval is taken to follow from it until it has been measured.
SCRAPES_PER_WINDOW = 4
# Prometheus stretches a rate to the end of its window if the last sample is at most this many intervals old.
ON_TIME_INTERVALS = 1.1
# A series whose last sample is older than this many intervals has ended, though no marker may say so.
ENDED_INTERVALS = 1.25
# A measured interval replaces the known one only if it differs by more, so that jitter does not change the queries.
INTERVAL_TOLERANCE = 0.1
# Beside the pod's, the labels that name the process that a series comes from.
PROCESS_LABELS = ("instance", EXPORTED + "instance")


class Grouping(Protocol):
    def __call__(self, operator: str, vector: str, *by: str) -> str:
        """Aggregate for each app, and by these further labels."""


def fresh(series: str, scrape_seconds: float) -> str:
    """PromQL for those of the series that have not ended. Pushed series are served for five minutes after they do."""
    return f"count_over_time({series}[{promql_duration(ENDED_INTERVALS * scrape_seconds)}])"


def on_time_seconds(scrape_seconds: float, window_seconds: float) -> float:
    """The greatest age at which a rate is still right. The window must also hold the two samples that it needs."""
    return min(ON_TIME_INTERVALS * scrape_seconds, max(window_seconds - scrape_seconds, scrape_seconds))


def ages_query(series: str, scrape_seconds: float, window_seconds: float, grouped: Grouping, pod_label: str) -> str:
    """The age of the newest sample of each process that is late, and of the newest sample of all."""
    age, on_time = f"time() - timestamp({series})", on_time_seconds(scrape_seconds, window_seconds)
    return f"{grouped('min', age, pod_label, *PROCESS_LABELS)} > {on_time:g} or {grouped('min', age)}"


def interval_query(series: str, window_seconds: float, grouped: Grouping) -> str:
    """The time from the last sample before the window to the last within it, for each sample in between."""
    window, before = promql_duration(window_seconds), promql_duration(window_seconds + 0.001)
    span = f"timestamp({series}) - timestamp({series} offset {before})"
    # The median, since a missed scrape lengthens a series' interval and jitter may shorten it.
    return grouped("median", f"({span}) / count_over_time({series}[{window}]) > 0")


def scrape_interval(known_seconds: float, measured_seconds: float | None) -> float:
    if measured_seconds is None or not 0.01 <= measured_seconds < math.inf:
        return known_seconds
    same = abs(measured_seconds / known_seconds - 1) <= INTERVAL_TOLERANCE
    return known_seconds if same else float(f"{measured_seconds:.2g}")


def whole_window_samples(scrape_seconds: float, window_seconds: float) -> int:
    """The fewest samples that a series has in a window that it covers whole."""
    return math.floor(window_seconds / scrape_seconds + 0.05)


class Lateness(NamedTuple):
    """What the ages of an app's samples say."""

    age_seconds: float
    """Of the newest sample of the slowest process that still reports."""
    lagging: int
    """How many other processes have samples that stop within the window. They have ended, or are later still."""
    stopped: int
    """How many have none in the window, though Prometheus still serves their last."""

    def delay_needed(self, scrape_seconds: float, window_seconds: float) -> float:
        if self.age_seconds <= on_time_seconds(scrape_seconds, window_seconds):
            return 0.0
        return _in_steps(self.age_seconds - scrape_seconds, window_seconds)

    def delay_to_keep(self, delay_seconds: float, scrape_seconds: float, window_seconds: float) -> float:
        """The age swings by an interval with each scrape, so a delay is lowered only to what covers all of it."""
        needed = self.delay_needed(scrape_seconds, window_seconds)
        return needed and max(needed, min(delay_seconds, _in_steps(self.age_seconds, window_seconds)))


def _in_steps(seconds: float, window_seconds: float) -> float:
    """Rounded up, so that apps with nearly the same delay are still read together."""
    step = window_seconds / SCRAPES_PER_WINDOW
    return math.ceil(seconds / step) * step


def lateness(
    ages: Sequence[Sample],
    pod_label: str,
    live_pods: Collection[str],
    scrape_seconds: float,
    window_seconds: float,
    delay_seconds: float,
) -> Lateness:
    """The processes of `live_pods` are waited for, up to a window. Of any other, only the age can tell."""
    newest = min(sample.value for sample in ages)
    age, lagging, stopped = newest, 0, 0
    for sample in ages:
        awaited = (
            sample.value <= newest + ON_TIME_INTERVALS * scrape_seconds or sample.labels.get(pod_label, "") in live_pods
        )
        if awaited and sample.value < window_seconds:
            age = max(age, sample.value)
        elif sample.value < window_seconds + delay_seconds:
            lagging += 1
        else:
            stopped += 1
    return Lateness(age, lagging, stopped)
