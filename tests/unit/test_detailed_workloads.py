"""Workloads with `details`, each mechanism against a known result."""

import math

import numpy as np
import pytest

from apportion_loadgen.simulator.policies.base import SimulatedPolicy
from apportion_loadgen.simulator.policies.registry import check_policy, default_policies
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.scenario_reader import build_scenario
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.simulator.world.detailed import app as detailed
from apportion_loadgen.traces.trace import Trace
from apportion_models.errors import InputError

INTERVAL = 15
EDGES = [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10]
# Compiling the engine takes half a minute.
engine = pytest.mark.slow


def scenario_of(rates, details, pods=1, names=("app",), **pod):
    pod = {"workers": 1, "serviceTime": "20ms", "timeout": "1h", "startup": "0s"} | pod
    documents, workloads = [], []
    for name in names:
        own = {} if name == "plain" else {"details": details}
        workloads.append({"app": name, "trace": {"file": "rates"}, "buckets": EDGES, "pod": pod} | own)
        app = {
            "poolRef": {"name": "pool"},
            "slaRef": {"name": name},
            "scaleTargetRef": {"kind": "Deployment", "name": name},
            "minReplicas": pods,
            "maxReplicas": 20,
            "metrics": {"histogram": "seconds"},
        }
        curve = {"percentile": 95, "objective": {"latency": "1s", "penaltyPerHour": 1}}
        documents += [
            {"kind": kind, "metadata": {"name": name}, "spec": spec}
            for kind, spec in (("ManagedApp", app), ("SLACurve", curve))
        ]
    pool = {"capacity": {"cpu": 1000}, "prometheus": {"url": "http://127.0.0.1:9090"}}
    spec = {"train": "15s", "test": f"{(len(rates) - 1) * INTERVAL}s", "workloads": workloads}
    documents += [
        {"kind": "CapacityPool", "metadata": {"name": "pool"}, "spec": pool},
        {"kind": "Scenario", "metadata": {"name": "test"}, "spec": spec},
    ]
    return build_scenario(documents, lambda _: Trace(INTERVAL, np.array(rates, float)))


class Scripted(SimulatedPolicy):
    def __init__(self, conditions, counts):
        super().__init__(conditions)
        self._counts = counts

    def decide(self, ticks_done, fleet, rows):
        return np.full(len(fleet.replicas), self._counts(ticks_done))


def rows_of(rates, details, pods=1, counts=None, **more):
    """The first app's rows, from the second interval on: the first has as many pods as the engine starts with."""
    scenario = scenario_of([0, *rates], details, pods, **more)
    conditions = build_conditions(scenario, 0)
    run = Run(scenario, conditions, Scripted(conditions, counts or (lambda _: pods)), "request")
    return run.until(scenario.ticks).rows[1:, 0]


def mean_latency(rows):
    return rows[:, record.LATENCY_SUM].sum() / rows[:, record.SERVED].sum()


def failed_share(rows):
    return rows[:, record.FAILED].sum() / attempts(rows).sum()


def attempts(rows):
    return rows[:, record.SERVED] + rows[:, record.FAILED]


def erlang_loss(servers, load):
    terms = [load**n / math.factorial(n) for n in range(servers + 1)]
    return terms[-1] / sum(terms)


@engine
@pytest.mark.parametrize("cv", [0, 1.5])
def test_a_shared_cpu_has_the_mean_of_processor_sharing_whatever_the_spread(cv):
    rows = rows_of([15] * 2000, {"cpuLimit": "500m"}, workers=500, serviceCV=cv, cpu="250m")
    assert mean_latency(rows) == pytest.approx(0.04 / (1 - 0.6), rel=0.04)
    assert rows[:, record.UTILISATION].mean() == pytest.approx(15 * 0.02 / 0.25, rel=0.01)


@engine
def test_mixed_routes_wait_as_pollaczek_and_khinchine_say():
    rows = rows_of([25] * 2000, {"routes": [{"share": 0.1, "factor": 11}]}, serviceCV=0)
    second_moment = 0.9 * 0.01**2 + 0.1 * 0.11**2
    assert mean_latency(rows) == pytest.approx(0.02 + 25 * second_moment / (2 * (1 - 0.5)), rel=0.03)


@engine
def test_a_full_pool_shows_little_cpu_and_hides_the_demand():
    rows = rows_of([20] * 200, {"busyCpu": "300m", "idleCpu": "50m"}, workers=10, serviceTime="1s", timeout="60s")
    assert rows[:, record.UTILISATION].mean() == pytest.approx(0.35, rel=0.01)
    assert rows[:, record.SERVED].mean() / INTERVAL == pytest.approx(10, rel=0.03)
    assert not rows[:4, record.FAILED].any()
    assert failed_share(rows[20:]) == pytest.approx(0.5, abs=0.02)


@engine
@pytest.mark.parametrize("pods", [1, 10], ids=["in full", "sampled"])
def test_a_pod_that_sheds_loses_what_erlang_says(pods):
    rows = rows_of([150 * pods] * 200, {"maxInFlight": 4}, pods, workers=4)
    assert failed_share(rows) == pytest.approx(erlang_loss(4, 3), rel=0.03)
    assert mean_latency(rows) == pytest.approx(0.02, rel=0.02)


@engine
@pytest.mark.parametrize("pods", [1, 10], ids=["in full", "sampled"])
def test_retries_amplify_the_load_to_its_fixed_point(pods):
    factor = 1.0
    for _ in range(100):
        lost = erlang_loss(4, 3 * factor)
        factor = 1 + lost + lost**2
    rows = rows_of([150 * pods] * 200, {"maxInFlight": 4, "retries": 2}, pods, workers=4)
    assert attempts(rows[5:]).mean() / (150 * pods * INTERVAL) == pytest.approx(factor, rel=0.02)


@engine
def test_a_slow_request_is_counted_when_it_ends_even_if_its_pod_was_removed():
    rows = rows_of(
        [2] + [0] * 12, {}, counts=lambda tick: 4 if tick < 3 else 1, workers=64, serviceTime="2m", serviceCV=0
    )
    kept = rows_of([2] + [0] * 12, {}, 4, workers=64, serviceTime="2m", serviceCV=0)
    assert np.flatnonzero(rows[:, record.SERVED]).tolist() == [8]
    assert rows[8, record.SERVED] == kept[8, record.SERVED]


@engine
def test_probes_and_long_lived_connections_are_in_the_histogram_and_are_not_judged():
    plain = rows_of([50] * 400, {}, 3)
    probed = rows_of([50] * 400, {"probesPerSecond": 0.3}, 3)
    extra = (probed - plain).mean(axis=0)
    assert extra[[record.SERVED, record.BUCKETS]] == pytest.approx(0.3 * 3 * INTERVAL, rel=0.05)
    assert (probed[:, record.JUDGED_LATENCY] == plain[:, record.JUDGED_LATENCY]).all()
    streaming = rows_of([50] * 400, {"longLived": {"share": 0.01, "duration": "5m"}}, 3)
    assert mean_latency(streaming[20:]) == pytest.approx((mean_latency(plain) + 0.01 * 300) / 1.01, rel=0.06)
    assert streaming[:, record.JUDGED_LATENCY].mean() == pytest.approx(plain[:, record.JUDGED_LATENCY].mean(), rel=0.03)


@engine
def test_unequal_weights_give_each_pod_its_own_queue():
    weights = 1 + 0.5 * (2 * ((0.5 + np.arange(4) * (math.sqrt(5) - 1) / 2) % 1) - 1)
    shares = weights / weights.sum()
    rows = rows_of([120] * 1000, {"cpuLimit": 1, "imbalance": 0.5}, 4, workers=500)
    assert mean_latency(rows) == pytest.approx((shares * 0.02 / (1 - 120 * shares * 0.02)).sum(), rel=0.04)


@engine
def test_sticky_connections_reach_a_new_pod_slowly():
    details = {"maxInFlight": 1, "stickiness": "5m"}
    rows = rows_of([100] * 200, details, counts=lambda tick: 1 if tick <= 20 else 2)
    for tick in (20, 40, 190):
        new = 0.5 * (1 - math.exp(-(tick - 20 + 2) * INTERVAL / 300))
        expected = sum(share * erlang_loss(1, 2 * share) for share in (new, 1 - new))
        assert failed_share(rows[tick : tick + 4]) == pytest.approx(expected, abs=0.02)


KINDS = {
    "workers": ({"imbalance": 0.3}, {"workers": 4, "contention": 0.1}),
    "shared": ({"cpuLimit": 4, "routes": [{"share": 0.05, "factor": 5}]}, {"workers": 64}),
    "shedding": ({"maxInFlight": 12, "retries": 1}, {"workers": 4}),
}


def in_full_and_sampled(monkeypatch, rates, kind):
    details, pod = KINDS[kind]
    for most in (math.inf, 0):
        monkeypatch.setattr(detailed, "MOST_REQUESTS_IN_FULL", most)
        yield rows_of(rates, details, 6, timeout="20s", **pod)


@engine
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rate", [500, 850])
def test_a_sample_shows_what_the_full_run_does_and_no_more_noise(monkeypatch, kind, rate):
    full, sample = (rows[5:] for rows in in_full_and_sampled(monkeypatch, [rate] * 300, kind))
    for column, within in ((record.SERVED, 0.01), (record.UTILISATION, 0.01), (record.JUDGED_LATENCY, 0.08)):
        assert sample[:, column].mean() == pytest.approx(full[:, column].mean(), rel=within)
    assert mean_latency(sample) == pytest.approx(mean_latency(full), rel=0.06)
    assert failed_share(sample) == pytest.approx(failed_share(full), rel=0.3, abs=5e-4)
    assert attempts(sample).std() == pytest.approx(attempts(full).std(), rel=0.25)
    shares = [rows[:, record.BUCKETS + 2] / rows[:, record.SERVED] for rows in (full, sample)]
    assert shares[1].mean() == pytest.approx(shares[0].mean(), abs=0.015)
    assert 0.4 < shares[1].std() / shares[0].std() < 1.3


@engine
@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_builds_and_drains_a_backlog_as_the_full_run_does(monkeypatch, kind):
    full, sample = in_full_and_sampled(monkeypatch, [600] * 4 + [1600] * 12 + [600] * 12, kind)
    for part in (slice(4, 7), slice(7, 12), slice(12, 16), slice(16, 20), slice(22, None)):
        assert sample[part, record.SERVED].sum() == pytest.approx(full[part, record.SERVED].sum(), rel=0.05)
        assert mean_latency(sample[part]) == pytest.approx(mean_latency(full[part]), rel=0.2)
    assert failed_share(sample) == pytest.approx(failed_share(full), rel=0.1)


@engine
@pytest.mark.parametrize("rate", [20, 2000])
def test_an_app_meets_the_same_world_beside_others(rate):
    same = {"counts": lambda tick: 2 + tick // 4, "workers": 8, "drift": 0.1, "startup": "40s"}
    alone = rows_of([rate] * 30, {"retries": 1}, **same)
    scenario = scenario_of(
        [0] + [rate] * 30, {"retries": 1}, names=("a", "app", "plain"), workers=8, drift=0.1, startup="40s"
    )
    conditions = build_conditions(scenario, 0)
    rows = Run(scenario, conditions, Scripted(conditions, same["counts"]), "request").until(scenario.ticks).rows
    assert (rows[1:, 1] == alone).all()
    assert rows[:, 2, record.SERVED].any()


def test_whatever_rests_on_the_fluid_engine_refuses_details():
    scenario = scenario_of([1, 1], {})
    conditions = build_conditions(scenario, 0)
    with pytest.raises(InputError, match=r"details of the workload app.*Use --engine request"):
        Run(scenario, conditions, Scripted(conditions, None))
    for name in ("hpa-tuned", "hpa-quota", "static", "oracle"):
        assert name not in default_policies(scenario)
        with pytest.raises(InputError, match=f"{name} plans in the fluid engine"):
            check_policy(name, scenario)


@pytest.mark.parametrize(
    ("details", "message"),
    [
        ({"cpuLimit": 1, "busyCpu": 1}, "not both"),
        ({"routes": [{"share": 0.5, "factor": 2}] * 2}, "less than 1"),
        ({"imbalance": 1}, "details.imbalance"),
    ],
)
def test_details_that_make_no_sense_are_refused(details, message):
    with pytest.raises(InputError, match=message):
        scenario_of([1, 1], details)
