"""The simulated queues and their workers, and what the operator is shown of them."""

import json
import math
from unittest.mock import Mock

import numpy as np
import pytest
import yaml

from apportion_loadgen.simulator.policies.operator import SimulatedOperator
from apportion_loadgen.simulator.policies.registry import check_policy, default_policies
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.simulator.world.record import (
    ARRIVED,
    IN_FLIGHT,
    JUDGED_LATENCY,
    OLDEST_AGE,
    PLACED,
    READY_PODS,
    REPLICAS,
    SERVED,
    WAITING,
    WORST_PARTITION,
)
from apportion_models.errors import InputError
from support.command import apportion
from support.pages import ParsedPage
from support.simulated_queues import KAFKA, MAIL, WEB, WEB_POD, queue_documents, queue_scenario, scripted_rows
from support.specs import APP, SALE

INTERVAL = 15
BOTH_ENGINES = pytest.mark.parametrize("engine", ["fluid", pytest.param("all-fluid", marks=pytest.mark.slow)])


def mail_rows(rates, counts_at, engine="fluid", seed=0, **options):
    return scripted_rows(queue_scenario(rates, **options), counts_at, engine, seed)[:, MAIL]


def wandering(tick):
    return int(np.random.default_rng(tick // 3).integers(12))


@pytest.mark.parametrize("cv", [0, 1, 1.5])
def test_one_worker_has_the_backlog_of_pollaczek_and_khinchine(cv):
    rows = mail_rows([6] * 1500, lambda _: 1, worker={"taskTime": "100ms", "taskCV": cv})[1:]
    assert rows[:, WAITING].mean() == pytest.approx(0.6**2 * (1 + cv**2) / (2 * (1 - 0.6)), rel=0.12)
    assert rows[:, IN_FLIGHT].mean() == pytest.approx(0.6, rel=0.04)


def test_partitions_with_a_worker_each_are_so_many_queues_and_wait_longer_than_one_shared_queue():
    worker = {"taskTime": "100ms", "taskCV": 0}
    apart = mail_rows([24] * 600, lambda _: 4, worker=worker | {"partitions": 4})[4:]
    shared = mail_rows([24] * 600, lambda _: 4, worker=worker)[4:]
    assert apart[:, WAITING].mean() == pytest.approx(4 * 0.6**2 / (2 * (1 - 0.6)), rel=0.1)
    assert shared[:, WAITING].mean() < apart[:, WAITING].mean() / 4


def test_with_places_to_spare_nothing_waits_and_the_messages_in_flight_are_poisson():
    rows = mail_rows([10] * 600, lambda _: 10, worker={"concurrency": 8, "taskTime": "2s"})[4:]
    assert rows[:, JUDGED_LATENCY].max() == 0
    assert (rows[:, IN_FLIGHT].mean(), rows[:, IN_FLIGHT].var()) == pytest.approx((20, 20), rel=0.1)


@BOTH_ENGINES
def test_in_overload_the_oldest_message_ages_as_in_a_first_come_queue(engine):
    rows = mail_rows([100] * 30, lambda _: 4, engine, worker={"taskTime": "100ms"})
    # Of each second's arrivals, the workers get through 0.4.
    assert rows[-1, OLDEST_AGE] == pytest.approx(0.6 * 1800, rel=0.03)
    assert rows[-1, WAITING] == pytest.approx(60 * 1800, rel=0.03)
    assert rows[-1, IN_FLIGHT] == 4


@BOTH_ENGINES
@pytest.mark.parametrize("worker", [{"concurrency": 3, "taskTime": "20s"}, {"partitions": 7, "rebalance": "10s"}])
def test_every_message_ends_exactly_once_however_workers_come_and_go(engine, worker):
    rows = mail_rows([2] * 60 + [0] * 60, lambda tick: wandering(tick) if tick < 240 else 30, engine, worker=worker)
    assert rows[:, [WAITING, IN_FLIGHT]].min() == 0 < rows[:, WAITING].max()
    assert rows[:, SERVED].sum() == pytest.approx(rows[:, ARRIVED].sum(), abs=0.01)
    assert rows[:, ARRIVED].sum() == pytest.approx(7200, rel=0.04)
    assert not rows[-1, [WAITING, IN_FLIGHT, JUDGED_LATENCY]].any()


def test_a_seed_fixes_the_messages_whatever_the_policy_does():
    few, many, other = (mail_rows([5] * 20, lambda _, n=n: n, seed=seed) for n, seed in ((2, 0), (9, 0), (9, 1)))
    assert few[:, ARRIVED].tolist() == many[:, ARRIVED].tolist() != other[:, ARRIVED].tolist()
    # With places to spare each message starts as it arrives, so the same ends mean the same task times.
    ample, more = (mail_rows([5] * 20, lambda _, n=n: n, worker={"concurrency": 50}) for n in (1, 7))
    assert ample[:, SERVED].tolist() == more[:, SERVED].tolist()


@BOTH_ENGINES
def test_workers_beyond_the_partitions_do_nothing_and_uneven_shares_leave_some_behind(engine):
    worker = {"taskTime": "100ms", "partitions": 4}
    assert mail_rows([60] * 20, lambda _: 9, engine, worker=worker)[8:, SERVED].mean() == pytest.approx(600, rel=0.03)
    # Three workers could take 30 a second. One of them has two partitions, which get 14.
    rows = mail_rows([28] * 60, lambda _: 3, engine, worker=worker)
    assert rows[-1, WAITING] == pytest.approx(4 * 3600, rel=0.08)
    assert rows[-1, WORST_PARTITION] == pytest.approx(2 * 3600, rel=0.08)


@BOTH_ENGINES
def test_nobody_takes_a_message_for_a_while_after_a_ready_worker_joins_or_leaves(engine):
    worker = {"taskTime": "10ms", "partitions": 8, "rebalance": "20s", "startup": "2m"}
    # A worker is ordered and withdrawn before it is Ready, another joins, and then it leaves.
    rows = mail_rows([50] * 20, lambda tick: 1 + (tick in (5, 6) or 20 <= tick < 60), engine, worker=worker)
    ages = rows[:, JUDGED_LATENCY]
    assert ages[:26].max() < 1
    assert ages[26:40].max() == pytest.approx(20, abs=0.5)
    assert ages[40:60].max() < 1
    assert ages[60:].max() == pytest.approx(20, abs=0.5)


def test_a_removed_worker_takes_nothing_more_and_is_paid_for_until_it_has_finished():
    worker = {"taskTime": "100s", "taskCV": 0}
    rows = mail_rows([50] * 5, lambda tick: 40 * (tick < 2), worker=worker)
    # All forty took a message within the first second or so.
    assert rows[2:, REPLICAS].max() == rows[2:, READY_PODS].max() == 0
    assert rows[:, SERVED].sum() == rows[6, SERVED] == 40
    assert rows[:, PLACED].sum() * INTERVAL == pytest.approx(40 * 100.4, rel=0.005)


@pytest.mark.parametrize("evicted", [False, True])
def test_a_new_pod_starts_only_when_a_draining_worker_has_left_it_room(evicted):
    scenario = queue_scenario([50] * 5, [1] * 5, worker={"taskTime": "100s", "taskCV": 0}, cpu=10)
    rows = scripted_rows(scenario, lambda _: [9 * evicted, 10], priority=[0, int(evicted)])
    assert rows[:, :, PLACED].sum(axis=1) == pytest.approx(10)
    # The workers end after 100 s, and a pod then takes 30 s, give or take a quarter.
    assert rows[:8, WEB, READY_PODS].max() == 1
    assert rows[10, WEB, READY_PODS] == 10


def test_the_pool_is_never_overdrawn_while_workers_drain():
    scenario = queue_scenario([5] * 120, [1] * 120, worker={"taskTime": "40s", "concurrency": 2}, cpu=10)
    rows = scripted_rows(scenario, lambda tick: [wandering(tick), 1 + wandering(tick + 1000)], priority=[0, 1])
    assert rows[:, :, PLACED].sum(axis=1).max() == pytest.approx(10)
    assert (rows[:, MAIL, IN_FLIGHT] <= 2 * rows[:, MAIL, PLACED] + 1e-9).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "worker", "error"),
    [
        (8, {"concurrency": 4, "taskTime": "2s"}, 0.1),
        (0.1, {"taskTime": "40s", "drift": 0.05}, 0.2),  # With so few messages, luck in their task times counts.
        (30, {"taskTime": "100ms", "partitions": 12, "rebalance": "10s"}, 0.1),
    ],
)
def test_the_fluid_queue_agrees_with_the_reference(rate, worker, error):
    rates = rate * (1 + 0.9 * np.sin(np.arange(1440) / 15))

    def figures(engine):
        rows = mail_rows(rates, lambda tick: (2, 7, 0, 9, 5)[tick // 50 % 5], engine, worker=worker)
        return rows[:, PLACED].mean(), rows[:, [JUDGED_LATENCY, WAITING, IN_FLIGHT]].mean(axis=0)

    (pods, means), (fluid_pods, fluid_means) = figures("fluid"), figures("all-fluid")
    assert fluid_pods == pytest.approx(pods, rel=0.02)
    assert fluid_means == pytest.approx(means, rel=error)


class Watched(SimulatedOperator):
    """Keeps what the decider is shown of the queue, and sets the counts by a script if it has one."""

    def __init__(self, scenario, conditions, counts_at=None):
        super().__init__(scenario, conditions)
        self.decider, self._counts_at = Mock(wraps=self.decider), counts_at

    def decide(self, ticks_done, fleet, rows):
        decisions = self.tick(ticks_done, fleet, rows).decisions
        return np.array(self._counts_at(ticks_done) if self._counts_at else [d.granted for d in decisions])


def watched(scenario, counts_at=None):
    conditions = build_conditions(scenario, 0)
    run = Run(scenario, conditions, Watched(scenario, conditions, counts_at)).until(scenario.ticks)
    return [call.args[2] for call in run.policy.decider.decide.call_args_list], run.rows


RATES = {"published_per_second", "completions_per_second"}


@pytest.mark.parametrize(
    ("queue", "shown"),
    [
        ({"preset": "rabbitmq"}, {"in_flight", "wait_seconds", *RATES}),
        ({"preset": "sqs"}, {"in_flight", "wait_seconds", *RATES}),
        ({"preset": "kafka"}, {"partitions", "worst_partition_backlog", *RATES}),
        ({"preset": "celery"}, {"in_flight", *RATES}),
        ({"preset": "nats"}, {"in_flight", *RATES}),
        ({"preset": "redis", "group": "senders"}, {"in_flight", *RATES}),
        ({"preset": "redis"}, set()),
        ({"backlog": "waiting"}, set()),
        ({"backlog": "waiting", "inFlight": "held", "maxConsumers": 4}, {"in_flight", "partitions"}),
    ],
)
def test_the_operator_sees_only_what_the_exporter_shows_and_only_after_the_lag(queue, shown):
    queue = queue | ({"name": "mail"} if "preset" in queue else {})
    scenario = queue_scenario([9] * 3, queue=queue, worker={"partitions": 4}, workload={"metricsLag": "30s"})
    apps, rows = watched(scenario, lambda _: [2])
    assert apps[1][MAIL].reading is None
    reading, sample = apps[-1][MAIL].reading, rows[-3, MAIL]
    truth = {
        "in_flight": sample[IN_FLIGHT],
        "wait_seconds": sample[OLDEST_AGE],
        "published_per_second": rows[-6:-2, MAIL, ARRIVED].sum() / 60,
        "completions_per_second": rows[-6:-2, MAIL, SERVED].sum() / 60,
        "partitions": 4,
        "worst_partition_backlog": sample[WORST_PARTITION],
    }
    assert {name: getattr(reading, name) for name in truth} == {n: truth[n] if n in shown else None for n in truth}
    assert reading.backlog == sample[WAITING] + 2 * (queue.get("preset") == "kafka")
    assert reading.delay_seconds == 30


def test_the_operator_sees_draining_workers_as_terminating_pods_that_hold_room():
    scenario = queue_scenario([50] * 3, worker={"taskTime": "100s", "taskCV": 0})
    apps, _ = watched(scenario, lambda _: [15])
    during, after = apps[3][MAIL].workload, apps[8][MAIL].workload
    assert (during.replicas, during.live, during.terminating, during.occupied) == (15, 15, 25, {"cpu": 40_000})
    assert (after.terminating, after.occupied) == (0, {"cpu": 15_000})


def test_the_operator_asks_for_no_room_that_draining_workers_hold():
    web_rates = [20] * 10 + [330] * 10
    apps, rows = watched(queue_scenario([0.3] * 20, web_rates, worker={"taskTime": "60s"}, deadline="30m", cpu=14))
    assert max(shown[MAIL].workload.terminating for shown in apps) > 0
    assert max(sum(app.workload.occupied["cpu"] for app in shown) for shown in apps) <= 14_000
    assert rows[:, WEB, PLACED].tolist() == rows[:, WEB, REPLICAS].tolist()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"workload": {"pod": WEB_POD}}, "exactly one of pod and worker"),
        ({"workload": {"worker": None}}, "exactly one of pod and worker"),
        ({"workload": {"worker": None, "pod": WEB_POD}}, "needs worker in place of pod"),
        ({"workload": {"details": {}}}, "apply to a pod"),
        ({"workload": {"buckets": [1]}}, "apply to a pod"),
        ({"workload": {"trace": {"file": "mail.csv", "scale": 1e30}}}, "Lower trace.scale"),
        ({"worker": {"concurrency": 0}}, r"workloads\.0\.worker\.concurrency"),
        ({"worker": {"partitions": 0}}, r"workloads\.0\.worker\.partitions"),
        ({"worker": {"taskTime": "0s"}}, r"workloads\.0\.worker\.taskTime"),
        ({"worker": {"taskCV": math.nan}}, r"workloads\.0\.worker\.taskCV"),
        ({"worker": {"rebalance": "-1s"}}, r"workloads\.0\.worker\.rebalance"),
        ({"queue": KAFKA}, r"needs worker\.partitions"),
        ({"app": APP | {"minReplicas": 1}}, r"needs metrics\.queue"),
        ({"app": {"minReplicas": 1, "metrics": {"demand": {"cpuUtilization": 70}}}}, "demand is not simulated"),
    ],
)
def test_a_wrong_queue_is_refused_with_its_cause(change, words):
    with pytest.raises(InputError, match=words):
        queue_scenario([1] * 5, **change)


@pytest.mark.parametrize(
    ("app", "defaults", "refused", "words"),
    [
        ({}, ["keda-tuned", "queueing", "oracle"], "hpa", "no rule for a queue"),
        ({"schedules": [SALE]}, ["queueing"], "keda-tuned", "does not follow"),
    ],
)
def test_policies_that_cannot_run_a_scenario_are_left_out_and_refused(app, defaults, refused, words):
    scenario = queue_scenario([1] * 10, train=5, app=app)
    assert default_policies(scenario) == defaults
    with pytest.raises(InputError, match=words):
        check_policy(refused, scenario)


def test_a_schedule_counts_its_times_from_the_start_of_the_run():
    floor = {"start": "10 0 * * *", "end": "15 0 * * *", "minReplicas": 6}
    _, rows = watched(queue_scenario([0] * 15, app={"schedules": [floor]}))
    assert rows[:16, MAIL, REPLICAS].max() == 0
    assert rows[40:, MAIL, READY_PODS].min() == 6


@pytest.mark.slow
def test_the_command_runs_queues_beside_web_apps_and_charts_their_wait(tmp_path):
    for name, rate in (("mail", 3), ("web", 100)):
        (tmp_path / f"{name}.csv").write_text("".join(f"{60 * step},{rate + step % 3}\n" for step in range(20)))
    path, page = tmp_path / "work.yaml", tmp_path / "work.html"
    path.write_text(yaml.safe_dump_all(queue_documents(20, web=True, train=10)))
    policies = json.loads(apportion("simulate", path, "--json", f"--report={page}").stdout)["policies"]
    assert list(policies) == ["keda-tuned", "queueing", "oracle"]
    text = page.read_text(encoding="utf-8")
    assert len(ParsedPage(text).figures) == len(policies) + 1 + 2 * 3
    assert all(words in text for words in ("Messages per second", "Longest wait", "Requests per second", "p95 latency"))

    others = ("--policy=hybrid", "--policy=mm1", "--engine=request", "--json")
    for found in json.loads(apportion("simulate", path, *others).stdout)["policies"].values():
        assert found["apps"]["shop/mail"]["replicaHours"] == pytest.approx(4 / 6, rel=0.5)
