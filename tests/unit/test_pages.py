"""The pages that `--report` writes, from results that are made up here."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from plotly.offline import get_plotlyjs

from apportion.commands.backtest.page import backtest_page
from apportion.commands.simulate.page import SimulationResults, report_page
from apportion.report.charts import NEUTRAL, POINTS_PER_LINE, Line, Timeline
from apportion_loadgen.simulator.builtin import builtin_scenario
from apportion_loadgen.simulator.scoring import Score
from support.pages import ParsedPage

MARKUP = """</script><!-- <b>bold</b><br><a href="#top">it's</a> &amp; %{y}"""
AS_PLOTLY_TEXT = (
    """&lt;/script&gt;&lt;!-- &lt;b&gt;bold&lt;/b&gt;&lt;br&gt;&lt;a href="#top"&gt;it's&lt;/a&gt; &amp;amp; %{y}"""
)


def simulation(policies=("hpa",), name="shop", latency_seconds=(0.1,) * 20):
    """One app, which is named like the scenario. Its objective is 500 ms, and it never counts as missed."""
    scenario = builtin_scenario()
    catalog = next(app for app in scenario.apps if app.key == "shop/catalog")
    scenario = replace(scenario, name=name, apps=[replace(catalog, key=name)])
    latency = np.array(latency_seconds)[:, None]
    ones, never = np.ones_like(latency), np.zeros(latency.shape, bool)
    scores = {
        policy: Score(latency, pods * ones, never, 100 * ones, never, np.ones(1), np.zeros(1, int), 0.25)
        for pods, policy in enumerate(policies, start=1)
    }
    frontiers = {policy: [score] * 3 for policy, score in scores.items()}
    return report_page(SimulationResults(scenario, 50 * ones, scores, frontiers, "fluid", 0))


def test_a_page_holds_plotly_once_and_may_fetch_nothing():
    markup = simulation()
    page = ParsedPage(markup)
    assert markup.count(get_plotlyjs()) == 1
    assert not [tag for tag, attributes in page.elements if {"src", "href"} & attributes.keys()]
    (policy,) = (meta["content"] for meta in page.attributes("meta") if "http-equiv" in meta)
    assert policy.startswith("default-src 'none';")


def test_the_tables_and_charts_show_each_policys_own_figures():
    page = ParsedPage(simulation(["hpa", "mm1"]))
    assert page.texts("td") == ["2,000.00", "5.0", "0.00%", "0", "2,000.00", "10.0", "0.00%", "0"] * 2
    frontier, load, replicas, latency = (figure["data"] for figure in page.figures)
    assert {trace["name"]: trace["x"][1] for trace in frontier} == {"hpa": 5, "mm1": 10}
    assert set(load[0]["y"]) == {50}
    assert {trace["name"]: set(trace["y"]) for trace in replicas} == {"hpa": {1}, "mm1": {2}}
    assert (latency[-1]["name"], latency[-1]["y"]) == ("objective", [0.5, 0.5])


def test_a_policy_that_never_misses_is_on_the_logarithmic_frontier():
    frontier = ParsedPage(simulation()).figures[0]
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
    assert trace["hovertext"][:3] == ["", "", "or more, or failing"]
    assert (trace["dx"] * POINTS_PER_LINE, axis["range"], axis["ticksuffix"]) == (pytest.approx(30), [0, 30], "h")


@pytest.mark.parametrize("count", [2, 11, 30])
def test_any_policy_has_one_colour_throughout(count):
    names = [f"new policy {number}" for number in range(count)]
    page = ParsedPage(simulation(names))
    colours = [label["style"].removeprefix("color: ") for label in page.attributes("label")]
    assert len(set(colours)) == min(count, 11)
    frontier, _, replicas, latency = (figure["data"] for figure in page.figures)
    for traces in (frontier, replicas, latency[:-1]):
        assert {trace["name"]: trace["line"]["color"] for trace in traces} == dict(zip(names, colours, strict=True))


@pytest.mark.parametrize(
    ("policies", "shown"),
    [("hpa mm1 queueing", "hpa mm1 queueing"), ("static hpa mm1 queueing", "queueing"), ("a b c d", "a b c d")],
)
def test_of_many_policies_only_the_main_ones_are_shown_at_first(policies, shown):
    switches = ParsedPage(simulation(policies.split())).attributes("input")
    assert [switch["value"] for switch in switches if "checked" in switch] == shown.split()


def test_names_stay_text_in_a_simulation():
    page, plain = ParsedPage(simulation([MARKUP], MARKUP)), ParsedPage(simulation())
    assert [tag for tag, _ in page.elements] == [tag for tag, _ in plain.elements]
    assert (page.texts("title"), page.texts("h1")) == ([f"Apportion: {MARKUP}"], [f"Simulation of {MARKUP}"])
    assert page.texts("h2")[-1] == page.texts("th")[-1] == page.attributes("input")[0]["value"] == MARKUP
    frontier, _, replicas, latency = (figure["data"][0]["name"] for figure in page.figures)
    assert frontier == replicas == latency == AS_PLOTLY_TEXT


def test_a_charts_title_stays_text():
    chart = Timeline(60).from_zero(MARKUP, [Line("load", NEUTRAL, np.ones(4))])
    assert chart.figure["layout"]["title"]["text"] == AS_PLOTLY_TEXT


def test_names_and_notes_stay_text_in_a_backtest():
    app = {"namespace": "shop", "name": MARKUP, "fit": None, "declined": {"message": MARKUP}}
    pool = {"name": MARKUP, "capacity": {"cpu": "4"}, "apps": [app], "actual": None}
    page = ParsedPage(backtest_page([], {"start": "noon", "end": "night", "pools": [pool]}))
    assert page.texts("h2") == [f"Pool {MARKUP} (cpu 4)"]
    assert page.texts("th")[:2] == ["App", "Hours"]
    assert page.texts("td")[0] == f"shop/{MARKUP}"
    assert page.texts("p")[-1] == f"shop/{MARKUP}: {MARKUP}"


# Printing draws every chart at once. What the browser then shows replaces the page.
LOOK = """<script>
const texts = (chart, selector) => Array.from(chart.querySelectorAll(selector), (element) => element.textContent);
const [frontier, , replicas] = document.querySelectorAll(".chart");
dispatchEvent(new Event("beforeprint"));
const seen = { legend: texts(frontier, ".legendtext"), lines: [texts(replicas, ".trace").length] };
for (const chart of [frontier, replicas]) Plotly.Fx.hover(chart, [{ curveNumber: 0, pointNumber: 1 }]);
seen.hover = texts(document, ".hovertext .name");
document.querySelector("input[value=hpa]").click();
seen.lines.push(texts(replicas, ".trace").length);
document.body.replaceChildren(Object.assign(document.createElement("output"), { textContent: JSON.stringify(seen) }));
</script>"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_a_browser_shows_names_as_text_and_a_switch_hides_its_lines(tmp_path):
    (path := tmp_path / "page.html").write_text(simulation([MARKUP, "hpa"]) + LOOK, encoding="utf-8")
    # Its sandbox does not start as root. It resolves no name, so that it cannot call its makers.
    flags = ["--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/own"]
    shown = subprocess.check_output(["chromium", *flags, "--dump-dom", path.as_uri()], text=True)
    (seen,) = map(json.loads, ParsedPage(shown).texts("output"))
    assert seen == {"legend": [MARKUP, "hpa"], "lines": [2, 1], "hover": [MARKUP, MARKUP]}


@pytest.mark.parametrize(
    "module",
    [
        "apportion.main",
        "apportion_controller.operator",
        "apportion.commands.backtest.run",
        "apportion.commands.simulate.run",
    ],
)
def test_only_a_page_loads_the_libraries_for_pages(module):
    code = f"import sys, {module}; print(*{{'jinja2', 'plotly'}} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
