"""The figures of one pod of a model server, and the tokens and failures that follow from them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion_models.domain.samples import Answers, Sample, require_measurements
from apportion_models.kinds.requests import counters, freshness
from apportion_models.kinds.requests.family import both_spellings
from apportion_models.kinds.tokens.presets import Measure

_Figures = dict[Measure, float]


class TokenRates(NamedTuple):
    """In each second."""

    prompt: float
    """Without the cached ones."""
    cached: float | None
    generated: float


@dataclass(slots=True)
class PodFigures:
    """One pod's part of the answers. A figure that has no series is absent."""

    rates: _Figures = field(default_factory=dict)
    """Summed over its engines, as is the next."""
    latest: _Figures = field(default_factory=dict)
    engines: defaultdict[tuple[str | None, ...], _Figures] = field(default_factory=lambda: defaultdict(dict))
    """The gauges of each."""

    def gauges(self, figure: Measure) -> list[float]:
        return [gauges[figure] for gauges in self.engines.values() if figure in gauges]

    def tokens(self) -> TokenRates:
        return self._tokens(self.rates)

    def latest_tokens(self) -> TokenRates | None:
        return self._tokens(self.latest) if self.latest else None

    @property
    def started_per_second(self) -> float:
        return max(self.rates.get(Measure.STARTED, 0.0) - self.rates.get(Measure.BROKEN, 0.0), 0.0)

    @property
    def failures_per_second(self) -> float:
        """Callers also leave because they have read enough, so they count only while the queue never empties."""
        rates, queued = self.rates, any(self.gauges(Measure.LEAST_WAITING))
        return (
            rates.get(Measure.BROKEN, 0.0) + rates.get(Measure.REFUSED, 0.0) + queued * rates.get(Measure.HUNG_UP, 0.0)
        )

    @property
    def works(self) -> bool:
        return any(self.tokens()) or bool(self.rates.get(Measure.STARTED) or self.rates.get(Measure.GAPS))

    @property
    def holds_requests(self) -> bool:
        return any(self.gauges(Measure.MOST_RUNNING)) or any(self.gauges(Measure.WAITING_NOW))

    @property
    def stalled(self) -> bool:
        """It had requests in every sample of the window, and made no token."""
        held = any(self.gauges(Measure.LEAST_RUNNING)) or any(self.gauges(Measure.LEAST_WAITING))
        return held and not self.works

    def _tokens(self, counts: _Figures) -> TokenRates:
        if Measure.STEP_PROMPT in counts or Measure.STEP_GENERATED in counts:
            stepped = (Measure.STEP_PROMPT, Measure.STEP_CACHED, Measure.STEP_GENERATED)
            return TokenRates(*(counts.get(figure, 0.0) for figure in stepped))
        prompt, cached = counts.get(Measure.PROMPT, 0.0), counts.get(Measure.CACHED)
        if cached is None and (share := self._cache_hit_share()) is not None:
            cached = share * prompt
        return TokenRates(max(prompt - (cached or 0.0), 0.0), cached, counts.get(Measure.GENERATED, 0.0))

    def _cache_hit_share(self) -> float | None:
        if (lookups := self.rates.get(Measure.CACHE_LOOKUPS)) is not None and Measure.CACHE_HITS in self.rates:
            hits = self.rates[Measure.CACHE_HITS] + self.rates.get(Measure.REMOTE_CACHE_HITS, 0.0)
            return lookups and min(hits / lookups, 1.0)
        shares = self.gauges(Measure.CACHE_HIT_SHARE)
        return min(sum(shares) / len(shares), 1.0) if shares else None


def figures_by_pod(answers: Answers, pod_label: str, engine_label: str) -> Mapping[str, PodFigures]:
    """Raises `Unusable` if one of them is no measurement."""
    pods: defaultdict[str, PodFigures] = defaultdict(PodFigures)
    engine_key = (*freshness.PROCESS_LABELS, *both_spellings(engine_label))
    for role in ("gauges", "rates", "latest"):
        for sample in answers.get(role, ()):
            name, figure = sample.labels.get(pod_label, ""), Measure(counters.check_name(sample))
            size = Sample({}, abs(sample.value)) if figure == Measure.WAITING_GROWTH else sample
            require_measurements([size], f"The query for the figure {figure}")
            if role == "gauges":
                pods[name].engines[tuple(map(sample.labels.get, engine_key))][figure] = sample.value
            else:
                sums = pods[name].rates if role == "rates" else pods[name].latest
                sums[figure] = sums.get(figure, 0.0) + sample.value
    return dict(pods)
