"""The figures of `apportion report` as counters. Their names and labels are public API."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from apportion_models.accounting.ledger import RunningTotals

_LABELS = ("pool", "app_namespace", "app_name")
# By the field of `Totals`: the metric's name, and its meaning.
_COUNTERS = {
    "seconds": ("logged_seconds", "The time that the other counters cover."),
    "replica_seconds": ("replica_seconds", "Replicas that held room, times the seconds for which they held it."),
    "cost": ("cost", "The price of what they held."),
    "short_seconds": ("short_seconds", "Time with fewer replicas than it wanted, or with a Job kept waiting."),
    "measured_seconds": ("measured_seconds", "The time in which its metrics could be used."),
    "value_lost": ("value_lost", "What it fell short of the best value of its curves, in the measured time."),
    "over_slo_seconds": ("over_slo_seconds", "The measured time in which it missed an objective."),
}


def usage_metrics(by_pool: Mapping[str, RunningTotals]) -> Iterator[Metric]:
    for figure, (name, meaning) in _COUNTERS.items():
        counter = CounterMetricFamily(f"apportion_usage_{name}", meaning, labels=_LABELS)
        for pool, running in by_pool.items():
            for totals in running.totals.values():
                counter.add_metric([pool, totals.namespace, totals.app], getattr(totals, figure))
        yield counter
    meaning = "1 while the app is short, for each of the largest holders of the capacity that it lacks."
    gauge = GaugeMetricFamily("apportion_usage_lost_to", meaning, labels=[*_LABELS, "holder"])
    for pool, running in by_pool.items():
        for key, holders in running.lost_to.items():
            for holder in holders:
                gauge.add_metric([pool, *key.split("/"), holder], 1)
    yield gauge
