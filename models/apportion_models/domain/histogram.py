"""Percentiles from a bucketed latency histogram."""

import math
from bisect import bisect_left
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Histogram:
    """The latencies of one window's successful requests."""

    edges_seconds: tuple[float, ...]
    """The finite upper bounds, rising."""
    shares: tuple[float, ...]
    """The share of requests at or under each edge."""
    mean_seconds: float

    def quantile(self, share: float) -> float:
        """The latency that `share` of requests stay within. Always on the true side of every edge.

        Within a bucket, latency is taken to thin out exponentially. Prometheus' histogram_quantile spreads
        it evenly, which reads a true 30 ms as 95 ms in a first bucket of 100 ms, and it never answers above
        the last edge, which hides overload.
        """
        bucket = bisect_left(self.shares, share)
        lower, beyond_lower = self._lower_end(bucket)
        upper = self.edges_seconds[bucket] if bucket < len(self.shares) else math.inf
        thinning = math.log(beyond_lower / max(1 - share, 1e-9))
        return min(upper, lower + self._decay_seconds(bucket) * max(thinning, 1e-6))

    def summed_seconds(self, buckets: int) -> float:
        """What the first so many buckets add to the mean, if each request lies in the middle of its own."""
        total = 0.0
        for index in range(buckets):
            start, beyond = self._lower_end(index)
            total += (beyond - 1 + self.shares[index]) * (start + self.edges_seconds[index]) / 2
        return total

    def _lower_end(self, bucket: int) -> tuple[float, float]:
        """A bucket's lower edge, and the share of requests beyond it."""
        return (self.edges_seconds[bucket - 1], 1 - self.shares[bucket - 1]) if bucket else (0.0, 1.0)

    def _decay_seconds(self, bucket: int) -> float:
        """The distance over which the share of slower requests falls by a factor of e."""
        lower, beyond_lower = self._lower_end(bucket)
        overflow = bucket == len(self.shares)
        width = math.inf if overflow else self.edges_seconds[bucket] - lower
        if not overflow and self.shares[bucket] < 1:
            fall = math.log(beyond_lower / (1 - self.shares[bucket]))
            return width / fall if fall > 0 else math.inf
        # The slowest bucket has no share beyond it to measure against, so ask the mean how far out it lies.
        from_mean = (self.mean_seconds - self.summed_seconds(bucket)) / beyond_lower - lower
        # With few requests out here the mean says little, and the neighbouring bucket's slope says more.
        from_neighbour = min(self._decay_seconds(bucket - 1), lower) if beyond_lower < 0.5 else 0.0
        return min(max(from_mean, from_neighbour, lower / 100), width / 3)
