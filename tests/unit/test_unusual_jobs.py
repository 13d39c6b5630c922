"""Whatever one team writes into its Jobs, and however many it has, the pool's other Jobs are routed as usual."""

import json
from contextlib import closing

import pytest

from apportion.commands.export import job_record
from apportion_controller.kube.client import ApiError
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.routing.admission import Admission
from apportion_controller.store.log import Store
from apportion_loadgen.workloads import sample_job
from apportion_models.units import timestamp
from support.virtual_cluster import POOL, merged, new_cluster

SITE, DECISION, ORIGIN = (f"apportion.dev/{name}" for name in ("site", "decision", "origin"))


@pytest.fixture
def cluster(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        cluster = new_cluster(store, 10)
        cluster.start_operator()
        cluster.run(1)
        yield cluster


@pytest.fixture
def judged(cluster, monkeypatch):
    """The Jobs whose fit has been worked out. Each takes 10 ms."""
    names, obstacles = [], Admission.obstacles

    def slowly(admission, job, *arguments):
        names.append(job.name)
        cluster.clock.seconds += 0.01
        return obstacles(admission, job, *arguments)

    monkeypatch.setattr(Admission, "obstacles", slowly)
    return names


def submit(cluster, name, cpu="1", namespace="shop", **patch):
    return cluster.put(merged(sample_job(namespace, name, POOL, "class", 1, cpu=cpu), patch))


def dispatch(cluster, rounds=1):
    """Between two ticks."""
    pool = cluster.services.cache.pools.get("", POOL)
    for _ in range(rounds):
        cluster.now += 0.1
        cluster.loops.by_pool[POOL].all[2].step(pool, pool.spec, cluster.now)


def released(cluster):
    return {job["metadata"]["name"] for job in cluster.all("jobs") if not job["spec"]["suspend"]}


def check_that_the_pool_goes_on(cluster):
    submit(cluster, "usual")
    cluster.run(10)
    rows = {row.job: row for row in cluster.store.jobs.read()}
    assert rows["usual"].outcome == "Finished"
    for row in rows.values():
        exported = json.dumps(job_record(row), allow_nan=False)
        assert len(exported) < 3000
        assert "\\u0000" not in exported, "PostgreSQL would refuse the row, and all that are written with it."
        assert 0 <= row.time < 3e9
        assert row.transfer_seconds < 1e11


@pytest.mark.parametrize(
    "fields",
    [
        *({"time": f"{day}T00:00:00{zone}"} for day in ("0001-01-01", "9999-12-31") for zone in ("", "Z", "+23:00")),
        {"time": "9999-12-31T23:59:59-23:00"},
        {"transferSeconds": float("nan")},
        {"transferSeconds": 1e308},
        {"block": 10**30},
        {"pods": 10**30},
        {"model": "a\0"},
        {"trial": "\0"},
        {"model": "\ud800"},
        {"reason": "x" * 200_000},
    ],
    ids=lambda fields: ascii(fields)[:40],
)
def test_a_note_that_the_operator_cannot_have_written_counts_as_none(cluster, fields):
    uid = submit(cluster, "odd", spec={"suspend": False, "template": {"metadata": {}}})["metadata"]["uid"]
    note = json.dumps({"uid": uid, "time": timestamp(cluster.now), "model": "hand-index"} | fields)
    cluster.edit("jobs", "shop", "odd", {"metadata": {"annotations": {SITE: "site", DECISION: note}}})
    assert cluster.services.cache.jobs.get("shop", "odd").note is None
    check_that_the_pool_goes_on(cluster)


@pytest.mark.parametrize("text", ["a\0b", "x" * 100_000], ids=["nul", "long"])
def test_any_text_can_be_logged(cluster, text):
    owner = {"kind": "CronJob", "name": text}
    metadata = {"annotations": {ORIGIN: text}, "ownerReferences": [owner], "labels": {"apportion.dev/class": None}}
    submit(cluster, "odd", metadata=metadata)
    dispatch(cluster)
    cluster.edit("jobs", "shop", "odd", {"metadata": {"annotations": {SITE: text}}})
    cluster.start_operator()
    check_that_the_pool_goes_on(cluster)


@pytest.mark.parametrize("cpu", ["100e198", "9" * 400], ids=["exponent", "digits"])
def test_a_request_beyond_any_number_only_makes_its_own_job_wait(cluster, cpu):
    submit(cluster, "odd", cpu)
    check_that_the_pool_goes_on(cluster)
    assert cluster.services.cache.jobs.get("shop", "odd").awaits_routing


def test_the_note_keeps_how_many_pods_were_released(cluster):
    submit(cluster, "wide", spec={"parallelism": 3, "template": {"spec": {"priorityClassName": "high"}}})
    dispatch(cluster)
    job = BatchJob.parse(cluster.edit("jobs", "shop", "wide", {"spec": {"parallelism": 9}}))
    assert (job.note.pods, job.demand.pods, job.template.priority_class) == (3, 9, "high")


def test_a_waiting_job_is_tried_again_only_when_there_may_be_more_room(cluster, judged):
    for name in ("first", "second"):
        submit(cluster, name, "6")
    dispatch(cluster, 3)
    judged.clear()
    dispatch(cluster, 3)
    submit(cluster, "vast", "99")
    dispatch(cluster, 3)
    assert (judged, released(cluster)) == (["vast"], {"first"})
    cluster.remove("jobs", "shop", "first")
    dispatch(cluster)
    assert released(cluster) == {"second"}


def test_a_round_in_which_nothing_has_changed_reads_no_job(cluster, monkeypatch):
    submit(cluster, "vast", "99")
    dispatch(cluster)
    monkeypatch.setattr(cluster.services.cache.jobs, "snapshot", lambda: pytest.fail("The Jobs were read."))
    dispatch(cluster)


def test_a_long_queue_delays_no_other_team_and_each_of_its_jobs_gets_a_turn(cluster, judged):
    for number in range(300):
        submit(cluster, f"large-{number:03}", str(400 - number))
    cluster.now += 1
    submit(cluster, "newer", namespace="other")
    dispatch(cluster)
    assert released(cluster) == {"newer"}
    assert len(judged) < 50

    dispatch(cluster, 20)
    submit(cluster, "own")
    cluster.edit("capacitypools", "", POOL, {"spec": {"capacity": {"cpu": 103}}})
    cluster.loops.step([POOL], cluster.now)
    assert released(cluster) == {"newer", "own"}
    for number in range(20):  # The cluster is never still, yet the end of the queue is reached.
        cluster.put({"kind": "Namespace", "metadata": {"name": f"team-{number}"}})
        dispatch(cluster)
    assert released(cluster) == {"newer", "own", "large-299"}


def test_a_long_queue_delays_no_other_teams_events(cluster, monkeypatch):
    for number in range(50):
        submit(cluster, f"large-{number}", "99")
    cluster.now += 1
    submit(cluster, "newer", "99", "other")
    told = []
    monkeypatch.setattr(cluster, "create", lambda path, event: told.append(event["involvedObject"]["name"]))
    cluster.run(1)
    assert (told.index("newer"), len(told)) == (1, 51)


def test_a_refused_release_is_tried_again_when_the_job_changes_or_a_window_has_passed(cluster):
    """Early Kubernetes 1.36 refuses it until the Job controller has marked the Job as suspended."""
    attempts = []

    def refuse_unless_marked(path, body):
        name = path.rpartition("/")[2]
        attempts.append(name)
        if not cluster.objects["jobs"]["shop", name]["status"]:
            raise ApiError(422, "spec.template: field is immutable")

    cluster.before_write = refuse_unless_marked
    for name in ("marked", "never"):
        submit(cluster, name)
    dispatch(cluster, 3)
    cluster.edit("jobs", "shop", "marked", {"status": {"conditions": [{"type": "Suspended", "status": "True"}]}})
    dispatch(cluster, 3)
    assert (attempts, released(cluster)) == (["marked", "never", "marked"], {"marked"})
    cluster.now += 60
    dispatch(cluster, 3)
    assert attempts[3:] == ["never"]


def test_the_room_of_a_refused_job_goes_to_the_next(cluster):
    def refuse_the_first(path, body):
        if path.endswith("first"):
            raise ApiError(403, "denied by a webhook")

    cluster.before_write = refuse_the_first
    for name in ("first", "second"):
        submit(cluster, name, "6")
    dispatch(cluster, 2)
    assert released(cluster) == {"second"}
