"""The report, from the operator's own loops through SQLite and a real PostgreSQL to the command's output."""

import csv
import json
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from apportion.commands.report.summary import ReportScope, report_of
from apportion_controller.kube.jobs import KUEUE_LABEL
from apportion_controller.store import schema
from apportion_controller.store.engines import StoreError, open_backend
from apportion_controller.store.log import Store
from apportion_controller.supervisor import Supervisor
from apportion_loadgen.simulator.builtin import builtin_scenario
from apportion_loadgen.workloads import sample_job
from apportion_models.accounting.totals import Totals
from apportion_models.specs.routing import SLA_ANNOTATION
from apportion_models.units import timestamp
from support.cluster import ROOT
from support.command import apportion
from support.reported_runs import START, reported_and_true
from support.specs import CURVE, batch, resource
from support.surface.released import assert_released_keys
from support.virtual_cluster import POOL, merged, new_cluster

HOUR, DAY = 3600, 86_400
CORE_HOUR = 0.04


def cluster_with_fixed_apps(store):
    """Its log begins five minutes before a full hour."""
    cluster = new_cluster(store, 12)
    cluster.now = START - 300 - 15
    cluster.add_app("web", 3, CURVE, rate=20, minReplicas=3, maxReplicas=3)
    cluster.add_app("crunch", 2, batch((0, 0), (2, 2)), cpu="2", maxReplicas=2)
    cluster.start_operator()
    return cluster


def rows_of(store, start=START - HOUR, end=START + HOUR):
    return {row.name: row for row in report_of(store.totals, ReportScope(start, end)).apps}


def printed(url, *flags):
    period = f"--since={timestamp(START - HOUR)}", f"--until={timestamp(START + HOUR)}"
    return apportion("report", f"--store={url}", *period, *flags).stdout


def execute(url, statement):
    engine = open_backend(url, create=True, copy=False).engine
    with engine.begin() as connection:
        connection.execute(statement)
    engine.dispose()


def test_json_csv_and_metrics_agree_with_what_ran_and_a_restart_is_a_gap(store, url):
    cluster = cluster_with_fixed_apps(store)
    cluster.run(41)
    cluster.now += 20 * 60 - 15
    cluster.start_operator()
    cluster.run(21)

    document = json.loads(printed(url, "--json"))
    assert_released_keys("report", document)
    crunch, web = document["rows"]
    assert (document["start"], document["end"]) == (timestamp(START - HOUR), timestamp(START + HOUR))
    assert (crunch["name"], crunch["replicaHours"], crunch["cost"]) == ("shop/crunch", 0.5, CORE_HOUR)
    assert (web["replicaHours"], web["cost"], web["minutesShort"], web["lostTo"]) == (0.75, 0.03, 0, [])
    assert (web["minutesLogged"], web["minutesMissing"], web["costSaved"]) == (15, 105, None)
    edges = [(START - HOUR, START - 300), (START + 300, START + 1500), (START + 1800, START + HOUR)]
    assert document["gaps"] == [{"pool": POOL, "start": timestamp(a), "end": timestamp(b)} for a, b in edges]

    (team,) = csv.DictReader(printed(url, "--csv", "--by=namespace").splitlines())
    assert list(team) == list(web)
    assert (team["name"], team["replicaHours"], team["cost"], team["costSaved"]) == ("shop", "1.25", "0.07", "")
    labels = {"pool": POOL, "app_namespace": "shop", "app_name": "web"}
    value_of = cluster.services.telemetry.registry.get_sample_value
    assert value_of("apportion_usage_replica_seconds_total", labels) == 3 * 300
    assert value_of("apportion_usage_cost_total", labels) == pytest.approx(3 * CORE_HOUR / 12)


def test_an_app_without_metrics_still_pays_and_its_losses_are_unknown_and_not_zero(store):
    cluster = cluster_with_fixed_apps(store)
    cluster.traffic["web"].fault = []
    cluster.run(21)
    web = rows_of(store)["shop/web"]
    assert (web.replica_hours, web.minutes_unmeasured, web.value_lost, web.minutes_over_slo) == (0.25, 5, None, None)


def test_an_app_that_is_refused_is_missing_and_does_not_pass_for_deleted(store):
    cluster = cluster_with_fixed_apps(store)
    cluster.run(21)
    cluster.edit("managedapps", "shop", "web", {"spec": {"minReplicas": 9}})
    cluster.run(20)
    whole, refused = (rows_of(store, start, START + 300)["shop/web"] for start in (START - HOUR, START))
    assert (whole.minutes_logged, whole.minutes_missing) == (5, 55 + 5)
    assert (refused.minutes_logged, refused.minutes_missing, refused.cost, refused.value_lost) == (0, 5, 0, None)
    assert "shop/web" not in str(report_of(store.totals, ReportScope(START, START + 300)).no_saving)


def test_totals_wait_for_a_store_that_is_away(store, monkeypatch):
    def refuse(*_):
        raise StoreError("The disk is full.")

    cluster = cluster_with_fixed_apps(store)
    with monkeypatch.context() as outage:
        outage.setattr(store, "append", refuse)
        cluster.run(30)
    cluster.run(11)
    assert rows_of(store)["shop/web"].minutes_logged == 10


def test_jobs_are_billed_and_one_that_waits_names_who_had_the_room(store):
    cluster = cluster_with_fixed_apps(store)
    cluster.put(resource("SLACurve", "soon", {"objective": {"latency": "2m", "penaltyPerHour": 6}}, "shop"))
    cluster.run(1)
    too_large = sample_job("shop", "large", POOL, "large", 1, cpu="6")
    cluster.put(merged(too_large, {"metadata": {"annotations": {SLA_ANNOTATION: "soon"}}}))
    cluster.edit("managedapps", "shop", "crunch", {"spec": {"minReplicas": 2}})
    cluster.put(sample_job("shop", "small", POOL, "small", 1, cpu="1"))
    held_seconds = 0
    for _ in range(40):
        cluster.run(1)
        held_seconds += 15 * len(cluster.pods_of("small"))

    jobs = rows_of(store)["shop/(jobs)"]
    assert held_seconds > 0
    assert jobs.replica_hours * HOUR == pytest.approx(held_seconds)
    assert jobs.cost == pytest.approx(jobs.replica_hours * CORE_HOUR)
    assert (jobs.minutes_over_slo, jobs.value_lost) == (8, pytest.approx(0.8))
    assert (jobs.minutes_short, jobs.lost_to) == (9.75, ["shop/crunch", "shop/web"])


def test_a_job_that_kueue_keeps_waiting_is_no_shortage_of_the_pool(store):
    cluster = cluster_with_fixed_apps(store)
    cluster.put(merged(sample_job("shop", "queued", POOL, "small", 1), {"metadata": {"labels": {KUEUE_LABEL: "a"}}}))
    cluster.run(5)
    assert set(rows_of(store)) == {"shop/web", "shop/crunch"}


def test_older_transitions_are_reported_at_once_and_their_totals_outlive_them(store, url):
    cluster = cluster_with_fixed_apps(store)
    cluster.add_app("greedy", 5, batch((0, 0), (9, 0.9)), maxReplicas=9)
    cluster.run(45)
    # As a release without totals would have left the store.
    execute(url, schema.hourly_totals.delete())
    before = rows_of(store)
    minutes, batch_minutes = (
        sum(row.interval_seconds for row in store.read(app=app)) / 60 for app in ("web", "crunch")
    )
    assert before["shop/web"].replica_hours == pytest.approx(3 * minutes / 60)
    assert before["shop/crunch"].cost == pytest.approx(4 * CORE_HOUR * batch_minutes / 60)
    assert (before["shop/greedy"].minutes_short, before["shop/greedy"].value_lost) == (batch_minutes, None)
    assert before["shop/greedy"].lost_to == ["shop/crunch", "shop/web"]

    cluster.start_operator()
    cluster.run(21)
    both = rows_of(store)
    assert both["shop/web"].minutes_logged == minutes + 5
    supervisor = Supervisor(cluster.services, retention_seconds=7 * DAY)
    for age_days in (0, 92, 92):
        cluster.clock.now = lambda days=age_days: START + HOUR + days * DAY
        supervisor._delete_old_rows()
        assert rows_of(store) == both
    assert list(store.read()) == []
    cluster.clock.now = lambda: START + 401 * DAY
    supervisor._delete_old_rows()
    assert rows_of(store) == {}


@pytest.mark.parametrize("version", [1, 2, 6])
def test_a_released_store_is_reported_before_and_after_its_migration(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "log.db")) as connection:
        connection.executescript((ROOT / "tests" / "data" / f"store_v{version}.sql").read_text())
    for create in (False, True):
        with closing(Store(f"sqlite:///{tmp_path}/log.db", create=create)) as store:
            if create:
                store.totals.add_older_transitions()
                store.prune(before=HOUR)
            web = rows_of(store, 0, HOUR)["shop/web"]
        assert (web.replica_hours, web.cost) == pytest.approx((9 / 240, 9 * CORE_HOUR / 240))


def hour_of_web(time, active, replicas, load=10.0, lost=0.0):
    figures = HOUR, replicas * HOUR, replicas * CORE_HOUR, 0, HOUR, lost, 0, load * HOUR
    return Totals(time, time + HOUR, POOL, "shop", "web", active, *figures, held={"cpu": 1000.0 * replicas * HOUR})


def test_a_saving_compares_like_hours_with_shadow_time_from_before_the_period(store, url):
    # START is a Monday. By day the HPA ran 10, by night 4, and on Sunday 50, which must not count.
    friday, sunday = START - 3 * DAY, START - DAY
    shadow = [hour_of_web(friday + hour * HOUR + 1800, False, 10 if hour >= 12 else 4) for hour in range(24)]
    shadow += [hour_of_web(sunday + hour * HOUR, False, 50) for hour in range(23)]
    store.append([], [*shadow, hour_of_web(START, True, 3, lost=0.5)])
    saving = rows_of(store, START)["shop/web"].saving
    assert (saving.hours, saving.replica_hours, saving.cost) == pytest.approx((1, 1, CORE_HOUR))
    assert saving.value_lost == -0.5
    text = printed(url, "--currency=EUR")
    assert "Active mode cost €0.04 less than Shadow mode, but lost €0.50 more" in text
    assert "with its own time in Shadow mode" in text

    store.append([], [hour_of_web(START, True, 3, load=7)])
    report = report_of(store.totals, ReportScope(START, START + HOUR))
    assert report.total.saving is None
    assert "load" in next(iter(report.no_saving))


@pytest.mark.parametrize("unmeasured", [0, 1])
def test_no_saving_is_given_unless_the_load_was_measured_in_both_modes(store, unmeasured):
    hours = [hour_of_web(START, False, 50, load=500), hour_of_web(START + DAY, True, 1)]
    hours[unmeasured].measured_seconds = hours[unmeasured].arrivals = 0
    store.append([], hours)
    assert rows_of(store, START, START + 2 * DAY)["shop/web"].saving is None


def test_names_stay_text_and_a_damaged_row_is_named(store, url):
    row = hour_of_web(START, True, 1)
    row.namespace, row.app = "=cmd", "[red]\x1b[2J"
    store.append([], [row])
    assert printed(url, "--csv").splitlines()[1].startswith("'=cmd/")
    assert "=cmd/[red]" in (text := printed(url))
    assert "\x1b" not in text
    for held in ("{", '{"cpu": "x"}'):
        execute(url, sa.update(schema.hourly_totals).values(held=held))
        with pytest.raises(StoreError, match="damaged"):
            rows_of(store)


@pytest.mark.slow
def test_a_simulated_week_is_reported_as_it_truly_was(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as store:
        pairs = reported_and_true(builtin_scenario(test_hours=168), store).values()
    for reported, true in pairs:
        assert (reported.replica_hours, reported.cost) == pytest.approx((true.replica_hours, true.cost), rel=0.01)
    reported_minutes, true_minutes = (sum(pair[side].minutes_over_slo for pair in pairs) for side in (0, 1))
    assert true_minutes > 100
    assert reported_minutes == pytest.approx(true_minutes, rel=0.1)
