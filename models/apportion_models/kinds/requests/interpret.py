"""Turn one app's samples into a Reading, or say why they make none."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence

from apportion_models.domain.histogram import Histogram
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Sample, TooFewSamples, Unusable, require_measurements, single
from apportion_models.kinds.requests import counters
from apportion_models.kinds.requests.family import HistogramFamily
from apportion_models.kinds.requests.reading import RequestReading

UNIT_SECONDS = {"seconds": 1.0, "milliseconds": 0.001}


def require_fresh(answers: Answers, queries: Mapping[str, str], oldest: float) -> None:
    """Refuse a sample from before `oldest`, which Prometheus would serve for five minutes as if it were new.

    Only a query that is a plain selector shows its sample's time, so any other passes.
    """
    if any(sample.value < oldest for sample in answers.get("sampled", ())):
        raise Unusable(
            Reason.STALE_DATA, f"The newest sample of {queries['requests']} is old. Check its exporter or rule."
        )


def no_data(query: str) -> Unusable:
    return Unusable(Reason.NO_DATA, f"No series for {query}. If that means idle, set spec.metrics.whenEmpty to Idle.")


def too_few_scrapes(query: str) -> Unusable:
    return Unusable(
        Reason.NO_DATA,
        f"The window holds only one scrape, too few for {query}. If this lasts, make "
        "the pool's prometheus.window at least four scrape intervals.",
        TooFewSamples,
    )


def from_queries(unit: str, answers: Answers, queries: Mapping[str, str]) -> RequestReading | None:
    """None when there are no series at all."""
    rate = single(answers, queries, "requests")
    if rate is None:
        return None
    # A failure counter has no series until the first failure.
    failures = min(single(answers, queries, "failures") or 0.0, rate) if "failures" in queries else None
    if rate == (failures or 0):
        return RequestReading(rate, failures)  # With no successes, latency is NaN or absent, and that is no fault.
    latencies = []
    for role in ("mean", "percentile" if "percentile" in queries else "mean"):
        if (latency := single(answers, queries, role)) is None:
            raise Unusable(Reason.NO_DATA, f"No series for {queries[role]}, although there is traffic.")
        latencies.append(latency * UNIT_SECONDS[unit])
    return RequestReading(rate, failures, latencies[0], latencies[1])


def from_histogram(
    family: HistogramFamily,
    unit: str,
    quantile: float | None,
    answers: Answers,
    queries: Mapping[str, str],
    most_per_second: float = math.inf,
) -> RequestReading | None:
    """None when there are no series at all.

    `most_per_second` caps the rates. VictoriaMetrics gives a series that covers only a part of the window its full
    rate, so after a rollout the old pods and the new would each be counted for all of it.
    """
    failed = answers.get("failures", ()) if family.failures else ()
    if not answers["buckets"] and not failed:
        return _without_buckets(family, answers, queries)
    for role in ("buckets", "seconds", "failures", "countedFailures"):
        require_measurements(answers.get(role, ()), queries.get(role, ""))

    unit_seconds = UNIT_SECONDS[unit]
    rates = bucket_rates(family, answers["buckets"], queries["buckets"], unit_seconds)
    if rates and (math.inf not in rates or not answers["seconds"]):
        raise Unusable(Reason.INVALID_DATA, f"The histogram {family.histogram} lacks its +Inf bucket or its _sum.")
    timed, failures = rates.pop(math.inf, 0.0), None
    if failed or any(matcher.label in sample.labels for matcher in family.failures for sample in answers["seconds"]):
        failures = sum(sample.value for sample in failed)
    total = timed + (failures or 0.0)
    scale = most_per_second / total if total > 1.001 * most_per_second else 1.0
    if family.failure_counter and (counted := answers.get(family.counter_role)):  # The histogram holds these too.
        failures = max(sum(sample.value for sample in counted), failures or 0.0)
        total = max(total, failures)
    total, failures = total * scale, failures and failures * scale
    if timed == 0:
        return RequestReading(total, failures)

    mean_seconds = sum(sample.value for sample in answers["seconds"]) * unit_seconds / timed
    histogram = histogram_of(rates, timed, mean_seconds)
    latency = mean_seconds if quantile is None else histogram.quantile(quantile)
    return RequestReading(total, failures, mean_seconds, latency, histogram)


def histogram_of(rates: Mapping[float, float], total: float, mean_seconds: float) -> Histogram:
    """`rates` has the requests at or under each finite edge."""
    edges, shares, share = sorted([edge for edge in rates if edge > 0]), [], 0.0
    for edge in edges:
        if share < 1:
            share = max(share, round(min(rates[edge] / total, 1.0), 9))
        shares.append(share)
    return Histogram(tuple(edges), tuple(shares), mean_seconds)


def _without_buckets(family: HistogramFamily, answers: Answers, queries: Mapping[str, str]) -> RequestReading | None:
    if not answers["scrapes"]:
        return None
    if all(sample.value < 2 for sample in answers["scrapes"]):
        raise too_few_scrapes(queries["buckets"])
    if family.excluded and counters.checked(answers, counters.COUNTED) is None:  # It has had no other requests yet.
        return RequestReading(0.0, 0.0 if "failures" in queries else None)
    raise Unusable(Reason.NO_DATA, f"No series for {queries['buckets']}: the metric has a count but no buckets.")


def bucket_rates(
    family: HistogramFamily, buckets: Sequence[Sample], query: str, unit_seconds: float
) -> dict[float, float]:
    """By edge in seconds, from one app's answer to `family.buckets`."""
    if family.native and family.named_by:
        return _joined(buckets, family.named_by[0], query, unit_seconds)
    return by_edge(buckets, query, unit_seconds)


def by_edge(buckets: Sequence[Sample], query: str, unit_seconds: float) -> dict[float, float]:
    rates: dict[float, float] = {}
    try:
        for sample in buckets:
            # By value, since Prometheus 2 and 3 spell the same edge "1" and "1.0".
            edge = float(sample.labels["le"]) * unit_seconds
            rates[edge] = rates.get(edge, 0.0) + sample.value
    except (KeyError, ValueError):
        raise Unusable(Reason.INVALID_DATA, f"{query} returns a series whose le label is not a number.") from None
    return rates


def _joined(buckets: Sequence[Sample], label: str, query: str, unit_seconds: float) -> dict[float, float]:
    """Add up native histograms that differ in `label`. Each shows only its edges in use, and is flat in between."""
    parts: dict[str | None, list[Sample]] = {}
    for sample in buckets:
        parts.setdefault(sample.labels.get(label), []).append(sample)
    each = [by_edge(part, query, unit_seconds) for part in parts.values()]
    total = dict.fromkeys((edge for rates in each for edge in rates), 0.0)
    for rates in each:
        edges = sorted(rates)
        for edge in total:
            if below := bisect_right(edges, edge):
                total[edge] += rates[edges[below - 1]]
    return total
