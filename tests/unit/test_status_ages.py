"""What a status shows of its own age and of its operator, and how it is retold later."""

import re
from contextlib import closing
from types import SimpleNamespace

import pytest

from apportion.inputs.ages import ClusterTime
from apportion.inputs.liveness import Operators
from apportion.inputs.retelling import in_the_past, retold
from apportion_controller.runtime.lease import SELECTOR_ANNOTATION
from apportion_controller.store.log import Store
from apportion_models.scaling.decision import Limit
from apportion_models.scaling.messages import describe_limit
from apportion_models.units import seconds_of, timestamp
from support.specs import CURVE
from support.virtual_cluster import new_cluster

NOW, DAY = 1_800_000_000, 86_400
POOL = {"metadata": {"labels": {"shard": "a"}}}


def received(age, **entry):
    return {"managedFields": [{"manager": "apportion", "time": timestamp(NOW - age), **entry}]}


def app(age, **status):
    return {"metadata": received(age, subresource="status"), "status": status}


def lease(age, holder="one", selector="", led=DAY):
    metadata = received(age) | {"namespace": "system", "name": "a", "annotations": {SELECTOR_ANNOTATION: selector}}
    spec = {"holderIdentity": holder, "renewTime": timestamp(NOW - age), "acquireTime": timestamp(NOW - led)}
    return {"metadata": metadata, "spec": spec}


QUIET, OVERDUE, OF_LAST_RELEASE = app(2000, refreshSeconds=2700), app(3000, refreshSeconds=2700), app(9 * DAY)


@pytest.mark.parametrize(
    ("leases", "apps", "state"),
    [
        pytest.param([lease(2)], [QUIET], "Running", id="a quiet app"),
        pytest.param([lease(2)], [OF_LAST_RELEASE], "Running", id="a release that never refreshes"),
        pytest.param([lease(15)], [QUIET], "Running", id="a failover"),
        pytest.param([lease(40)], [app(41)], "Stopped", id="killed"),
        pytest.param([lease(3, holder="")], [app(4)], "Stopped", id="shut down"),
        pytest.param([lease(DAY), lease(1)], [QUIET], "Running", id="a Lease of an earlier install"),
        pytest.param([lease(1, selector="shard=b"), lease(900, selector="shard=a")], [QUIET], "Stopped", id="shards"),
        pytest.param([lease(1, selector="(")], [QUIET], "Unknown", id="a Lease with a bad selector"),
        pytest.param([lease(2)], [OVERDUE], "Stalled", id="ticks that fail"),
        pytest.param([lease(2, led=10)], [OVERDUE], "Running", id="just restarted"),
        pytest.param([lease(DAY)], [app(5)], "Running", id="a successor without an election"),
        pytest.param(None, [QUIET, OVERDUE], "Unknown", id="a team, and a quiet app"),
        pytest.param(None, [OVERDUE, app(5)], "Running", id="a team, and a busy neighbour"),
        pytest.param(None, [OVERDUE], "Stopped", id="a team, and no refresh"),
        pytest.param(None, [OF_LAST_RELEASE], "Unknown", id="a team, and a release that never refreshes"),
        pytest.param([], [], "Unknown", id="never installed"),
    ],
)
def test_a_dead_operator_is_told_from_a_quiet_one(leases, apps, state):
    assert Operators(NOW, leases).liveness(POOL, apps).state == state


@pytest.mark.parametrize("ahead", [-7200, 0, 7200])
def test_ages_do_not_depend_on_the_operators_clock(ahead):
    written = app(100, decision={"time": timestamp(NOW - 100 + ahead)})
    time = ClusterTime(NOW).for_status(written)
    assert (time.status_age(written), time.operator_age(timestamp(NOW - 500 + ahead))) == (100, 500)


def test_without_the_api_servers_record_the_operators_time_is_used_and_no_age_is_negative():
    def age(status):
        return ClusterTime(NOW).status_age({"metadata": {}, "status": status})

    assert [age({"decision": {"time": timestamp(NOW + offset)}}) for offset in (-60, 60)] == [60, 0]
    assert age({}) is None


@pytest.mark.parametrize(
    ("reason", "told"),
    [
        (
            "Scaling up from 2 to 7: 125 requests/s calls for 9; the pool is full; room comes from shop/is.",
            "Scaled up from 2 to 7 replicas 3 hours ago: 125 requests/s called for 9; the pool was full; "
            "room came from shop/is.",
        ),
        (
            "Keeping 1: no traffic; that is minReplicas.",
            "Kept 1 replica 3 hours ago: no traffic; that was minReplicas.",
        ),
        ("Shadow: would run 4: no demand.", "Advised 4 replicas 3 hours ago: no demand."),
        (
            "Keeping 2: its pods cannot be created (it is forbidden).",
            "Kept 2 replicas 3 hours ago: its pods could not be created (it is forbidden).",
        ),
        ("Holding at 2. Prometheus is down.", 'The operator said 3 hours ago: "Holding at 2. Prometheus is down."'),
    ],
)
def test_a_reason_is_retold_in_the_past(reason, told):
    assert retold(reason, 3 * 3600, still_true=False) == told


def test_a_write_that_was_put_off_is_not_told_as_done():
    told = [retold("Scaling up from 2 to 7: why.", 0, still_true=True, replicas=count) for count in (2, 7)]
    assert [text.partition(" from")[0] for text in told] == ["Meant to scale up", "Scaled up"]


def test_a_job_is_retold_in_the_past_between_brackets_too():
    reason = "Routed to a: of 2 sites that fit, the hand index scores it lowest (1, against 2 at b); it holds the data."
    assert in_the_past(reason) == (
        "Routed to a: of 2 sites that fitted, the hand index scored it lowest (1, against 2 at b); it held the data."
    )


@pytest.mark.parametrize("limit", Limit)
def test_no_limit_is_retold_in_the_present(limit):
    subject = SimpleNamespace(min_replicas=1, max_replicas=2, pinned_replicas=1, workload=SimpleNamespace(refusal="no"))
    said = describe_limit(SimpleNamespace(app=subject, limit=limit, desired=2, quota="cpu"))
    assert in_the_past(said) != said
    assert not re.search(r"\b(is|are|has|do|does|allows|keeps|gives|adds|cannot)\b", in_the_past(said))


@pytest.mark.slow
def test_steady_apps_are_refreshed_as_promised_but_seldom_and_not_all_at_once(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        cluster, written = new_cluster(store, 40), {name: set() for name in "abc"}
        for name in written:
            cluster.add_app(name, 1, CURVE, rate=1, maxReplicas=1)
        cluster.traffic["c"].fault = []  # A held app has no decision, and so no other time in its status.
        cluster.start_operator()
        cluster.run(10)
        for _ in range(200):
            cluster.run(1)
            for name, times in written.items():
                status = cluster.objects["managedapps"]["shop", name]["status"]
                assert cluster.now - seconds_of(status["writtenAt"]) < status["refreshSeconds"] == 2700
                times.add(status["writtenAt"])
        cluster.loops.close()
    assert [len(times) for times in written.values()] == [2, 2, 2]
    assert len({max(times) for times in written.values()}) > 1
