"""Turn one app's samples into a Reading, or say why they make none."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import PodStatus
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Sample, TooFewSamples, Unusable, require_measurements, single
from apportion_models.kinds.requests.presets import failure_counter
from apportion_models.kinds.requests.promql import POD_LABEL
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.specs.app import Metrics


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


def _seconds_per_unit(metrics: Metrics) -> float:
    return 0.001 if metrics.unit == "milliseconds" else 1.0


def from_queries(metrics: Metrics, answers: Answers, queries: Mapping[str, str]) -> RequestReading | None:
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
        latencies.append(latency * _seconds_per_unit(metrics))
    return RequestReading(rate, failures, latencies[0], latencies[1])


def from_histogram(
    metrics: Metrics, quantile: float | None, answers: Answers, queries: Mapping[str, str]
) -> RequestReading | None:
    """None when there are no series at all."""
    failed = answers.get("failures", ())
    if not answers["buckets"] and not failed:
        if any(sample.value > 1 for sample in answers["scrapes"]):
            raise Unusable(
                Reason.NO_DATA, f"No series for {queries['buckets']}: the metric has a count but no buckets."
            )
        if any(sample.value for sample in answers["scrapes"]):
            raise Unusable(
                Reason.NO_DATA,
                f"The window holds only one scrape, too few for {queries['buckets']}. If this lasts, make "
                "the pool's prometheus.window at least four scrape intervals.",
                TooFewSamples,
            )
        if answers["scrapes"]:  # Each counts 0 samples: the series exist, but have none within the window.
            message = (
                f"The samples for {queries['buckets']} are older than the window. Check the exporter's timestamps."
            )
            raise Unusable(Reason.STALE_DATA, message, TooFewSamples)
        return None
    for role in ("buckets", "seconds", "failures"):
        require_measurements(answers.get(role, ()), queries.get(role, ""))

    unit_seconds = _seconds_per_unit(metrics)
    rates = _by_edge(answers["buckets"], queries["buckets"], unit_seconds)
    if rates and (math.inf not in rates or not answers["seconds"]):
        raise Unusable(Reason.INVALID_DATA, f"The histogram {metrics.histogram} lacks its +Inf bucket or its _sum.")
    successes = rates.pop(math.inf, 0.0)
    failures = None
    if metrics.failures and (failed or any(metrics.failures.label in s.labels for s in answers["seconds"])):
        failures = sum(sample.value for sample in failed)
    total = successes + (failures or 0.0)
    if failure_counter(metrics):  # The histogram then holds the failures too.
        failures = sum(sample.value for sample in failed)
        total = max(successes, failures)
    if successes == 0:
        return RequestReading(total, failures)

    mean_seconds = sum(sample.value for sample in answers["seconds"]) * unit_seconds / successes
    edges, shares, share = sorted([edge for edge in rates if edge > 0]), [], 0.0
    for edge in edges:
        if share < 1:
            share = max(share, round(min(rates[edge] / successes, 1.0), 9))
        shares.append(share)
    histogram = Histogram(tuple(edges), tuple(shares), mean_seconds)
    latency = mean_seconds if quantile is None else histogram.quantile(quantile)
    return RequestReading(total, failures, mean_seconds, latency, histogram)


def _by_edge(buckets: Sequence[Sample], query: str, unit_seconds: float) -> dict[float, float]:
    rates: dict[float, float] = {}
    try:
        for sample in buckets:
            # By value, since Prometheus 2 and 3 spell the same edge "1" and "1.0".
            edge = float(sample.labels["le"]) * unit_seconds
            rates[edge] = rates.get(edge, 0.0) + sample.value
    except (KeyError, ValueError):
        raise Unusable(Reason.INVALID_DATA, f"{query} returns a series whose le label is not a number.") from None
    return rates


def with_coverage(
    reading: RequestReading, answers: Answers, pods: Sequence[PodStatus], now: float, window_seconds: float
) -> RequestReading:
    """Add how much of the window and of the pods the rates cover, and the newest rate."""
    scrapes = {sample.labels.get(POD_LABEL, ""): sample.value for sample in answers["scrapes"]}
    self_reporting = any(pod.name in scrapes for pod in pods)
    scrapes = {name: count for name, count in scrapes.items() if count}
    latest = {sample.labels.get(POD_LABEL, ""): sample.value for sample in answers["latest"]}
    most = max(scrapes.values(), default=0.0)
    if not self_reporting:  # An ingress or a mesh reports for the pods.
        return replace(reading, samples=most, latest_requests_per_second=sum(latest.values()) if latest else None)

    live = {pod.name: pod for pod in pods if not pod.terminating}
    reporting = 0.0
    for name, count in scrapes.items():
        # A window's edge may cut one scrape off any pod, which is no loss. One scrape alone gives no rate.
        share = (count > 1) * (1.0 if count >= most - 1 else count / most)
        if pod := live.get(name):  # A pod is scraped while it starts, but serves only once it is Ready.
            share = min(share, 0 if pod.ready_since is None else max(now - pod.ready_since, 0) / window_seconds)
        reporting += share
    long_ready = [name for name, pod in live.items() if pod.ready_since and pod.ready_since < now - 2 * window_seconds]
    # A removed pod's last rate would be counted again at the pods that took its traffic over.
    newest = [rate for name, rate in latest.items() if name in live]
    return replace(
        reading,
        samples=most,
        latest_requests_per_second=sum(newest) if newest else None,
        reporting_pods=reporting,
        silent_pods=sum(name not in scrapes for name in long_ready),
    )
