"""How much of an app's pods and of the window its rates cover, and which pods get no traffic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from apportion_models.domain.observation import PodStatus
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers
from apportion_models.kinds.promql import POD_LABEL, Matcher, one_of, selector
from apportion_models.kinds.requests.freshness import whole_window_samples
from apportion_models.units import promql_duration

# A pod should have series once it has been Ready for one window, and a whole window of them after this many.
SETTLED_WINDOWS = 2
# A reading is doubted when more than this share of the settled pods' scrapes is missing.
MAX_MISSING_SHARE = 0.08
# A pod gets no traffic if it has less than this share of the busiest pod's. That leaves room for its probes.
IDLE_SHARE = 0.05
# Unless the busiest pod gets this many requests in the time that is looked at, another may get none by chance.
MIN_TELLING_REQUESTS = 50
# Pods that together carry more than this share of the load are not idle, however little each has.
MAX_IDLE_LOAD_SHARE = 0.1

_MISSED_SCRAPES = Problem(
    Reason.PARTIAL_DATA, "Some Ready pods have missed scrapes, so rates may read low. Check Prometheus' targets."
)
_UNKNOWN_PODS = Problem(
    Reason.PARTIAL_DATA,
    "Some Ready pods have no series, and Prometheus has no `up` series to tell whether they get no traffic or are "
    "not scraped.",
)


class PodCoverage(NamedTuple):
    """Each field is that of `RequestReading`."""

    reporting_pods: float
    silent_pods: int
    idle_pods: int
    doubt: Problem | None


def scrapes_by_pod(answers: Answers, pod_label: str) -> dict[str, float]:
    scrapes: dict[str, float] = {}
    for sample in answers["scrapes"]:
        name = sample.labels.get(pod_label, "")
        if sample.value > scrapes.get(name, 0):
            scrapes[name] = sample.value
    return scrapes


@dataclass(slots=True)
class Reporters:
    """The pods of an app that report their own requests."""

    scrapes: Mapping[str, float]
    """By pod, its samples in the window. Pods that have gone are included."""
    live: Mapping[str, PodStatus]
    now: float
    window_seconds: float

    @classmethod
    def of(
        cls, answers: Answers, pod_label: str, pods: Sequence[PodStatus], now: float, window_seconds: float
    ) -> Self | None:
        """None where an ingress or a mesh reports for the pods."""
        scrapes = scrapes_by_pod(answers, pod_label)
        named = scrapes.keys() | {sample.labels.get(pod_label) for sample in answers.get("ages", ())}
        if named.isdisjoint([pod.name for pod in pods]):
            return None
        return cls(scrapes, {pod.name: pod for pod in pods if not pod.terminating}, now, window_seconds)

    def scraped_query(self, namespace: Sequence[Matcher]) -> str | None:
        """PromQL for how many of the pods without series are scraped, and so have none for lack of requests.

        It is empty if the pods that do report have no `up` either, as when they push. A pod of a revision that
        reports nothing is not asked about, since that revision may have renamed the metric.
        """
        if not (silent := self._without_series()):
            return None
        reporting = {pod.revision: name for name, pod in self.live.items() if name in self.scrapes}
        if not (alike := [name for name in silent if self.live[name].revision in reporting]):
            return None
        theirs, others = (
            selector("up", [*namespace, one_of(POD_LABEL, names)]) for names in (alike, [*reporting.values()])
        )
        # Prometheus would serve an `up` for five minutes after the samples had stopped coming.
        lately = f"last_over_time({theirs}[{promql_duration(self.window_seconds)}])"
        return f"count(min by ({POD_LABEL}) ({lately}) == 1) or count({others}) * 0"

    def scraped_shares(self) -> dict[str, float]:
        """By pod, how much of the window its samples cover."""
        most = max(self.scrapes.values(), default=0.0)
        # A window's edge may cut one scrape off any pod, which is no loss. One scrape alone gives no rate.
        return {name: (n > 1) * (1.0 if n >= most - 1 else n / most) for name, n in self.scrapes.items()}

    def serving_shares(self) -> dict[str, float]:
        """A pod is scraped while it starts, but serves only once it is Ready."""
        shares = self.scraped_shares()
        for name, share in shares.items():
            if pod := self.live.get(name):
                ready_seconds = 0 if pod.ready_since is None else max(self.now - pod.ready_since, 0)
                shares[name] = min(share, ready_seconds / self.window_seconds)
        return shares

    def settled(self) -> list[str]:
        """The pods with series that should have a whole window of them."""
        return [name for name in self._ready_for(SETTLED_WINDOWS) if name in self.scrapes]

    def coverage(self, answers: Answers, latest: Mapping[str, float], scrape_seconds: float) -> PodCoverage:
        """`latest` has the newest rate of each live pod."""
        shares, seen = self.serving_shares(), self.settled()
        silent, scraped, doubt = len(self._without_series()), 0, None
        if len(seen) - sum([shares[name] for name in seen]) > MAX_MISSING_SHARE * len(seen):
            doubt = _MISSED_SCRAPES
        if answers.get("scraped"):
            scraped = min(int(answers["scraped"][0].value), silent)
        elif "scraped" in answers:
            silent, doubt = 0, _UNKNOWN_PODS
        # A pod that has missed its last scrape has no newest rate either.
        whole = whole_window_samples(scrape_seconds, self.window_seconds)
        idle = _idle([name for name in seen if self.scrapes[name] >= whole], latest, scrape_seconds)
        reporting = sum(shares.values()) - sum([shares[name] for name in idle])
        # A pod without series has had no request in the whole window, which takes less traffic to mean something.
        if max(latest.values(), default=0.0) * self.window_seconds < MIN_TELLING_REQUESTS:
            return PodCoverage(reporting + scraped, silent - scraped, 0, doubt)
        return PodCoverage(reporting, silent - scraped, len(idle) + scraped, doubt)

    def _without_series(self) -> list[str]:
        return [name for name in self._ready_for(1) if name not in self.scrapes]

    def _ready_for(self, windows: int) -> list[str]:
        before = self.now - windows * self.window_seconds
        return [name for name, pod in self.live.items() if pod.ready_since and pod.ready_since < before]


def _idle(pods: Sequence[str], latest: Mapping[str, float], scrape_seconds: float) -> list[str]:
    """Those of these pods that get next to no requests, if there is enough traffic to tell."""
    busiest = max(latest.values(), default=0.0)
    if busiest * scrape_seconds < MIN_TELLING_REQUESTS:
        return []
    idle = [name for name in pods if latest.get(name, 0.0) < IDLE_SHARE * busiest]
    carried = sum([latest.get(name, 0.0) for name in idle])
    return idle if carried <= MAX_IDLE_LOAD_SHARE * sum(latest.values()) else []
