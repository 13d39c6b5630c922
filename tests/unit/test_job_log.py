import csv
import io
import json
from contextlib import closing
from dataclasses import replace

import pytest

from apportion_controller.kube.jobs import BatchJob, RoutingNote
from apportion_controller.routing.job_log import PendingJobLog, record_of
from apportion_controller.store.engines import StoreError
from apportion_controller.store.log import Store
from apportion_loadgen.workloads import sample_job
from apportion_models.routing.records import SiteCandidate
from support.command import apportion
from support.surface.released import assert_released, assert_released_keys

CANDIDATES = (SiteCandidate("a", 0.5, 0.25, 9.0, (0.1, 0.2)), SiteCandidate("b", 0.7, 0.5, None, (0.0, 0.0)))


def body_of(name, **spec):
    body = sample_job("shop", name, "pool", "nightly", 1)
    body["metadata"] |= {"uid": name, "resourceVersion": "1", "creationTimestamp": "1970-01-01T00:00:09Z"}
    body["spec"] |= spec
    return body


def routed(name, **fields):
    note = RoutingNote(uid=name, time="1970-01-01T00:00:10Z", model="hand-index")
    return replace(BatchJob.parse(body_of(name, suspend=False)), site="a", note=note, **fields)


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/log.db"


@pytest.fixture
def store(url):
    with closing(Store(url, create=True)) as opened:
        yield opened


def outcomes(store):
    return {row.job: (row.outcome, row.ended, len(row.candidates)) for row in store.jobs.read()}


def test_a_job_holds_what_its_pods_need_at_once():
    body = body_of("wide", parallelism=4, completions=10)
    assert BatchJob.parse(body).demand.size == {"cpu": 40}
    assert BatchJob.parse(body | {"status": {"succeeded": 8}}).demand.size == {"cpu": 20}


def test_a_copy_of_a_routed_job_is_routed_anew_but_one_that_was_suspended_again_is_not():
    body = body_of("first")
    note = routed("first").note.model_dump_json(by_alias=True)
    body["metadata"]["annotations"] = {"apportion.dev/site": "a", "apportion.dev/decision": note}
    assert not BatchJob.parse(body).awaits_routing
    assert not BatchJob.parse(body).holds_site
    body["metadata"]["uid"] = "second"
    assert BatchJob.parse(body).awaits_routing
    assert not BatchJob.parse(body | {"status": {"startTime": "1970-01-01T00:00:10Z"}}).awaits_routing


def test_a_restart_recovers_decisions_and_outcomes_that_were_never_logged(store):
    job_log, jobs = PendingJobLog("pool"), [routed(name) for name in ("ends", "goes", "stays")]
    for job in jobs:
        job_log.decided(record_of(job, CANDIDATES))
    job_log.flush(store.jobs, jobs, ())
    after = [routed("ends", outcome="Finished", ended=30), routed("stays"), routed("unlogged")]
    for _ in range(2):
        PendingJobLog("pool").flush(store.jobs, after, ())
    assert outcomes(store) == {
        "ends": ("Finished", 30, 2),
        "goes": ("Deleted", None, 2),
        "stays": (None, None, 2),
        "unlogged": (None, None, 0),
    }
    assert next(store.jobs.read()).candidates == CANDIDATES


def test_a_job_that_is_seen_and_gone_before_its_release_returns_keeps_its_whole_row(store):
    job_log, job = PendingJobLog("pool"), routed("quick")
    job_log.flush(store.jobs, [job], {"quick"})
    job_log.vanished(replace(job, outcome="Failed", ended=11), 12)
    job_log.flush(store.jobs, [], {"quick"})
    job_log.decided(record_of(job, CANDIDATES))
    job_log.flush(store.jobs, [], ())
    assert outcomes(store) == {"quick": ("Failed", 11, 2)}


def test_what_the_store_refuses_is_written_when_it_returns(store, monkeypatch):
    def refuse(*_):
        raise StoreError("full")

    job_log, job = PendingJobLog("pool"), routed("job")
    job_log.decided(record_of(job, CANDIDATES))
    job_log.vanished(job, 15)
    with monkeypatch.context() as patched, pytest.raises(StoreError):  # noqa: PT012
        patched.setattr(store.jobs, "write", refuse)
        job_log.flush(store.jobs, [], ())
    job_log.flush(store.jobs, [], ())
    assert outcomes(store) == {"job": ("Deleted", 15, 2)}
    store.prune(before=11)
    assert outcomes(store) == {}


def test_the_export_holds_each_decision_and_keeps_text_as_text(store, url):
    origin = '=HYPERLINK("x"),\n'
    store.jobs.write([replace(record_of(routed("job", origin=origin), CANDIDATES), outcome="Finished", ended=12.5)], {})
    (job,) = json.loads(apportion("export", "--jobs", f"--store={url}", "--json").stdout)["jobs"]
    assert (job["class"], job["origin"], job["requests"]) == ("shop/nightly", origin, {"cpu": "10m"})
    assert (job["completionSeconds"], job["candidates"][0]["sampleTime"]) == (2.5, "1970-01-01T00:00:09.000Z")
    (row,) = csv.DictReader(io.StringIO(apportion("export", "--jobs", f"--store={url}").stdout))
    assert list(row) == list(job)
    assert_released("csv export (jobs)", row)
    assert_released_keys("export (jobs)", {"jobs": [job]})
    assert (row["origin"], json.loads(row["candidates"])) == (f"'{origin}", job["candidates"])
