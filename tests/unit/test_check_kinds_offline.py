"""What `apportion check` finds in files of queues, schedules and Jobs, without a cluster."""

from datetime import UTC, datetime

import pytest

from apportion.commands.check.jobs import bidding_jobs, check_jobs
from apportion.commands.check.offline import check_offline
from apportion.inputs.manifests import Document
from apportion.inputs.validation import declared
from support.specs import APP, resource

# A Friday, two days before London's clocks go forward.
NOW = datetime(2027, 3, 26, 12, tzinfo=UTC).timestamp()
MINUTE = {"objective": {"latency": "1m", "penaltyPerHour": 20}}
QUEUE = {"queue": {"preset": "kafka", "name": "orders"}}
SALE = {"start": "45 8 * * 1-5", "end": "0 11 * * 1-5", "timeZone": "Europe/London", "minReplicas": 3}


def manifests(*bodies):
    found, faults = declared([Document("file", body) for body in bodies], "shop")
    assert not faults
    return found


def findings(**spec):
    app = resource("ManagedApp", "web", APP | {"slaRef": {"name": "c"}, "maxReplicas": 10} | spec)
    *_, subject = check_offline(manifests(resource("SLACurve", "c", MINUTE), app), NOW)
    return [(finding.level, finding.reason, finding.message) for finding in subject.findings]


@pytest.mark.parametrize(
    ("spec", "reasons"),
    [
        ({"metrics": QUEUE, "minReplicas": 0, "startupTime": "30s"}, []),
        ({"metrics": QUEUE, "minReplicas": 0, "startupTime": "90s"}, ["ObjectiveOutOfReach"]),
        ({"metrics": QUEUE, "minReplicas": 1, "startupTime": "90s"}, []),
        ({"metrics": {"queue": {"backlog": "waiting", "maxConsumers": 10}}}, []),
        ({"metrics": {"queue": {"backlog": "waiting", "maxConsumers": 9}}}, ["AbovePartitions"]),
        ({"metrics": {"demand": {"cpuUtilization": 60}}, "startupTime": "90s"}, []),
    ],
)
def test_limits_that_do_not_suit_a_queue_are_warned_of(spec, reasons):
    assert [found[:2] for found in findings(**spec)] == [("warning", reason) for reason in reasons]


@pytest.mark.parametrize(
    ("changes", "level", "words"),
    [
        ({}, "note", "next holds from Mon 2027-03-29 08:45 BST until Mon 2027-03-29 11:00 BST"),
        ({"timeZone": "America/Sao_Paulo"}, "note", "holds now, until Fri 2027-03-26 11:00 -03"),
        ({"timeZone": "Europe/Lundon"}, "error", "no time zone Europe/Lundon"),
        ({"start": "0 25 * * *"}, "error", "schedules[0] is invalid"),
    ],
)
def test_a_schedule_is_told_in_dates_or_refused(changes, level, words):
    (found,) = findings(schedules=[SALE | changes])
    assert found[0] == level
    assert words in found[2]


def job(curve="c", labelled=True, suspend=True):
    metadata = {"name": "report", "annotations": {"apportion.dev/sla": curve}}
    return {
        "metadata": metadata | {"labels": {"apportion.dev/pool": "p"} if labelled else None},
        "spec": {"suspend": suspend},
    }


@pytest.mark.parametrize(
    ("template", "reasons"),
    [
        (job(), []),
        (job("absent"), ["CurveNotFound"]),
        (job("batch"), ["CurveMismatch"]),
        (job(labelled=False), ["InvalidAnnotation"]),
        (job(suspend=False), ["InvalidAnnotation"]),
    ],
)
def test_a_job_that_cannot_bid_with_its_curve_is_warned_of(template, reasons):
    batch = {"batch": [{"replicas": 0, "valuePerHour": 0}, {"replicas": 5, "valuePerHour": 1}]}
    curves = manifests(resource("SLACurve", "c", MINUTE), resource("SLACurve", "batch", batch))
    bodies = [
        template | {"kind": "Job"},
        {"kind": "CronJob", "metadata": {"name": "nightly"}, "spec": {"jobTemplate": template}},
    ]
    subjects = check_jobs(bidding_jobs(bodies, "shop"), curves, None)
    assert {subject.name: [finding.reason for finding in subject.findings] for subject in subjects} == {
        "Job shop/report": reasons,
        "CronJob shop/nightly": reasons,
    }


def test_other_and_malformed_jobs_are_passed_over():
    bodies = [{"kind": "Job", "metadata": []}, {"kind": "CronJob", "spec": "x"}, job() | {"kind": ["Job"]}]
    assert bidding_jobs(bodies, "shop") == []


@pytest.mark.parametrize(
    ("preset", "curves", "expected"),
    [
        ("vllm", ["first", "whole"], []),
        ("sglang", ["whole"], [("note", "SuggestedObjective", "TimeToFirstToken")]),
        ("vllm", ["whole", "elsewhere"], [("warning", "CurveNotFound", "SLACurve elsewhere")]),
        ("istio", ["whole"], []),
        (
            "istio",
            ["elsewhere", "first"],
            [("error", "CurveMismatch", "SLACurve first judges"), ("warning", "CurveNotFound", "elsewhere")],
        ),
    ],
)
def test_each_of_several_curves_must_be_there_and_fit_the_preset(preset, curves, expected):
    spec = {key: value for key, value in APP.items() if key != "slaRef"}
    spec |= {"slaRefs": [{"name": name} for name in curves], "metrics": {"preset": preset}}
    first = resource("SLACurve", "first", MINUTE | {"signal": "TimeToFirstToken"})
    bodies = manifests(first, resource("SLACurve", "whole", MINUTE), resource("ManagedApp", "chat", spec))
    found = check_offline(bodies, NOW)[-1].findings
    assert [each[:2] for each in found] == [entry[:2] for entry in expected]
    assert all(entry[2] in each.message for each, entry in zip(found, expected, strict=True))
