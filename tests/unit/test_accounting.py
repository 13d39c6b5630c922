"""From decisions to hourly totals, and from totals to a report's period, gaps and use."""

from contextlib import closing
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from apportion.commands.report.page import report_page
from apportion.commands.report.period import period_of
from apportion.commands.report.summary import ReportScope, report_of
from apportion.notation import Notation
from apportion_controller.store.log import Store
from apportion_models.accounting.ledger import UsageLedger
from apportion_models.accounting.totals import Totals
from apportion_models.accounting.usage import JobState, Usage, usages_of
from apportion_models.domain.timing import timing_of
from apportion_models.errors import InputError
from apportion_models.scaling.decision import PoolDecision
from apportion_models.specs.pool import CapacityPoolSpec
from support.command import apportion
from support.pages import ParsedPage
from support.specs import CURVE, POOL, batch
from support.virtual_cluster import POOL as POOL_NAME
from support.virtual_cluster import new_cluster

HOUR = 3600
SPEC = CapacityPoolSpec.model_validate(POOL)
WEB = Usage("shop/web", True, 2, {"cpu": 2000}, 0.08, 0.0, False, 10.0, False)
LATE = WEB._replace(loss_per_hour=24.0, over_slo=True)


@pytest.fixture
def store(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/log.db", create=True)) as opened:
        yield opened


def totals_of(ticks):
    ledger, latest = UsageLedger("pool"), {}
    for now, usage in ticks:
        latest |= {own.identity: own for own in ledger.advance([usage], {"cpu": 4000}, now, timing_of(SPEC))}
    return [own for own in latest.values() if own.app]


def test_a_tick_that_straddles_an_hour_is_split_and_a_change_of_mode_starts_new_totals():
    ticks = [(HOUR - 20, WEB), (HOUR - 5, WEB), (HOUR + 10, WEB), (HOUR + 25, WEB._replace(active=False))]
    found = [(own.time, own.end, own.active, own.replica_seconds) for own in totals_of(ticks)]
    assert found == [(HOUR - 20, HOUR, True, 40), (HOUR, HOUR + 10, True, 20), (HOUR + 10, HOUR + 25, False, 30)]


@pytest.mark.parametrize("jump", [600, -600, 0])
def test_a_pause_or_a_step_of_the_clock_is_billed_to_nobody(jump):
    times = [1000, 1015, 1015 + jump, 1030 + jump]
    assert sum(own.seconds for own in totals_of([(now, WEB) for now in times])) == 30


@pytest.mark.parametrize(("lingers", "seconds"), [(False, 2 * 90), (True, 2 * 45)])
def test_a_severe_violation_is_not_counted_while_it_only_stays_in_the_window(lingers, seconds):
    usages = [WEB, *[LATE._replace(lingers=lingers)] * 6] * 2
    (totals,) = totals_of([(15 * tick, usage) for tick, usage in enumerate(usages)])
    assert (totals.over_slo_seconds, totals.value_lost) == (seconds, pytest.approx(24 * seconds / HOUR))


@pytest.mark.parametrize(("counted_cores", "whole"), [(44, 40 * 0.04 + 10 * 0.1 + 5 * 0.2), (2, 55 * 0.04)])
def test_rent_is_shared_by_all_that_hold_the_resource_and_no_claim_beyond_a_cap_adds_to_it(counted_cores, whole):
    tiers = [{"capacity": {"cpu": "10"}, "pricePerHour": {"cpu": price}} for price in (0.1, 0.2)]
    spec = CapacityPoolSpec.model_validate(POOL | {"burst": tiers})
    jobs = [JobState(name, 0, False, 1, {"cpu": cores * 1000}, None) for name, cores in (("a", 11), ("b", 44))]
    within_caps = {"a": {"cpu": 11_000}, "b": {"cpu": counted_cores * 1000}}
    small, large = usages_of(spec, PoolDecision([], {"cpu": 40_000}, within_caps), jobs, now=60)
    assert (small.cost_per_hour, large.cost_per_hour) == pytest.approx((whole / 5, whole * 4 / 5))


def test_only_an_active_app_is_short_and_batch_work_loses_only_what_was_worth_its_price(store):
    cluster = new_cluster(store, 10)
    cluster.add_app("web", 4, CURVE, rate=30, minReplicas=4, maxReplicas=4)
    cluster.add_app("watched", 1, batch((0, 0), (9, 9)), mode="Shadow")
    cluster.add_app("crunch", 5, batch((0, 0), (8, 8), (20, 8.1)))
    cluster.start_operator()
    cluster.run(8)
    spec = cluster.services.cache.pools.get("", POOL_NAME).spec
    found = {own.key: own for own in usages_of(spec, cluster.services.telemetry.latest[POOL_NAME], [], cluster.now)}
    crunch = found["shop/crunch"]
    assert [key for key, own in found.items() if own.short] == ["shop/crunch"]
    assert (crunch.lost_to, crunch.loss_per_hour, crunch.over_slo) == (("shop/web", "shop/watched"), 3, False)
    labels = {"pool": POOL_NAME, "app_namespace": "shop", "app_name": "crunch", "holder": "shop/web"}
    assert cluster.services.telemetry.registry.get_sample_value("apportion_usage_lost_to", labels) == 1


def hours(key, *numbers, cores=1):
    namespace, app = key.split("/")
    figures = True, HOUR, cores * HOUR, cores * 0.04
    held = {"cpu": cores * 1000.0 * HOUR}
    return [Totals(n * HOUR, (n + 1) * HOUR, "pool", namespace, app, *figures, held=held) for n in numbers]


def test_time_before_an_app_was_made_is_no_gap_but_time_without_an_operator_is(store):
    store.append([], [*hours("/", 0, 1, 3, 4, cores=8), *hours("a/old", 0, 1, 3, 4), *hours("b/new", 4, cores=2)])
    report = report_of(store.totals, ReportScope(0, 5 * HOUR))
    assert {row.name: row.minutes_missing for row in report.apps} == {"a/old": 60, "b/new": 0}
    (pool,) = report.pools
    assert pool.gaps == [(2 * HOUR, 3 * HOUR)]
    np.testing.assert_array_equal(pool.use.by_app["b/new"], [0, 0, np.nan, 0, 2000])
    np.testing.assert_array_equal(pool.use.capacity, [8000, 8000, np.nan, 8000, 8000])

    one_team = report_of(store.totals, ReportScope(0, 5 * HOUR, namespace="b"))
    assert ([row.name for row in one_team.apps], one_team.pools[0].gaps) == (["b/new"], pool.gaps)
    assert report_of(store.totals, ReportScope(0, 5 * HOUR, pool="other")).apps == []


def test_the_chart_ends_where_the_period_does(store):
    store.append([], hours("a/web", 0, 1))
    page = report_page(report_of(store.totals, ReportScope(0, HOUR + 120)), Notation.of("USD", "UTC"))
    assert ParsedPage(page).figures[0]["layout"]["xaxis"]["range"][1][11:16] == "01:02"


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("since", "until", "start", "end"),
    [
        ("1h", None, "2026-07-10T11:00", "2026-07-10T12:40"),
        ("7d", "2026-07-08T10:30Z", "2026-07-01T10:00", "2026-07-08T10:00"),
        ("2026-06-01", "2026-07-01", "2026-05-31T23:00", "2026-06-30T23:00"),
        ("2026-07-01", "2026-08-01", "2026-06-30T23:00", "2026-07-10T12:40"),
    ],
)
def test_a_period_is_whole_hours_in_the_readers_zone_and_ends_by_now(since, until, start, end):
    assert period_of(since, until, ZoneInfo("Europe/London"), moment("2026-07-10T12:40")) == (
        moment(start),
        moment(end),
    )


@pytest.mark.parametrize(
    ("since", "until", "words"),
    [
        ("last week", None, "--since"),
        ("2026-13-01", None, "--since: '2026-13-01' is not a time"),
        ("7d", "yesterday", "--until"),
        ("2026-07-02", "2026-07-01", "not before the end"),
        ("9999d", None, "at most 800 days"),
        ("7d", "0001-01-02", "before 1970"),
    ],
)
def test_a_wrong_period_is_refused_by_name(since, until, words):
    with pytest.raises(InputError, match=words):
        period_of(since, until, ZoneInfo("UTC"), moment("2026-07-10T12:40"))


def test_an_empty_log_says_so_and_a_missing_one_is_an_error(store, tmp_path):
    assert "The log has nothing for this period" in apportion("report", f"--store=sqlite:///{tmp_path}/log.db").stdout
    refusal = apportion("report", f"--store=sqlite:///{tmp_path}/none.db", code=2).stderr
    assert "has nothing" in apportion("report", f"--store=sqlite:///{tmp_path}/log.db", "--csv").stderr
    assert "There is no store" in refusal
    assert "in the operator's pod with `kubectl exec`" in refusal
    assert "Only one of" in apportion("report", "--csv", "--json", code=2).stderr
