"""The gate's replay: a shared pool, each app's `behavior`, and the value network on trial."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from apportion_models.curves.learned.model import DelayAware, ServedModel
from apportion_models.curves.learned.sarsa import ValueNetwork
from apportion_models.curves.queueing.hysteresis import RULES
from apportion_models.domain.observation import App, Workload
from apportion_models.specs.app import Behavior
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from apportion_models.specs.schedule import AppSchedule
from apportion_models.training import gate
from apportion_models.training.belief_replay import replay_beliefs
from apportion_models.training.held_out import ABSENT, Contender, HeldOut, each_from_its_start, on_the_clock, schedules
from apportion_models.training.logs import read_log
from apportion_models.training.publish import spec_of
from apportion_models.training.shared_pool import SharedPool
from support.learning import OBJECTIVE, candidate, rows, served, subject
from support.specs import POOL
from support.world import sla

pytestmark = pytest.mark.xdist_group("trained model")

WIDTH = 128
# It bids a fortune for every replica.
GREEDY = ServedModel(
    "greedy",
    ValueNetwork(np.zeros(3), np.full(3, 1000.0), np.array([[0.0], [0.0], [1.0]]), np.zeros(1), np.ones(1), 0, 0, 1e6),
    1000.0,
    0.0,
)


@cache
def _held_out():
    (beliefs,) = replay_beliefs([read_log(subject(), rows()[-720:])])
    return HeldOut.of(beliefs, candidate().twin)


def held_out(name="timed", penalty=8, later_seconds=0, **spec):
    """An hour of the timed load, which needs about 7 replicas, and 20 at its peaks."""
    app, objective = _held_out(), OBJECTIVE["objective"] | {"penaltyPerHour": penalty}
    changes = {
        "spec": app.subject.spec.model_copy(update=spec),
        "objectives": (sla(percentile=95, objective=objective),),
    }
    return replace(app, subject=replace(app.subject, key=f"shop/{name}", **changes), time=app.time + later_seconds)


def pool_of(cores, apps, millicores=None, logs=None, **fields):
    spec, logs = CapacityPoolSpec.model_validate(POOL | {"capacity": {"cpu": cores}} | fields), logs or {}
    keys = [app.subject.key for app in apps] + list(logs)
    sizes = dict(zip(keys, millicores or [1000] * len(keys), strict=True))
    workloads = {key: Workload(1, 1, 1, 0, {"cpu": size}, {}) for key, size in sizes.items()}
    members = [App(key, key, apps[0].subject.spec, UNCAPPED, workload, ()) for key, workload in workloads.items()]
    return SharedPool(spec, spec.capacity, members, logs.__getitem__)


def queueing_counts(apps, pool):
    time, ticks = on_the_clock(apps)
    market = pool.market({app.subject.key: app.holding for app in apps}, time, ticks != ABSENT)
    return schedules(apps, ticks, [Contender(place, None) for place in range(len(apps))], WIDTH, market)


def verdict_on_greed(own_penalty, neighbours_penalty, **fields):
    apps = [held_out("greedy", own_penalty), held_out("neighbour", neighbours_penalty)]
    entries = [gate.Entry(app, GREEDY, None, None) for app in apps]
    return gate.judge_together(gate.judge_alone(entries, WIDTH), pool_of(12, apps, **fields))[0][0]


def test_a_candidate_that_gains_only_by_taking_what_a_neighbour_needs_more_does_not_pass():
    verdict = verdict_on_greed(8, 40)
    own_gains, incumbent = verdict.gains + verdict.cost_to_pool, verdict.rival_replay.cost_per_hour
    assert gate.passes(own_gains, own_gains, incumbent)
    assert not gate.passes(verdict.gains, own_gains, incumbent)


def test_the_rent_that_a_candidate_causes_is_taken_off_its_gain():
    verdict = verdict_on_greed(8, 8, burst=[{"capacity": {"cpu": 500}, "pricePerHour": {"cpu": 0.14}}])
    more = verdict.replay.mean_replicas - verdict.rival_replay.mean_replicas
    assert more > 5
    assert verdict.cost_to_pool.mean() == pytest.approx(0.1 * more, rel=0.2)


def test_apps_share_what_the_logs_of_the_others_leave_by_the_size_of_their_replicas():
    apps, halfway = [held_out("small"), held_out("large")], held_out().time[120]
    other = [replace(row, action_replicas=2 if row.time < halfway else 20) for row in rows()]
    small, large = queueing_counts(apps, pool_of(40, apps, [500, 2000, 1000], {"shop/other": other}))
    used = 0.5 * small + 2 * large
    assert 20 < used[:120].max() <= 38
    assert 18 < used[120:].max() <= 20


def test_held_out_time_is_aligned_on_the_clock():
    time, ticks = on_the_clock([held_out(), held_out("late", later_seconds=10 * 15 + 1)])
    assert len(time) == 250
    assert ticks[[0, 10, 249]].tolist() == [[0, ABSENT], [10, 0], [ABSENT, 239]]


def test_an_app_holds_what_its_log_shows_until_its_held_out_time_begins():
    apps = [held_out(), held_out("late", later_seconds=1800)]
    time, _ = on_the_clock(apps)
    held = apps[1].holding.at(time)[:120]
    early, _ = queueing_counts(apps, pool_of(int(held.max()) + 5, apps))
    assert (early[:120] + held).max() == held.max() + 5


def test_the_queueing_rival_starts_with_the_rule_that_it_had_found():
    def following(rule):
        costs = np.where(np.arange(RULES) == rule, 0.0, 1e6)
        return replace(held_out(penalty=1), hysteresis=held_out().hysteresis | {"costs": costs})

    assert held_out().hysteresis["costs"].all()
    apps = [following(rule) for rule in range(RULES)]
    counts = schedules(apps, each_from_its_start(apps), [Contender(rule, None) for rule in range(RULES)], WIDTH)
    assert np.ptp(counts.mean(axis=1)) > 1


def test_behavior_binds_the_replay():
    pods = {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 15}]}
    behavior = Behavior.model_validate({"scaleUp": pods, "scaleDown": {"selectPolicy": "Disabled"}})
    apps = [held_out(), replace(held_out(behavior=behavior), first_replicas=2)]
    free, bound = np.diff(
        schedules(apps, each_from_its_start(apps), [Contender(0, served()), Contender(1, served())], WIDTH)
    )
    assert free.min() < 0 < 1 < free.max()
    assert set(bound) == {0, 1}


def test_a_value_network_is_kept_only_where_it_helps():
    def with_network(slope):
        network = DelayAware.blank().advantage
        network.bypass[:, :, 0] = slope  # On the number of strides that it adds.
        lax = np.array([0.01])
        tuning = served().weights.tuning._replace(start_price_share=lax, fill_price_share=lax, keep_price_share=lax)
        return replace(served(), weights=served().weights._replace(advantage=network, tuning=tuning))

    # The thresholds are so lax that fewer replicas help, and more do harm.
    plain, app = with_network(0), held_out(penalty=2)
    app = replace(app, twin=app.twin._replace(cold_step=np.array([0.1])))
    helpful, harmful = gate.judge_alone([gate.Entry(app, with_network(s), plain, None) for s in (-1, 1)], WIDTH)
    assert (helpful.verdict.network.kept, harmful.verdict.network.kept) == (True, False)
    assert harmful.candidate is plain
    with_cold_pods = replace(app, twin=app.twin._replace(cold_late=np.array([0.31])))
    (doubted,) = gate.judge_alone([gate.Entry(with_cold_pods, with_network(-1), plain, None)], WIDTH)
    assert doubted.verdict.network.gain_per_hour > 0
    assert doubted.candidate is plain
    assert helpful.verdict.replay.cost_per_hour < harmful.verdict.replay.cost_per_hour


def test_the_evidence_says_whether_the_weights_hold_a_value_network():
    assert spec_of(candidate()).evidence.value_network.kept == served().weights.advantage.last.any()


@pytest.mark.filterwarnings("error")
def test_schedules_bind_the_replay_at_the_times_of_the_log():
    """The held-out hour is from 11:00 to noon."""
    sale = AppSchedule.model_validate({"start": "10 11 * * *", "end": "20 11 * * *", "minReplicas": 30})
    closed = AppSchedule.model_validate({"start": "30 11 * * *", "end": "40 11 * * *", "maxReplicas": 0})
    apps = [held_out(min_replicas=0, schedules=[sale, closed])]
    minutes = (apps[0].time - 11 * 3600) // 60
    for counts in schedules(apps, each_from_its_start(apps), [Contender(0, None), Contender(0, served())], WIDTH):
        assert counts[(minutes >= 9) & (minutes < 20)].min() == 30
        assert (counts == 0).tolist() == ((minutes >= 30) & (minutes < 40)).tolist()
        assert counts[minutes >= 50].min() > 3
    (finalist,) = gate.judge_alone([gate.Entry(apps[0], served(), None, None)], WIDTH)
    assert np.isfinite(finalist.verdict.gains).all()
