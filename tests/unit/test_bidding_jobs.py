"""Jobs that bid, and Jobs that get a turn, through the operator's own loops in virtual time."""

import json
from contextlib import closing

import pytest

from apportion_controller.kube.client import ApiError
from apportion_controller.store.log import Store
from apportion_loadgen.workloads import sample_job
from apportion_models.units import seconds_of
from support.scheduled_cluster import ScheduledCluster, amounts, key_of
from support.specs import batch, resource
from support.virtual_cluster import POOL, merged

SLA, OUTLOOK = "apportion.dev/sla", "apportion.dev/outlook"
# With this window a Job may have a turn after 10 ticks, and the turn lapses after 60 more.
PATIENCE_TICKS = 10
NODES = {"nodeSelector": {"matchLabels": {"pool": "a"}}}


class Pool(ScheduledCluster):
    """It checks after each tick that the pods on its nodes do not overdraw it."""

    def __init__(self, store, cores, nodes=(1000,), **spec):
        super().__init__(store)
        self.events, self.released, self.cores = [], {}, cores or sum(nodes)
        for number, size in enumerate(nodes):
            self.add_node(f"node-{number}", {"cpu": str(size)})
        for name in ("shop", "lab"):
            self.add_namespace(name)
        prometheus = {"url": "http://127.0.0.1:1", "window": "15s"}
        self.put(
            resource("CapacityPool", POOL, {"capacity": cores and {"cpu": cores}, "prometheus": prometheus} | spec)
        )
        self.put(resource("PlacementSite", "site", {"poolRef": {"name": POOL}, "nodeLabels": {"pool": "a"}}))
        self.start_operator()

    def create(self, path, event):
        self.events.append(event)

    def told(self, name, reason):
        return [e for e in self.events if (e["involvedObject"]["name"], e["reason"]) == (name, reason)]

    def outlook(self, name):
        return json.loads(self.told(name, "Expected")[-1]["metadata"]["annotations"][OUTLOOK])

    def batch_app(self, name, replicas, worth, **spec):
        self.add_app(name, replicas, batch((0, 0), (20, 20 * worth)), **spec)

    def web_app(self, replicas):
        """It wants more than any pool here has."""
        objective = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 500}}
        self.add_app("web", replicas, objective, rate=17 * replicas, maxReplicas=replicas)

    def submit(self, name, cores=1, penalty=None, due="1m", seconds=60, pods=1, namespace="lab", job_class=None, **pod):
        body = sample_job(namespace, name, POOL, job_class or name, 1, cpu=str(cores))
        patch = {"spec": {"parallelism": pods, "activeDeadlineSeconds": seconds, "template": {"spec": pod}}}
        if penalty:
            self.put(resource("SLACurve", name, {"objective": {"latency": due, "penaltyPerHour": penalty}}, namespace))
            patch["metadata"] = {"annotations": {SLA: name}}
        self.put(merged(body, patch))

    def run(self, ticks):
        for _ in range(ticks):
            super().run(1)
            assert self.held_by("shop") + self.held_by("lab") <= amounts({"cpu": self.cores})
            for job in self.all("jobs"):
                if not job["spec"]["suspend"]:
                    self.released.setdefault(key_of(job)[1], self.now)

    def until_released(self, name, ticks):
        while name not in self.released and (ticks := ticks - 1) >= 0:
            self.run(1)
        assert name in self.released


@pytest.fixture
def new_pool(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        yield lambda *arguments, **spec: Pool(store, *arguments, **spec)


def full_pool(new_pool, app=None, **spec):
    """Its app loses 1 an hour for each of its six replicas."""
    pool = new_pool(6, **spec)
    pool.batch_app("app", 6, worth=1, **(app or {}))
    pool.run(3)
    return pool


def capped(**caps):
    return {"tenants": [{"namespaceSelector": {}} | caps]}


@pytest.mark.parametrize(("penalty", "left"), [(2.1, 4), (1.8, 6)])
def test_an_app_gives_way_to_a_job_only_if_that_is_worth_more(new_pool, penalty, left):
    pool = full_pool(new_pool)
    pool.submit("job", pods=2, penalty=penalty)
    pool.run(1)
    assert (pool.outlook("job")["waitsFor"], pool.outlook("job")["bidPerHour"]) == ("OwnBid", penalty)
    pool.run(5)
    assert (pool.replicas("app"), "job" in pool.released) == (left, left < 6)
    if left < 6:
        assert "making room for Job lab/job" in pool.told("app", "ScaledDown")[0]["message"]
        (row,) = pool.store.jobs.read()
        assert (row.sla, row.bid_per_hour, row.due - row.created) == ("job", penalty, 60)
        pool.run(6)
        assert pool.replicas("app") == 6


@pytest.mark.parametrize(
    "app",
    [{"mode": "Shadow"}, {"minReplicas": 6}, {"behavior": {"scaleDown": {"selectPolicy": "Disabled"}}}],
    ids=str,
)
@pytest.mark.slow
def test_no_bid_and_no_turn_takes_what_an_app_may_not_give(new_pool, app):
    pool = full_pool(new_pool, app)
    pool.submit("job", penalty=1000)
    pool.run(PATIENCE_TICKS + 5)
    assert (pool.replicas("app"), pool.released) == (6, {})


def test_a_job_waits_while_it_can_and_finishes_in_time_by_run_times_from_before_a_restart(new_pool):
    pool = full_pool(new_pool)
    pool.submit("first", penalty=9, seconds=120, job_class="nightly")
    pool.run(18)
    pool.remove("jobs", "lab", "first")
    pool.start_operator()
    pool.run(3)
    created = pool.now
    pool.submit("second", penalty=9, due="8m", seconds=120, job_class="nightly")
    pool.run(3)
    outlook = pool.outlook("second")
    assert (pool.replicas("app"), outlook["waitsFor"], outlook["bidPerHour"]) == (6, "OwnBid", 0)
    pool.run(29)
    row = list(pool.store.jobs.read())[-1]
    assert created + 150 < row.time <= seconds_of(outlook["expectedStart"])
    assert row.ended <= seconds_of(outlook["expectedEnd"]) <= created + 480


def test_a_job_that_is_deleted_as_it_ends_is_still_measured(new_pool):
    pool = new_pool(6)
    pool.submit("first", seconds=999, job_class="nightly")
    pool.run(4)
    complete = {"type": "Complete", "status": "True", "lastTransitionTime": "2027-01-15T08:01:00Z"}
    pool.edit("jobs", "lab", "first", {"status": {"conditions": [complete]}})
    pool.remove("jobs", "lab", "first")
    pool.submit("second", job_class="nightly")
    pool.run(1)
    assert list(pool.store.jobs.read())[-1].expected_seconds == 45


@pytest.mark.parametrize(("curve", "reason"), [(None, "CurveNotFound"), (batch((0, 0), (1, 99)), "CurveMismatch")])
@pytest.mark.slow
def test_a_job_whose_curve_will_not_do_is_told_so_and_takes_what_is_left(new_pool, curve, reason):
    pool = full_pool(new_pool)
    pool.submit("job", penalty=99)
    pool.put(resource("SLACurve", "job", curve, "lab")) if curve else pool.remove("slacurves", "lab", "job")
    pool.run(5)
    assert (pool.replicas("app"), len(pool.told("job", reason))) == (6, 1)
    pool.edit("managedapps", "shop", "app", {"spec": {"maxReplicas": 5}})
    pool.until_released("job", 5)


@pytest.mark.parametrize(("penalty", "released"), [(0.9, True), (0.2, False)])
def test_the_pool_rents_room_for_a_job_whose_bid_pays_for_it(new_pool, penalty, released):
    pool = full_pool(new_pool, {"maxReplicas": 6}, burst=[{"capacity": {"cpu": 1}, "pricePerHour": {"cpu": 0.5}}])
    pool.cores = 7
    pool.submit("job", penalty=penalty)
    pool.run(5)
    assert (pool.replicas("app"), "job" in pool.released) == (6, released)


def test_a_teams_cap_on_value_covers_its_waiting_and_its_running_jobs(new_pool):
    tenants = [
        {"namespaceSelector": {"matchLabels": {"team": "lab"}}, "maxValuePerHour": 4.5},
        {"namespaceSelector": {}},
    ]
    pool = full_pool(new_pool, tenants=tenants)
    for number in range(5):
        pool.submit(f"job-{number}", penalty=2, seconds=999)
    pool.run(PATIENCE_TICKS + 4)
    assert (pool.replicas("app"), len(pool.released)) == (4, 2)
    assert pool.outlook("job-2")["bidPerHour"] == 0.5


@pytest.mark.slow
def test_a_job_takes_from_its_own_teams_app_when_the_cap_on_resources_is_what_binds(new_pool):
    pool = new_pool(20, **capped(maxResources={"cpu": 6}))
    pool.batch_app("app", 6, worth=1)
    pool.run(3)
    pool.submit("fits", 2, penalty=99, namespace="shop", seconds=999)
    pool.submit("too-large", 7, penalty=999, namespace="shop")
    for _ in range(8):
        pool.run(1)
        assert pool.held_by("shop") <= amounts({"cpu": 6})
    assert (pool.replicas("app"), set(pool.released)) == (4, {"fits"})


@pytest.mark.parametrize("obstacle", ["selector", "quota", "maxJobs"])
@pytest.mark.slow
def test_no_app_gives_way_to_a_job_that_could_not_use_the_room(new_pool, obstacle):
    pool = full_pool(new_pool)
    pool.add_namespace("lab", {"cpu": "1"} if obstacle == "quota" else None)
    pool.edit("placementsites", "", "site", {"spec": {"maxJobs": 0 if obstacle == "maxJobs" else 9}})
    pool.submit("job", 2, penalty=999, nodeSelector={"disk": "tape"} if obstacle == "selector" else None)
    pool.run(PATIENCE_TICKS + 4)
    assert pool.told("app", "ScaledDown") == []


@pytest.mark.slow
def test_an_app_gets_its_room_back_from_a_job_whose_release_is_refused(new_pool):
    def refuse(path, body):
        if "/jobs/" in path:
            raise ApiError(403, "denied by a webhook")

    pool = full_pool(new_pool)
    pool.before_write = refuse
    pool.submit("job", penalty=99)
    pool.run(20)
    assert (pool.replicas("app"), len(pool.told("app", "ScaledDown"))) == (6, 1)


@pytest.mark.slow
def test_an_app_gets_its_room_back_if_the_pods_that_left_were_on_the_wrong_nodes(new_pool):
    """A pool with a stated capacity does not know its nodes, so it can only try."""
    pool = full_pool(new_pool, nodes=(3, 3))
    pool.submit("job", 2, penalty=99)
    pool.run(PATIENCE_TICKS + 10)
    assert (pool.replicas("app"), len(pool.told("app", "ScaledDown")), pool.released) == (6, 1, {})


@pytest.mark.parametrize(("penalty", "released"), [(9, True), (2.5, False)])
def test_on_known_nodes_a_job_must_be_worth_all_the_replicas_that_clear_one_node(new_pool, penalty, released):
    """The app's newest pods alternate between the nodes, so three must go to free two cores on one."""
    pool = new_pool(None, nodes=(3, 3), **NODES)
    for replicas in range(1, 7):
        pool.batch_app("app", replicas, worth=1, maxReplicas=replicas)
        pool.run(1)
    pool.run(3)
    pool.submit("job", 2, penalty=penalty, seconds=999)
    pool.run(8)
    assert ("job" in pool.released, len(pool.told("app", "ScaledDown"))) == (released, released)
    assert all("nodeName" in pod["spec"] for pod in pool.all("pods"))


def test_a_bid_that_no_app_could_answer_keeps_no_room_from_other_jobs(new_pool):
    """The pool has room, so its app stays on the only node."""
    pool = new_pool(99, nodes=(4,))
    pool.batch_app("app", 3, worth=1, maxReplicas=3)
    pool.submit("wide", 2, penalty=99)
    pool.run(4)
    pool.submit("narrow")
    pool.until_released("narrow", 1)


def feed_small_jobs(pool, ticks, until, **job):
    """One a tick, each for a minute, which keeps a pool of four full."""
    for _ in range(ticks):
        pool.submit(f"small-{pool.now:.0f}", namespace="shop", **job)
        pool.run(1)
        if until in pool.released:
            return


@pytest.mark.parametrize("limit", ["pool", "nodes"])
@pytest.mark.parametrize("penalty", [None, 1])
def test_a_large_job_gets_its_turn_in_a_stream_of_small_ones(new_pool, limit, penalty):
    pool = new_pool(4) if limit == "pool" else new_pool(99, nodes=(4,))
    feed_small_jobs(pool, 3, None)
    pool.submit("large", 4, penalty=penalty)
    feed_small_jobs(pool, PATIENCE_TICKS + 10, "large")
    assert "large" in pool.released
    assert any("kept for a Job" in event["message"] for event in pool.events)


def test_a_turn_keeps_no_more_from_other_teams_than_its_own_teams_cap(new_pool):
    pool = new_pool(12, **capped(maxResources={"cpu": 6}))
    for name, cores, seconds in (("first", 3, 60), ("large", 6, 60), ("passing", 3, 600)):
        pool.submit(name, cores, seconds=seconds)
        pool.run(1)
    pool.run(PATIENCE_TICKS + 3)
    pool.submit("own", 1)
    pool.submit("neighbour", 6, namespace="shop")
    pool.run(2)
    assert set(pool.released) == {"first", "passing", "neighbour"}


@pytest.mark.parametrize("cause", ["pool", "app", "older Job"])
@pytest.mark.slow
def test_a_job_that_cannot_fit_holds_up_no_other(new_pool, cause):
    pool = new_pool(12)
    if cause == "app":
        pool.web_app(2)
    elif cause == "older Job":
        pool.submit("endless", 2, seconds=10**6)
    pool.run(1)
    pool.submit("large", 13 if cause == "pool" else 11)
    pool.run(1)
    feed_small_jobs(pool, PATIENCE_TICKS + 6, None)
    assert [key_of(job)[1] for job in pool.all("jobs") if job["spec"]["suspend"]] == ["large"]
    assert not any("kept for a Job" in event["message"] for event in pool.events)


@pytest.mark.slow
def test_a_turn_lapses_if_a_job_that_passed_never_ends_and_is_not_given_again(new_pool):
    pool = new_pool(4)
    pool.submit("first")
    pool.run(1)
    pool.submit("large", 4)
    pool.run(1)
    pool.submit("endless", seconds=10**6)
    pool.run(PATIENCE_TICKS + 4)
    pool.submit("held-up")
    pool.run(40)
    assert "held-up" not in pool.released
    pool.until_released("held-up", 25)
    pool.run(80)
    pool.submit("later")
    pool.until_released("later", 1)


@pytest.mark.slow
def test_only_a_higher_bid_or_a_job_that_will_be_gone_in_time_passes_a_turn(new_pool):
    pool = new_pool(4)
    for name, seconds in (("short", 15), ("long", 200)):
        pool.submit(f"measured-{name}", seconds=seconds, job_class=name)
    pool.run(12)
    pool.submit("large", 4)
    pool.run(1)
    pool.submit("first-passer", seconds=200, job_class="long")
    pool.run(PATIENCE_TICKS + 1)
    pool.submit("bidder", seconds=200, penalty=9, job_class="long")
    pool.until_released("bidder", 3)
    pool.run(2)
    for name in ("short", "long"):
        pool.submit(name, seconds=15, job_class=name)
    pool.run(2)
    assert {"short", "long", "large"} & pool.released.keys() == {"short"}


def test_a_batch_app_that_wants_the_whole_pool_leaves_waiting_jobs_a_tenth(new_pool):
    pool = new_pool(20)
    pool.batch_app("app", 20, worth=50)
    for number in range(6):
        pool.submit(f"job-{number}", seconds=999)
    pool.run(PATIENCE_TICKS - 1)
    assert (pool.released, pool.outlook("job-0")["waitsFor"]) == ({}, "OwnTurn")
    pool.run(16)
    assert (set(pool.released), pool.replicas("app")) == ({"job-0", "job-1"}, 18)


@pytest.mark.slow
def test_room_that_is_being_made_for_a_turn_is_not_taken_back_when_a_bidder_starts(new_pool):
    pool = full_pool(new_pool)
    pool.submit("plain", seconds=999)
    pool.run(PATIENCE_TICKS - 2)
    pool.submit("bidder", penalty=9, seconds=999)
    pool.run(8)
    assert (set(pool.released), pool.told("app", "ScaledUp")) == ({"plain", "bidder"}, [])


@pytest.mark.slow
def test_large_jobs_get_that_tenth_on_average(new_pool):
    pool = new_pool(10)
    pool.batch_app("app", 10, worth=50)
    for number in range(300):
        if all("conditions" in job["status"] for job in pool.all("jobs")):  # As a CronJob that forbids overlaps.
            pool.submit(f"job-{number}", 8, seconds=120)
        pool.run(1)
    assert 0.05 < len(pool.released) * 0.8 * 120 / (300 * 15) < 0.13


@pytest.mark.slow
def test_an_app_that_serves_requests_gives_nothing_to_a_turn(new_pool):
    pool = new_pool(6)
    pool.web_app(6)
    pool.submit("job")
    pool.run(PATIENCE_TICKS + 8)
    assert (pool.replicas("web"), pool.released) == (6, {})


@pytest.mark.slow
def test_teams_take_turns_however_many_older_jobs_one_has(new_pool):
    pool = new_pool(10)
    pool.batch_app("app", 10, worth=50)
    for number in range(40):
        pool.submit(f"flood-{number}", seconds=15)
    pool.run(2)
    pool.submit("neighbour", namespace="shop")
    pool.until_released("neighbour", PATIENCE_TICKS + 12)
    assert len(pool.released) <= 3


@pytest.mark.parametrize("penalty", [None, 999])
@pytest.mark.slow
def test_no_job_starts_on_room_that_a_schedule_will_need_before_it_ends(new_pool, penalty):
    """The clock starts at 08:00."""
    pool = new_pool(6)
    pool.batch_app("app", 1, worth=0.001, schedules=[{"start": "9 8 * * *", "end": "0 9 * * *", "minReplicas": 4}])
    for name, seconds in (("short", 15), ("long", 240)):
        pool.submit(f"measured-{name}", seconds=seconds, job_class=name)
    pool.run(19)
    pool.submit("long", 3, penalty=penalty, seconds=240, job_class="long")
    pool.submit("short", 3, seconds=15, job_class="short")
    pool.submit("long-but-small", 2, seconds=240, job_class="long")
    pool.run(17)
    assert {"long", "short", "long-but-small"} & pool.released.keys() == {"short", "long-but-small"}
    assert "schedule will need the room" in pool.told("long", "NoSiteFits")[0]["message"]
    assert pool.ready_pods()["app"] == 4
