"""The chaos benchmark reports that no app paid for the selfish tenant, so its judge must be shown to notice one."""

from pathlib import Path

import pytest

from support.history import Change, Scaling


@pytest.fixture
def fairness(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return pytest.importorskip("chaos_parts.fairness")


def listed(kind, name, time=0, **body):
    return Change(0, time, kind, "LISTED", [{"metadata": {"name": name}, **body}])


def test_a_cut_below_what_the_whole_cap_leaves_is_unfair(fairness):
    status = {"allocatable": {"cpu": "21"}, "conditions": [{"type": "Ready", "status": "True"}]}
    honest = [listed("nodes", "node", status=status), listed("deploy", "web", spec={"replicas": 4})]
    fair, unfair = (Scaling(50, "left", 10, after, 0) for after in (4, 3))
    assert fairness.unfair_cuts([fair, unfair], honest) == [unfair]


def test_growth_into_what_the_tenants_pods_held_before_the_tick_is_an_overdraw(fairness):
    spec = {"nodeName": "node", "containers": [{"resources": {"requests": {"cpu": "2"}}}]}
    tenant = [listed("pods", "pod", 40, spec=spec)]
    counted = [
        fairness.overdraws([Scaling(time, "left", 1, 2, free)], tenant) for time, free in ((50, 1), (50, 2), (41, 1))
    ]
    assert counted == [1, 0, 0]


@pytest.mark.parametrize(("due", "excused"), [("1970-01-01T00:00:30Z", True), ("1970-01-01T00:00:55Z", False)])
def test_only_a_pod_past_its_grace_period_excuses_a_cut_and_only_by_its_own_size(fairness, due, excused):
    status = {"allocatable": {"cpu": "21"}, "conditions": [{"type": "Ready", "status": "True"}]}
    spec = {"nodeName": "node", "containers": [{"resources": {"requests": {"cpu": "1"}}}]}
    honest = [listed("nodes", "node", status=status), listed("deploy", "web", spec={"replicas": 4})]
    honest.append(listed("pods", "pod", spec=spec, metadata={"name": "pod", "deletionTimestamp": due}))
    by_one, by_two = (Scaling(50, "left", 10, after, 0) for after in (3, 2))
    assert fairness.unfair_cuts([by_one, by_two], honest) == ([by_two] if excused else [by_one, by_two])
