"""Doubt and chance buy few replicas, and a backlog is never taken for slow pods."""

from dataclasses import replace

import numpy as np
import pytest

from apportion_models.domain.histogram import Histogram
from apportion_models.kinds.requests.presets import times_only_a_part
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.kinds.requests.real_load import without_probes
from apportion_models.specs.app import Metrics
from support.seeds import seeds
from support.world import Service, World, counts, missed_share, objective

SLOW_EDGES = (0.005, 1, 2.5, 5, 10, 15, 20, 30, 60, 120, 300, 600)


def slow_service(**changes):
    shape = {"workers": 8, "service_seconds": 9, "timeout_seconds": 600, "edges": SLOW_EDGES}
    return Service("shop/web", **{"rate": 1.2, "sla": objective(10, "30s")} | shape | changes)


# The first readings of these seeds are within the objective. With eleven requests, that of seed 3 is far over it.
@pytest.mark.parametrize("seed", [0, 1, 2, 4])
def test_slow_requests_within_their_objective_are_watched_and_then_get_little_more(seed):
    web = slow_service(replicas=2)
    world = World(web, seed=seed)
    world.run(2)
    assert max(counts(web)) == 2
    world.run(23)
    assert max(counts(web)) <= 4
    world.run(35)
    assert np.median(counts(web)) <= 3


@pytest.mark.parametrize("latest_is_known", [True, False])
def test_a_first_reading_from_a_half_filled_window_adds_no_replicas(latest_is_known):
    class HalfFilled(Service):
        def reading(self, ticks, interval):
            whole = super().reading(ticks, interval)
            rate, filled = whole.requests_per_second, min((len(self.window) + 1) / ticks, 1)
            latest = rate if latest_is_known else None
            return replace(whole, requests_per_second=filled * rate, latest_requests_per_second=latest)

    web = HalfFilled("shop/web", rate=250, replicas=10, workers=8, service_seconds=0.2, sla=objective(10, "1s"))
    World(web).run(5)
    assert max(counts(web)) == 10


@seeds(3, quick=1)
def test_replicas_come_down_once_an_overload_has_shown_the_knee(seed):
    web = Service("shop/web", rate=150, replicas=5, workers=8, service_seconds=0.2, sla=objective(10, "1s"))
    world = World(web, seed=seed)
    world.run(10)
    web.rate = 400
    world.run(5)
    web.rate = 150
    world.run(30)
    assert web.last.knee_requests_per_second == pytest.approx(37, abs=2)
    assert web.replicas == 5


@pytest.mark.parametrize("runs", [1, pytest.param(5, marks=pytest.mark.slow)])
@pytest.mark.parametrize("extra", [{"long_lived_share": 0.01}, {"probes_per_second": 1.0}], ids=["open", "probes"])
def test_requests_that_are_no_load_leave_the_count_as_it_is(extra, runs):
    def settled_count(seed, **changes):
        if "probes_per_second" in extra:
            web = slow_service(rate=4, replicas=8, sla=objective(10, "60s"), **changes)
        else:
            web = Service("shop/web", rate=100, replicas=9, **changes)
        world = World(web, seed=seed)
        world.run(30)
        world.run(30)
        return np.mean(counts(web))

    # Slow requests sometimes queue by chance, and that run then keeps more replicas for a while.
    plain, mixed = (np.median([settled_count(seed, **changes) for seed in range(runs)]) for changes in ({}, extra))
    assert mixed == pytest.approx(plain, abs=1)


def test_probes_in_a_wide_first_bucket_take_no_time_from_the_requests():
    # Half of 2 requests/s are probes of 3 ms, and the others take 20 s.
    histogram = Histogram((2.5, 30.0, 60.0), (0.5, 0.98, 1.0), 10.0015)
    real = without_probes(RequestReading(2.0, 0.0, 10.0015, 28.0, histogram), objective(10, "60s"), pods=1)
    assert (real.requests_per_second, real.mean_latency_seconds) == pytest.approx((1, 20), rel=0.001)


def test_the_time_to_the_first_token_is_not_taken_for_the_whole_request():
    metrics = {"histogram": "vllm:time_to_first_token_seconds"}
    shape = {"workers": 32, "service_seconds": 10, "first_token_share": 0.03, "timeout_seconds": 60}
    web = Service("shop/llm", rate=4, replicas=2, sla=objective(10, "2500ms"), spec={"metrics": metrics}, **shape)
    World(web).run(60)
    assert min(counts(web)) == 2
    assert missed_share(web) < 0.02


@pytest.mark.parametrize(
    ("metrics", "partial"),
    [
        ({"histogram": "tgi_request_queue_duration"}, True),
        ({"histogram": "gen_ai_server_time_per_output_token_seconds"}, True),
        ({"queries": {"requestsPerSecond": "a", "meanLatency": "avg(ttft_seconds)"}}, True),
        ({"histogram": "http_request_duration_seconds"}, False),
        ({"histogram": "token_service_request_seconds"}, False),
        ({"preset": "vllm"}, False),
    ],
)
def test_a_part_of_a_request_is_known_by_its_name(metrics, partial):
    assert times_only_a_part(Metrics.model_validate(metrics)) == partial


class CountedOnCompletion(Service):
    """As in a real histogram. Full pods then hide demand, and their latency shows only once it has passed."""

    def __post_init__(self):
        super().__post_init__()
        self.due, self.latencies = np.zeros(0), np.zeros(0)

    def serve(self, start, seconds, random):
        super().serve(start, seconds, random)
        latencies, failed = self.window.pop()
        self.due, self.latencies = np.append(self.due, start + latencies), np.append(self.latencies, latencies)
        done = self.due <= start + seconds
        self.window.append((self.latencies[done], failed))
        self.due, self.latencies = self.due[~done], self.latencies[~done]


@seeds(3, quick=1)
def test_a_backlog_under_a_loose_objective_is_not_taken_for_slow_pods(seed):
    shape = {"workers": 2, "service_seconds": 10, "timeout_seconds": 3000, "edges": SLOW_EDGES}
    web = CountedOnCompletion("shop/web", rate=1, replicas=12, sla=objective(10, "300s"), **shape)
    world = World(web, seed=seed)
    world.run(60)
    web.rate = 2
    world.run(60)
    world.run(60)
    assert missed_share(web) < 0.05
    assert 10 < np.mean(counts(web)) < 18
