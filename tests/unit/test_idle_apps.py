"""An app that gets little more than its own probes and scrapes needs no more than its minimum."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from apportion_models.curves.queueing.adaptive_tuning import ForecastTuning
from apportion_models.curves.queueing.daily_profile import DailyProfile
from apportion_models.curves.queueing.forecast import LoadForecast, Traffic
from apportion_models.domain.histogram import Histogram
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.timing import Timing
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.scaling.decider import Decider
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from apportion_models.units import seconds_of
from support.seeds import seeds
from support.specs import APP, POOL, points
from support.world import Service, World, counts, missed_share, objective, sla

TIMING = Timing(15, 60)
# The default buckets of prometheus-fastapi-instrumentator.
COARSE = (0.1, 0.5, 1.0)
CURVES = {
    "objective": objective(10),
    "precious": objective(1000),
    "p99": sla(percentile=99, objective={"latency": "2s", "penaltyPerHour": 100}),
    "sigmoid": sla(sigmoid={"midpoint": "250ms", "width": "60ms", "bestPerHour": 0, "worstPerHour": -100}),
    "slope": sla(percentile=95, **points(("5ms", 0), ("1s", -10))),
}


def idle_for(world, service, minutes):
    """The counts, while the probes' latency wanders as it does on a shared node."""
    usual_seconds, seen = service.probe_seconds, []
    for _ in range(minutes):
        service.probe_seconds = usual_seconds * world.random.lognormal(0, 0.4)
        world.run(1)
        seen += counts(service)
    service.probe_seconds = usual_seconds
    return seen


def recorded_apps():
    """The time and the app of each tick, from the log of a real FastAPI app that had only probes and scrapes."""
    spec = ManagedAppSpec.model_validate(APP | {"mode": "Active", "maxReplicas": 6})
    with (Path(__file__).parents[1] / "data" / "idle_app_transitions.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        mean_seconds, pods = float(row["meanLatencySeconds"]), int(row["readyPods"])
        reading = RequestReading(
            requests_per_second=float(row["requestsPerSecond"]),
            mean_latency_seconds=mean_seconds,
            latency_seconds=float(row["latencySeconds"]),
            histogram=Histogram(*zip(*json.loads(row["histogram"]), strict=True), mean_seconds),
            latest_requests_per_second=float(row["latestRequestsPerSecond"]),
            reporting_pods=float(row["reportingPods"]),
        )
        workload = Workload(pods, pods, pods, 0, {"cpu": 1000}, {"cpu": 1000 * pods}, float(row["startupSeconds"]))
        yield seconds_of(row["time"]), App("shop/web", "web", spec, UNCAPPED, workload, (CURVES["objective"],), reading)


def test_a_real_idle_apps_log_never_calls_for_a_second_replica():
    pool, decider = CapacityPoolSpec.model_validate(POOL), Decider(TIMING)
    decisions = [decider.decide(pool, pool.capacity, [app], now).decisions[0] for now, app in recorded_apps()]
    # The app was grown to six while this was logged, and hysteresis keeps each new pod for a few ticks.
    assert all(decision.wanted == 1 or decision.wanted <= decision.current for decision in decisions)
    assert {decision.wanted for decision in decisions[2:18] + decisions[21:28] + decisions[-8:]} == {1}


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize(
    "traffic",
    [
        {"probes_per_second": 0.4, "edges": COARSE},
        {"probes_per_second": 2, "probe_seconds": 0.0005, "startup_seconds": 300},
        {"probes_per_second": 0.13, "rate": 0.2},
        {"rate": 0.02},
    ],
    ids=["probes", "frequent probes", "probes and a few users", "a request a minute"],
)
def test_an_idle_app_comes_down_to_its_minimum_and_stays_there(name, traffic):
    web = Service("shop/web", replicas=6, sla=CURVES[name], workers=8, service_seconds=0.02, **traffic)
    seen = idle_for(World(web), web, 60)
    assert seen == sorted(seen, reverse=True)
    assert set(seen[len(seen) // 2 :]) == {1}


def test_probes_that_are_slower_than_the_objective_are_not_taken_for_overload():
    web = Service("shop/web", replicas=1, sla=objective(100, "100ms"), probes_per_second=0.2, probe_seconds=0.12)
    assert set(idle_for(World(web), web, 60)) == {1}


@seeds(3, quick=1)
def test_an_idle_app_grows_for_real_traffic_and_returns_to_its_minimum(seed):
    web = Service("shop/web", replicas=1, sla=CURVES["objective"], probes_per_second=0.4, edges=COARSE)
    world = World(web, seed=seed)
    assert set(idle_for(world, web, 30)) == {1}
    web.rate = 60
    world.run(10)
    world.run(10)
    assert missed_share(web) < 0.1
    web.rate = 0
    idle_for(world, web, 15)
    assert set(idle_for(world, web, 45)) == {1}


def test_an_app_that_is_often_woken_keeps_replicas_for_it():
    web = Service("shop/web", replicas=1, sla=CURVES["objective"])
    world = World(web)
    for _ in range(6):
        web.rate = 60
        world.run(5)
        web.rate = 0
        world.run(15)
    assert web.replicas > 1


def test_a_floor_that_drifts_is_not_recorded_as_load_that_moves():
    random = np.random.default_rng(0)

    def outlook_after(floors):
        forecast, profile = LoadForecast.unknown(1), DailyProfile.unknown(1)
        for tick, floor in enumerate(floors):
            traffic = Traffic(
                *np.array([[1e-6], [floor], [0.02]]), np.array([True]), *np.array([[30.0], [15.0 * tick]])
            )
            outlook = forecast.learn(tick, traffic, profile, TIMING, ForecastTuning())
        return outlook

    floors = np.exp(random.uniform(0, 4, 400))
    outlook, expected = outlook_after(floors), outlook_after(np.ones(400))
    assert outlook.log_load == pytest.approx(np.log(floors[-1:]))
    assert outlook.exceeds == pytest.approx(expected.exceeds, abs=1e-6)
