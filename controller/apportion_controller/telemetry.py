"""The operator's own metrics. Their names and labels are public API."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic.alias_generators import to_camel

from apportion_controller.usage_metrics import usage_metrics
from apportion_models.accounting.ledger import RunningTotals
from apportion_models.domain.observation import PublishedReading
from apportion_models.scaling.decision import Decision, Limit, PoolDecision
from apportion_models.scaling.objectives import objective_standings
from apportion_models.units import is_device

_APP_LABELS = ("pool", "app_namespace", "app_name")
_APP_GAUGES = {
    "current_replicas": "The count in the workload's spec.",
    "desired_replicas": "The app's share of the pool.",
    "recommended_replicas": "Its share if every Shadow app were Active.",
    "model_active": "1 while a ScalingModel decides, else 0.",
    "requests_per_second": "Requests across all replicas.",
    "latency_seconds": "Latency at the first curve's percentile.",
    "demanded_replicas": "Demand, divided by what one replica should carry.",
    "queue_backlog_messages": "Messages that wait.",
    "queue_in_flight_messages": "Messages that workers hold.",
    "queue_wait_seconds": "The age of the oldest message that waits.",
    "queue_arrivals_per_second": "Messages that are published.",
    "queue_completions_per_second": "Messages that are finished.",
    "queue_worker_messages_per_second": "What one busy replica has been learned to finish.",
    "queue_stalled": "1 while messages wait and more workers do not help, else 0.",
    "prompt_tokens_per_second": "A model server's prompt tokens, without those that came from a cache.",
    "generated_tokens_per_second": "The tokens of its replies.",
    "running_requests": "The requests in its batches.",
    "waiting_requests": "The requests that wait for a place in a batch.",
    "kv_cache_share": "How full its KV caches are, from 0 to 1.",
}
_OBJECTIVE_GAUGES = {
    "target_seconds": "The time that an SLACurve asks the app to stay within.",
    "measured_seconds": "The time that it judges.",
    "met": "1 while the readings keep at least half of its range, else 0.",
    "wanted_replicas": "The best count, were it the app's only objective.",
}


def _app_figures(decision: Decision) -> dict[str, float | None]:
    """By the name of the gauge."""
    seen = PublishedReading() if decision.quality.problem else decision.app.published_reading
    figures = {
        "current_replicas": decision.current,
        "desired_replicas": decision.desired,
        "recommended_replicas": decision.recommended,
        "model_active": decision.policy == "Hybrid",
        "demanded_replicas": seen.demanded_replicas,
        "prompt_tokens_per_second": seen.prompt_tokens_per_second,
        "generated_tokens_per_second": seen.generated_tokens_per_second,
        "running_requests": seen.running_requests,
        "waiting_requests": seen.waiting_requests,
        "kv_cache_share": seen.kv_cache_share,
    }
    if seen.backlog_messages is None:
        return figures | {"requests_per_second": seen.requests_per_second, "latency_seconds": seen.latency_seconds}
    return figures | {
        "queue_backlog_messages": seen.backlog_messages,
        "queue_in_flight_messages": seen.in_flight_messages,
        "queue_wait_seconds": seen.latency_seconds,
        "queue_arrivals_per_second": seen.requests_per_second,
        "queue_completions_per_second": seen.completions_per_second,
        "queue_worker_messages_per_second": decision.knee_requests_per_second,
        "queue_stalled": decision.limit is Limit.REPLICAS_DO_NOT_HELP,
    }


def _objective_gauges(latest: Mapping[str, PoolDecision]) -> list[GaugeMetricFamily]:
    gauges = [
        GaugeMetricFamily(f"apportion_objective_{name}", meaning, labels=[*_APP_LABELS, "curve", "signal"])
        for name, meaning in _OBJECTIVE_GAUGES.items()
    ]
    for pool, outcome in latest.items():
        for decision in outcome.decisions:
            app = decision.app
            if app.has_plain_objective:  # Thousands of apps would get four more series that say nothing new.
                continue
            for each in objective_standings(decision):
                figures = each.sla.target_seconds, each.measured_seconds, each.met, each.wanted
                for gauge, figure in zip(gauges, figures, strict=True):
                    if figure is not None:
                        gauge.add_metric([pool, app.namespace, app.name, each.curve, each.sla.spec.signal], figure)
    return gauges


def _held_devices(latest: Mapping[str, PoolDecision]) -> GaugeMetricFamily:
    meaning = "The pool's GPUs or other devices that the app's pods hold, starting and terminating ones included."
    gauge = GaugeMetricFamily("apportion_held_devices", meaning, labels=[*_APP_LABELS, "resource"])
    for pool, outcome in latest.items():
        for resource in filter(is_device, outcome.capacity):
            for app in (decision.app for decision in outcome.decisions):
                if (held := app.workload.occupied.get(resource, 0)) or app.workload.size.get(resource):
                    gauge.add_metric([pool, app.namespace, app.name, resource], held)
    return gauge


class Telemetry(Collector):
    """Holds the operator's counters, and draws its gauges from each pool's last decision when it is scraped."""

    def __init__(self, leading: Callable[[], bool] = lambda: True) -> None:
        self.leading = leading
        registry = self.registry = CollectorRegistry()
        # Gauges are drawn from each pool's last decision, so that a deleted app's series end with it.
        self.latest: dict[str, PoolDecision] = {}
        self.usage: dict[str, RunningTotals] = {}
        self.waiting_jobs: dict[str, int] = {}
        self.sites: dict[str, dict[str, tuple[float, int]]] = {}
        """By pool and site: its index and its running Jobs."""
        registry.register(self)
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"apportion_{name}", meaning, ["pool", *labels], registry=registry)

        self.tick_seconds = Histogram(
            "apportion_tick_duration_seconds",
            "Time from observing to recording.",
            ["pool"],
            buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 1.5, 2, 3, 5, 10, 30),
            registry=registry,
        )
        self.tick_errors = counter("tick_errors", "Ticks that an unexpected error cut short.")
        self.holds = counter("holds", "Times that an app was left as it is because of a problem.", "reason")
        self.scale_changes = counter("scale_changes", "Replica counts written.", "direction")
        self.transitions = counter("transitions", "Transitions, by whether the store took them.", "outcome")
        self.routed_jobs = counter("jobs_routed", "Jobs released.", "site")
        self.lost_jobs = counter("job_decisions_lost", "Routing decisions that were dropped while the store was away.")

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("apportion_leader", "1 while this operator holds its Lease, else 0.", self.leading())
        if not self.leading():  # An autoscaler may follow these, and must see only one set.
            return
        latest = dict(self.latest)
        gauges = {
            name: GaugeMetricFamily(f"apportion_{name}", meaning, labels=_APP_LABELS)
            for name, meaning in _APP_GAUGES.items()
        }
        for pool, outcome in latest.items():
            for decision in outcome.decisions:
                for name, figure in _app_figures(decision).items():
                    if figure is not None:
                        gauges[name].add_metric([pool, decision.app.namespace, decision.app.name], figure)
        yield from gauges.values()
        yield from _objective_gauges(latest)
        yield _held_devices(latest)
        yield from usage_metrics(dict(self.usage))
        meaning = "Pods that get no node, do not turn Ready or do not end, by the reason of the condition PodsHealthy."
        gauge = GaugeMetricFamily("apportion_stuck_pods", meaning, labels=[*_APP_LABELS, "reason"])
        for pool, outcome in latest.items():
            for app in (decision.app for decision in outcome.decisions):
                if (stuck := app.workload.stuck) and stuck.problem:
                    gauge.add_metric([pool, app.namespace, app.name, stuck.problem.reason], stuck.pods)
        yield gauge
        gauge = GaugeMetricFamily(
            "apportion_apps_without_nodes", "Apps that waited in vain for a rented node.", labels=["pool"]
        )
        for pool, outcome in latest.items():
            gauge.add_metric([pool], len(outcome.no_node_came))
        yield gauge
        for name in (
            "capacity",
            "allocated",
            "wanted",
            "rented",
            "held_by_jobs",
            "wanted_by_jobs",
            "set_aside_for_jobs",
        ):
            meaning = f"The pool's status.{to_camel(name)}, in cores, bytes or devices."
            gauge = GaugeMetricFamily(f"apportion_pool_{name}", meaning, labels=["pool", "resource"])
            for pool, outcome in latest.items():
                for resource, amount in getattr(outcome, name).items():
                    gauge.add_metric([pool, resource], amount / 1000 if resource == "cpu" else amount)
            yield gauge
        meaning = "What one more core, byte or device would earn in an hour, above its price. 0 while there is room."
        gauge = GaugeMetricFamily("apportion_pool_marginal_value", meaning, labels=["pool", "resource"])
        for pool, outcome in latest.items():
            for resource, value in outcome.marginal_values_per_hour.items():
                gauge.add_metric([pool, resource], value * 1000 if resource == "cpu" else value)
        yield gauge
        waiting = GaugeMetricFamily("apportion_jobs_waiting", "Jobs that have not been routed yet.", labels=["pool"])
        for pool, count in dict(self.waiting_jobs).items():
            waiting.add_metric([pool], count)
        yield waiting
        for position, name in enumerate(("index", "running_jobs")):
            gauge = GaugeMetricFamily(f"apportion_site_{name}", "As in the site's status.", labels=["pool", "site"])
            for pool, sites in dict(self.sites).items():
                for site, figures in sites.items():
                    gauge.add_metric([pool, site], figures[position])
            yield gauge
