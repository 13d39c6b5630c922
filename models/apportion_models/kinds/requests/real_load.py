"""Leave out of a reading the requests that say nothing of how busy a pod is: probes, and connections that stay open."""

from bisect import bisect_left, bisect_right
from dataclasses import replace

from apportion_models.domain.histogram import Histogram
from apportion_models.domain.sla import Sla
from apportion_models.kinds.requests.reading import RequestReading

# Under a shorter objective than this, a pod that is anywhere near busy serves far more requests than probes.
LEAST_OBJECTIVE_SECONDS = 2.0
MOST_PROBES_PER_POD_SECOND = 1.5
# A probe takes at most the first share of the objective. If no bucket is that fine, the first will do up to the second.
PROBE_SHARE, FIRST_BUCKET_SHARE = 1 / 1000, 1 / 16
# A request that takes this many times the judged latency, or the objective, is an outlier. That holds only while such
# requests are at most this share or this many, since more are a sign of overload.
OUTLIER_FACTOR, MOST_OUTLIER_SHARE, FEW_OUTLIERS = 4, 0.1, 2.5


def without_outliers(reading: RequestReading, sla: Sla, window_seconds: float) -> RequestReading:
    """The buckets give only an estimate of the others' mean, so the true mean stands if it is lower."""
    histogram, latency_seconds = reading.histogram, reading.latency_seconds
    if histogram is None or not latency_seconds:
        return reading
    longest_seconds = OUTLIER_FACTOR * min(latency_seconds, sla.middle_seconds)
    last = min(bisect_left(histogram.edges_seconds, longest_seconds), len(histogram.shares) - 1)
    if last < 0 or histogram.shares[last] >= 1 or histogram.edges_seconds[last] < longest_seconds / OUTLIER_FACTOR:
        return reading
    within = histogram.shares[last]
    if 1 - within > MOST_OUTLIER_SHARE and (1 - within) * reading.successes_per_second * window_seconds > FEW_OUTLIERS:
        return reading
    mean_seconds = histogram.summed_seconds(last + 1) / within if within else longest_seconds
    return replace(
        reading,
        mean_latency_seconds=min(mean_seconds, histogram.mean_seconds),
        latency_seconds=min(latency_seconds, longest_seconds),
    )


def without_probes(reading: RequestReading, sla: Sla, pods: float) -> RequestReading:
    """A pod that takes seconds over a request may get more probes than requests, and each new pod brings more."""
    histogram, objective_seconds, successes = reading.histogram, sla.middle_seconds, reading.successes_per_second
    if objective_seconds < LEAST_OBJECTIVE_SECONDS or not (histogram and histogram.shares and successes):
        return reading
    bucket = max(bisect_right(histogram.edges_seconds, PROBE_SHARE * objective_seconds) - 1, 0)
    edge_seconds = histogram.edges_seconds[bucket]
    share = min(histogram.shares[bucket], MOST_PROBES_PER_POD_SECOND * pods / successes)
    if share == 0 or edge_seconds > FIRST_BUCKET_SHARE * objective_seconds:
        return reading

    probes, rest = share * successes, _slower_part(histogram, share)
    latest, requests = reading.latest_requests_per_second, reading.requests_per_second - probes
    if latest is not None:
        # Probes come in bunches, so where they are most of the requests the newest rate says little of the others.
        latest = max(requests + (1 - share) * (latest - reading.requests_per_second), 0.0)
    if rest is None:
        failures = reading.failures_per_second or 0.0
        return RequestReading(failures, reading.failures_per_second, customers=reading.customers)
    return replace(
        reading,
        requests_per_second=requests,
        latest_requests_per_second=latest,
        histogram=rest,
        mean_latency_seconds=rest.mean_seconds,
        latency_seconds=rest.mean_seconds if sla.quantile is None else rest.quantile(sla.quantile),
    )


def _slower_part(histogram: Histogram, share: float) -> Histogram | None:
    """The histogram without its fastest `share`, or None if nothing is left.

    Probes take next to no time, however wide their bucket, so the time spent in all requests stays as it was.
    """
    if share > 1 - 1e-6:
        return None
    mean_seconds = histogram.mean_seconds / (1 - share)
    shares = tuple([max(within - share, 0.0) / (1 - share) for within in histogram.shares])
    return Histogram(histogram.edges_seconds, shares, mean_seconds)
