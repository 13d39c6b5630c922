"""Turn the twin's means into a whole reading, by borrowing from a real window that was like it.

No formula gives the spread of a model server's latencies, or how they vary by chance from one window to the next. So
each window of the twin takes the histograms of a real one with a like load, stretched by what the formulas make of the
difference between the two.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from apportion_models.arrays import Flags, Floats
from apportion_models.backtest.token_batches import TokenFlow
from apportion_models.backtest.token_history import TokenHistory
from apportion_models.backtest.token_replica import BatchRoom
from apportion_models.domain.histogram import Histogram
from apportion_models.kinds.tokens.reading import TokenReading

# A window borrows from one of the real ones that are most like it: from this share of them, or this many.
NEAR_SHARE, MIN_NEAR = 0.03, 20
# Twice the requests count as much as this difference in utilisation. Chance matters less where there are more.
UTILISATION_PER_DOUBLING = 0.03
# A histogram is stretched by way of the latencies that these shares of requests exceed, as negative logs.
_THINNINGS = np.array([0.001, 0.02, 0.1, 0.25, 0.5, 0.8, 1.2, 1.7, 2.3, 3.0, 3.8, 4.6, 5.7, 6.9, 9.2])


class Lender:
    """A real window, with what the twin made of it."""

    def __init__(self, reading: TokenReading, flow: TokenFlow) -> None:
        self.reading, self.flow = reading, flow

    @cached_property
    def _shapes(self) -> dict[Histogram, tuple[Floats, Floats]]:
        histograms = self.reading.first_token, self.reading.between_tokens, self.reading.whole_request
        return {histogram: _shape(histogram) for histogram in histograms if histogram}

    def stretched(self, histogram: Histogram | None, factor: float, later_seconds: float = 0.0) -> Histogram | None:
        """One of its histograms, with each latency multiplied and then put off."""
        if histogram is None:
            return None
        latencies, thinnings = self._shapes[histogram]
        at_edges = np.interp(histogram.edges_seconds, latencies * factor + later_seconds, thinnings, 0, np.inf)
        shares = tuple((-np.expm1(-at_edges)).tolist())
        return Histogram(histogram.edges_seconds, shares, histogram.mean_seconds * factor + later_seconds)


def _shape(histogram: Histogram) -> tuple[Floats, Floats]:
    """Rising latencies, with the negative log of the share beyond each. It passes through every edge."""
    points = [(histogram.quantile(-np.expm1(-thinning)), thinning) for thinning in _THINNINGS.tolist()]
    edges = zip(histogram.edges_seconds, histogram.shares, strict=True)
    points += [(edge, -np.log1p(-share)) for edge, share in edges if 1e-3 < share < 1 - 1e-4]
    latencies, thinnings = np.array(sorted(points)).T
    return latencies, thinnings


class Likeness:
    """The real windows that can be borrowed from."""

    def __init__(self, history: TokenHistory, room: BatchRoom, flows: Sequence[TokenFlow], usable: Flags) -> None:
        self._history, self._room, self._windows = history, room, np.flatnonzero(usable)
        pairs = ((history.readings[window], flows[window]) for window in self._windows.tolist())
        self._lenders = [Lender(reading, flow) for reading, flow in pairs if reading]
        self._utilisations, self._sizes = np.array([_place(lender.flow) for lender in self._lenders]).T
        self._near = min(max(round(NEAR_SHARE * len(self._lenders)), MIN_NEAR), len(self._lenders) - 1)
        self._draws = np.random.default_rng(0).integers(self._near, size=len(flows))
        self._counts_failures = any(reading and reading.failures_per_second is not None for reading in history.readings)

    def lender(self, window: int, flow: TokenFlow) -> Lender:
        """Never the window itself, so that the twin can be tested on it."""
        utilisation, size = _place(flow)
        distances = np.abs(self._utilisations - utilisation) + np.abs(self._sizes - size)
        distances[self._windows == window] = np.inf
        draw = self._draws[window]
        return self._lenders[int(np.argpartition(distances, draw)[draw])]

    def reading(self, lender: Lender, flow: TokenFlow, latest: TokenFlow) -> TokenReading:
        """`flow` is a window, and `latest` its last tick."""
        real, like, room = lender.reading, lender.flow, self._room
        engines, served = max(flow.engines, 1e-9), flow.started > 1e-9
        first, between = flow.first_seconds / like.first_seconds, flow.between_seconds / like.between_seconds
        whole = flow.whole_seconds / like.whole_seconds
        fuller = flow.running / engines / (like.running / like.engines)
        limit = float(room.places_for(flow.kv_tokens / max(flow.running, 1e-9)))

        def batch(size: float | None) -> float | None:
            return None if size is None else min(size * fuller, limit)

        full = flow.waiting > 0 and real.most_running is not None
        return TokenReading(
            started_per_second=flow.started,
            prompt_tokens_per_second=flow.prompt_tokens,
            generated_tokens_per_second=flow.generated_tokens,
            running=min(real.running / real.engines * fuller, limit) * engines,
            waiting=flow.waiting + served * real.waiting / real.engines * engines * min(fuller, 1),
            engines=flow.engines,
            reporting_pods=flow.engines / self._history.engines_per_replica,
            waiting_growth_per_second=flow.waiting_growth,
            failures_per_second=flow.failures if self._counts_failures or flow.failures else None,
            cached_tokens_per_second=None if real.cached_tokens_per_second is None else flow.cached_tokens,
            kv_cache_share=room.kv_tokens and min(flow.kv_tokens / engines / room.kv_tokens, 1.0),
            most_running=limit if full else batch(real.most_running),
            running_while_queued=limit if full else batch(real.running_while_queued),
            latest_prompt_tokens_per_second=latest.prompt_tokens,
            latest_generated_tokens_per_second=latest.generated_tokens,
            first_token=lender.stretched(real.first_token if served else None, first, flow.backlog_seconds),
            between_tokens=lender.stretched(real.between_tokens if flow.generated_tokens > 1e-3 else None, between),
            whole_request=lender.stretched(real.whole_request if served else None, whole, flow.backlog_seconds),
        )


def _place(flow: TokenFlow) -> tuple[float, float]:
    return flow.utilisation, UTILISATION_PER_DOUBLING * float(np.log2(flow.started + 1e-3))
