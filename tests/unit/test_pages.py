"""The pages that `--report` writes, from results that are made up here."""

import subprocess
import sys

import numpy as np
import pytest
from plotly.offline import get_plotlyjs

from apportion.escapes import escaped
from apportion.notation import Notation
from apportion.report.charts import NEUTRAL
from apportion.report.timeline import POINTS_PER_LINE, Line, Timeline
from apportion.report.wording import compared
from apportion_models.units import seconds_of, timestamp
from support import page_samples as samples
from support.command import apportion
from support.page_samples import MARKUP, MONDAY, declined, past, replayed
from support.pages import ParsedPage

AS_PLOTLY_TEXT = (
    """&lt;/script&gt;&lt;!-- &lt;b&gt;bold&lt;/b&gt;&lt;br&gt;&lt;a href="#top"&gt;it's&lt;/a&gt; &amp;amp; %{y}"""
)
HOUR = np.ones(240)


def simulation(policies=("hpa",), name="shop", latency_seconds=(0.1,) * 20, **options):
    """One app, which is named like the scenario. It has one pod under the first policy, two under the second..."""
    pods = {policy: np.full((len(latency_seconds), 1), count + 1.0) for count, policy in enumerate(policies)}
    return samples.simulation(pods, [name], name, latency_seconds, **options)


def labels(figure):
    """What each trace of a pool's chart says on hover, late in each hour. It has a point for every five minutes."""
    return {trace["name"]: trace["text"][10::12] for trace in figure["data"] if trace["text"]}


def test_a_page_holds_plotly_once_and_may_fetch_nothing():
    markup = simulation()
    page = ParsedPage(markup)
    assert markup.count(escaped(get_plotlyjs())) == 1
    assert not [tag for tag, attributes in page.elements if {"src", "href"} & attributes.keys()]
    (policy,) = (meta["content"] for meta in page.attributes("meta") if "http-equiv" in meta)
    assert policy.startswith("default-src 'none';")


def test_the_tables_and_charts_show_each_policys_own_figures():
    page = ParsedPage(simulation(["hpa", "mm1"]))
    assert page.texts("td") == ["hpa", "$2,000.00", "0.00%", "5.0", "0", "mm1", "$4,000.00", "0.00%", "10.0", "0"] * 2
    assert page.titles()[:2] == ["The pool under mm1, in cores", "The pool under hpa, in cores"]
    assert [set(page.lines(at)["shop"]) for at in (0, 1)] == [{2}, {1}]
    assert set(page.lines(0)["Capacity"]) == {80}
    frontier, load, replicas, latency = (figure["data"] for figure in page.figures[2:])
    assert {trace["name"]: trace["x"][1] for trace in frontier} == {"hpa": 5, "mm1": 10}
    assert set(load[0]["y"]) == {50}
    assert {trace["name"]: set(trace["y"]) for trace in replicas} == {"hpa": {1}, "mm1": {2}}
    assert (latency[-1]["name"], latency[-1]["y"]) == ("objective", [0.5, 0.5])


def test_a_policy_that_never_misses_is_on_the_logarithmic_frontier():
    frontier = ParsedPage(simulation()).figures[1]
    (trace,), (low, high) = frontier["data"], frontier["layout"]["yaxis"]["range"]
    assert 10**low < trace["y"][1] < 10**high
    assert trace["customdata"][1] == 0


def test_a_long_run_is_thinned_without_losing_a_spike_or_a_failure():
    seconds = np.full(10 * POINTS_PER_LINE, 0.2)
    seconds[[15, 25, 35]], seconds[40:50] = (2, np.inf, np.nan), np.nan
    latency = ParsedPage(simulation(latency_seconds=seconds)).figures[-1]
    trace, axis = latency["data"][0], latency["layout"]["xaxis"]
    assert len(trace["y"]) == POINTS_PER_LINE
    assert trace["y"][:6] == pytest.approx([0.2, 2, 6, 0.2, np.nan, 0.2], nan_ok=True)
    assert trace["text"][:3] == ["", "", " or more, or failing"]
    # The scenario's clock begins in 1970, and its first twelve hours are training.
    assert (trace["x0"], trace["dx"] * POINTS_PER_LINE) == ("1970-01-01 12:00:00.000", 30 * 3_600_000)
    assert axis["range"] == ["1970-01-01 12:00:00.000", "1970-01-02 18:00:00.000"]


@pytest.mark.parametrize("count", [2, 11, 30])
def test_any_policy_has_one_colour_throughout(count):
    names = [f"new policy {number}" for number in range(count)]
    page = ParsedPage(simulation(names))
    colours = [label["style"].removeprefix("color: ") for label in page.attributes("label")]
    assert len(set(colours)) == min(count, 11)
    frontier, _, replicas, latency = (figure["data"] for figure in page.figures[count:])
    for traces in (frontier, replicas, latency[:-1]):
        assert {trace["name"]: trace["line"]["color"] for trace in traces} == dict(zip(names, colours, strict=True))


@pytest.mark.parametrize(
    ("policies", "shown"),
    [("hpa mm1 queueing", "hpa mm1 queueing"), ("static hpa mm1 queueing", "static queueing"), ("a b c d", "a b")],
)
def test_of_many_policies_only_the_main_ones_are_shown_at_first(policies, shown):
    switches = ParsedPage(simulation(policies.split())).attributes("input")
    assert [switch["value"] for switch in switches if "checked" in switch] == shown.split()


def test_names_stay_text_in_a_simulation():
    page, plain = ParsedPage(simulation([MARKUP], MARKUP)), ParsedPage(simulation())
    assert [tag for tag, _ in page.elements] == [tag for tag, _ in plain.elements]
    assert page.texts("title") == [f"Apportion: {MARKUP}"]
    assert page.texts("h1")[0].startswith(f"The policy {MARKUP} cost")
    assert page.texts("summary")[-1] == page.texts("td")[0] == page.attributes("input")[0]["value"] == MARKUP
    assert page.titles()[0] == f"The pool under {MARKUP}, in cores"
    frontier, _, replicas, latency = (figure["data"][0]["name"] for figure in page.figures[1:])
    assert frontier == replicas == latency == AS_PLOTLY_TEXT


def test_names_and_notes_stay_text_in_a_backtest():
    page = ParsedPage(samples.backtest([declined(past(f"shop/{MARKUP}", HOUR), MARKUP)], MARKUP))
    assert page.texts("h2")[0] == f"Pool {MARKUP} (cpu 80)"
    assert page.texts("th")[:2] == ["App", "Hours"]
    assert page.texts("td")[0] == f"shop/{MARKUP}"
    assert page.texts("p")[-1] == f"shop/{MARKUP}: {MARKUP}"


@pytest.mark.parametrize(
    ("cheapest_first", "verdict"),
    [
        ("queueing hpa static", "Apportion (queueing) cost $2,000.00, 50% less than hpa, with"),
        ("oracle hpa queueing keda-tuned", "Apportion (queueing) cost $6,000.00, 50% more than hpa, with"),
        ("hybrid queueing hpa", "Apportion (queueing) cost $4,000.00, 33% less than hpa, with"),
        ("oracle queueing", "Apportion (queueing) cost $4,000.00, 100% more than oracle, with"),
        ("oracle hpa static", "The policy hpa cost $4,000.00, 33% less than static, with"),
        ("queueing", "Apportion (queueing) cost $2,000.00, with 0.00% violations, and no other policy ran"),
    ],
)
def test_a_simulations_verdict_holds_the_default_policy_against_the_best_rival(cheapest_first, verdict):
    assert ParsedPage(simulation(cheapest_first.split())).texts("h1")[0].startswith(verdict)


@pytest.mark.parametrize(
    ("amount", "other", "words"),
    [(0, 0, "the same as"), (1, 0, "more than"), (998, 1000, "0.2% less than"), (3, 1000, "99.7% less than")],
)
def test_a_comparison_is_not_rounded_to_all_or_nothing(amount, other, words):
    assert compared(amount, other) == words


@pytest.mark.parametrize(
    ("pods", "cost", "minutes"),
    [(2, "$2.00, 50% less than", 0), (4, "$4.00, the same as", 0), (1, "$11.00, 175% more than", 60)],
)
def test_a_backtests_verdict_says_so_when_apportion_loses(pods, cost, minutes):
    page = ParsedPage(samples.backtest([replayed(past("shop/web", 4 * HOUR, needed=2), pods * HOUR)]))
    verdict = f"Apportion would have cost {cost} the real $4.00, with {minutes} minutes over the SLO against 0."
    assert page.texts("h1") == [verdict]
    assert [set(page.lines(at)["shop/web"]) for at in (0, 1)] == [{4}, {pods}]


def test_a_backtests_verdict_includes_the_rent():
    burst = [{"capacity": {"cpu": 10}, "pricePerHour": {"cpu": 3}}]
    page = ParsedPage(samples.backtest([replayed(past("shop/web", HOUR), 3 * HOUR)], capacity={"cpu": 2}, burst=burst))
    assert page.texts("h1")[0].startswith("Apportion would have cost $5.00, 400% more than the real $1.00")


def test_declined_apps_are_in_the_chart_but_not_in_the_verdict():
    others = [declined(past("shop/odd", 3 * HOUR)), declined(past("shop/unseen", np.nan * HOUR))]
    page = ParsedPage(samples.backtest([replayed(past("shop/web", 2 * HOUR), HOUR), *others]))
    assert page.texts("h1")[0].startswith("For the 1 of 3 apps that could be replayed, Apportion would have cost $1.00")
    assert [set(page.lines(at)["In use"]) for at in (0, 1)] == [{5}, {4}]
    assert any("leaves out 1 app whose pods" in text for text in page.texts("p"))
    for fits, titles in ((others, ["What happened, in cores"]), (others[1:], [])):
        page = ParsedPage(samples.backtest(fits))
        assert page.texts("h1")[0].startswith("No app could be replayed")
        assert page.titles() == titles


def test_the_fullest_resource_comes_first_and_an_undeclared_pool_has_no_capacity():
    fits = [declined(past("shop/web", 3 * HOUR, {"cpu": 500, "memory": 2**31}))]
    page = ParsedPage(samples.backtest(fits, capacity={"cpu": 80, "memory": "8Gi"}))
    assert page.titles() == ["What happened, in GiB of memory", "What happened, in cores"]
    assert [(page.lines(at)["In use"][0], page.lines(at)["Capacity"][0]) for at in (0, 1)] == [(6, 8), (1.5, 80)]
    assert list(ParsedPage(samples.backtest(fits, assumed=True)).lines(0)) == ["shop/web", "In use"]


@pytest.mark.parametrize(("pods", "top", "key"), [(30, 80, "Capacity"), (5, 5, "Capacity: 80, far above the chart")])
def test_a_pool_that_is_nearly_empty_does_not_flatten_its_apps(pods, top, key):
    page = ParsedPage(samples.backtest([declined(past("shop/web", pods * HOUR))]))
    assert page.figures[0]["layout"]["yaxis"]["range"] == pytest.approx([0, top], rel=0.1)
    assert key in page.texts("span")


def test_of_many_apps_the_largest_are_named_and_the_rest_still_add_up():
    pods = np.arange(1.0, 21)[None, :]
    lines = ParsedPage(samples.simulation({"hpa": pods}, [f"a/{count}" for count in range(1, 21)])).lines(0)
    named = {f"a/{count}": count for count in range(20, 12, -1)}
    assert {name: line[0] for name, line in lines.items()} == named | {
        "12 other apps": 78,
        "In use": 210,
        "Capacity": 80,
    }


def test_a_line_is_not_drawn_across_a_gap_and_a_value_between_two_gaps_has_a_dot():
    line = Line("load", NEUTRAL, np.array([1, 1, np.nan, 5, np.nan, 1, 1]))
    (trace,) = Timeline(0, 70, samples.DOLLARS_IN_UTC.zone).from_zero("Load", [line]).figure["data"]
    assert "connectgaps" not in trace
    assert trace["marker"]["size"] == [0, 0, 0, 3, 0, 0, 0]


@pytest.mark.parametrize(
    ("start", "starts", "end"),
    [("2026-03-29T00:00Z", ["00:00", "02:00"], "05:00"), ("2026-10-24T23:00Z", ["00:00", "01:00"], "03:00")],
)
def test_clock_times_stay_right_after_the_clocks_change(start, starts, end):
    time = Timeline(seconds_of(start), 4 * 3600, Notation.of("GBP", "Europe/London").zone)
    figure = time.from_zero("Load", [Line("load", NEUTRAL, np.ones(16))]).figure
    assert [trace["x0"][11:16] for trace in figure["data"]] == starts
    assert [clock[11:16] for clock in figure["layout"]["xaxis"]["range"]] == ["00:00", end]


@pytest.fixture
def store(tmp_path):
    """Two days, of which hours 2 and 3 are not logged. On the second, shop/web has more pods and is still short."""
    pods = np.repeat([[20.0, 5], [40, 5]], 24, axis=0)
    pods[2:4] = np.nan
    samples.log_hours(url := f"sqlite:///{tmp_path}/log.db", ["shop/web", "ml/rank"], pods)
    return url


def test_a_reports_chart_shows_a_gap_as_a_gap(store):
    page = ParsedPage(samples.report(store, 48))
    shown = labels(page.figures[0])
    assert shown["shop/web"][:5] == ["20", "20", "no data", "no data", "20"]
    assert (shown["In use"][-1], shown["Capacity"][-1]) == ("45", "80")
    assert np.flatnonzero(page.lines(0)["Data is missing"]).tolist() == list(range(2 * 12, 4 * 12))


def test_a_report_has_each_namespace_and_app_who_went_short_and_the_saving_with_its_baseline(store):
    page = ParsedPage(samples.report(store, 48))
    assert page.texts("h1")[0].startswith("The work cost $1,630.00")
    names = [text for text in page.texts("td") if text[0].isalpha()]
    assert names == ["shop", "ml", "Total", *["shop/web", "ml/rank", "Total"] * 2]
    assert "-$440.00" in page.texts("td")
    text = " ".join(page.texts("p"))
    assert "shop/web was short for 24 hours, while ml/rank had the capacity." in text
    assert "its own time in Shadow mode" in text


@pytest.mark.parametrize("scope", [{"pool": "other"}, {"namespace": "other"}])
def test_a_report_of_nothing_says_so_and_draws_nothing(store, scope):
    page = ParsedPage(samples.report(store, 48, **scope))
    assert (page.texts("h1"), page.figures) == (["The log has nothing for this period."], [])


def test_the_command_writes_or_prints_the_same_page_in_the_currency_and_the_zone(store, tmp_path):
    words = ["report", f"--store={store}", f"--since={timestamp(MONDAY)}", "--until=2026-03-04T00:00Z"]
    words += ["--time-zone=Asia/Tokyo"]
    assert "¥1,630" in apportion(*words, "--currency=jpy", f"--report={tmp_path}/page.html").stdout
    printed = apportion(*words, "--report=-", env={"APPORTION_CURRENCY": "JPY"}).stdout
    assert printed == (tmp_path / "page.html").read_text(encoding="utf-8")
    page = ParsedPage(printed)
    assert "¥1,630" in page.texts("h1")[0]
    assert "Mon 2 Mar 2026, 09:00 to Wed 4 Mar 2026, 09:00 (Asia/Tokyo)" in " ".join(page.texts("p"))
    assert page.figures[0]["layout"]["xaxis"]["range"][0] == "2026-03-02 09:00:00.000"


def test_a_page_that_is_printed_cannot_steer_the_terminal():
    assert "\x1b[2J" not in simulation(["\x1b[2J"], "\x1b[2J")


@pytest.mark.parametrize("command", ["report", "backtest", "simulate"])
@pytest.mark.parametrize("option", ["--currency=Euro", "--time-zone=Europe", "--report=missing/page.html"])
def test_a_bad_option_for_a_page_is_refused_before_the_work(command, option):
    assert option.partition("=")[0] in apportion(command, option, code=2).stderr


@pytest.mark.parametrize(
    "module",
    [
        "apportion.main",
        "apportion_controller.operator",
        "apportion.commands.backtest.run",
        "apportion.commands.report.run",
        "apportion.commands.simulate.run",
    ],
)
def test_only_a_page_loads_the_libraries_for_pages(module):
    code = f"import sys, {module}; print(*{{'jinja2', 'plotly'}} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
