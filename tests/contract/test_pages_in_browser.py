"""The pages that `--report` writes, as Chromium shows them on a laptop and on a phone."""

import re
import shutil
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from support import page_samples as samples
from support.page_samples import MARKUP

pytestmark = pytest.mark.slow

SCREENS = {
    "laptop": {"viewport": {"width": 1366, "height": 768}},
    "phone": {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True},
}
HOSTILE = "a/<b>it's</b> &amp; %{y}"
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.fail("These tests need Chromium on PATH. On Debian, install it with: apt-get install chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # It resolves no name, so that it cannot call its makers.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@contextmanager
def opened(browser, path, screen):
    """On leaving, it checks that the page fetched nothing and that the browser complained of nothing."""
    requests, complaints = [], []
    # The reader's own zone is far from the page's, and must play no part.
    with browser.new_context(timezone_id="Pacific/Auckland", **SCREENS[screen]) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(path.as_uri())
        yield page
    assert (requests, complaints) == ([path.as_uri()], [])


@pytest.fixture(scope="module")
def page_of(tmp_path_factory):
    """Each page covers twelve hours from midnight or from noon. Its largest app holds 50 cores throughout."""
    folder = tmp_path_factory.mktemp("pages")

    @cache
    def write(command, apps):
        keys = [HOSTILE, *(f"team-{number % 20}/{'long' * 15}{number}" for number in range(2, apps)), f"b/{MARKUP}"]
        pods = np.minimum(samples.waves(2880, apps), 40)
        pods[:, 0], cores = 50, 4 * apps + 150
        if command == "simulate":
            markup = samples.simulation({"hpa": pods, "queueing": pods}, keys, MARKUP, cores=cores)
        elif command == "backtest":
            fits = [samples.replayed(samples.past(key, had), had) for key, had in zip(keys, pods.T, strict=True)]
            markup = samples.backtest(fits, MARKUP, capacity={"cpu": cores})
        else:
            samples.log_hours(url := f"sqlite:///{folder}/{apps}.db", keys, pods[::240], cores, MARKUP)
            markup = samples.report(url, 12)
        (path := folder / f"{command}-{apps}.html").write_text(markup, encoding="utf-8")
        return path

    return write


def shown_hours(chart):
    """The ends of the chart's axis, in hours from the start of the day on which it begins."""
    ends = np.array(chart.evaluate("chart => chart.layout.xaxis.range"), "datetime64[ms]")
    return ((ends - ends[0].astype("datetime64[D]")) / np.timedelta64(1, "h")).tolist()


def spot(chart, share):
    """A place in the chart, this far along its axis."""
    box = chart.locator(".nsewdrag").bounding_box()
    return box["x"] + share * box["width"], box["y"] + box["height"] / 2


def swipe_up(page, x, y):
    session = page.context.new_cdp_session(page)
    for kind, distance in (("touchStart", 0), ("touchMove", 40), ("touchMove", 80), ("touchMove", 120)):
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - distance}]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def overflow(page):
    # A phone's browser widens its window to fit what is too wide, so this goes by the screen.
    return page.evaluate("document.documentElement.scrollWidth") - page.viewport_size["width"]


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("apps", [3, 300])
@pytest.mark.parametrize("command", ["report", "backtest", "simulate"])
def test_a_page_opens_with_its_verdict_and_a_chart_that_shows_values_and_zooms(browser, page_of, command, apps, screen):
    with opened(browser, page_of(command, apps), screen) as page:
        figure = page.locator("figure").first
        chart, reset = figure.locator(".chart"), figure.get_by_role("button", name="Reset zoom")
        expect(chart.locator(".js-fill").first).to_be_visible()
        assert re.search(r"cost \$[0-9]", page.inner_text("body").splitlines()[0])
        assert spot(chart, 0)[1] < page.viewport_size["height"]
        key = figure.locator("xpath=..").locator(".key").first.locator("li").all_inner_texts()
        assert (key[0], key[-1], len(key)) == (HOSTILE, "Capacity", 4 if apps == 3 else 10)
        assert not page.locator("a, b:text('bold')").count()
        first, last = shown_hours(chart)
        assert (first % 12, last - first) == (0, 12)

        (page.touchscreen.tap if screen == "phone" else page.mouse.move)(*spot(chart, 4 / 12))
        label = chart.locator(".hoverlayer .legend")
        expect(label).to_contain_text(f"{HOSTILE} : 50")
        expect(label).to_contain_text(re.compile(rf"({first + 3:02.0f}:5|{first + 4:02.0f}:0)[0-9]"))
        box = label.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= page.viewport_size["width"]

        expect(reset).to_be_hidden()
        if screen == "phone":
            figure.get_by_role("button", name="Zoom in").tap()
        else:
            page.mouse.move(*spot(chart, 1 / 12))
            page.mouse.down()
            page.mouse.move(*spot(chart, 7 / 12), steps=2)
            page.mouse.up()
        expect(reset).to_be_visible()
        assert shown_hours(chart) == pytest.approx([first + 1, first + 7], abs=0.2)
        assert overflow(page) == 0
        reset.tap() if screen == "phone" else reset.click()
        expect(reset).to_be_hidden()
        assert shown_hours(chart) == [first, last]

        if screen == "phone":
            swipe_up(page, *spot(chart, 0.5))
            page.wait_for_function("() => scrollY > 0")
            assert shown_hours(chart) == [first, last]


def test_one_app_of_300_is_found_and_its_charts_follow_the_zoom_and_the_switches(browser, page_of):
    with opened(browser, page_of("simulate", 300), "laptop") as page:
        apps = page.locator(".app:visible")
        expect(apps).to_have_count(12)
        page.get_by_role("button", name="Show all 300").click()
        expect(apps).to_have_count(300)
        page.get_by_role("searchbox").fill("BOLD")
        expect(apps.locator("summary")).to_have_text([f"b/{MARKUP}"])

        apps.locator("summary").click()
        load, replicas, latency = apps.locator("figure").all()
        expect(replicas.locator(".trace")).to_have_count(2)
        page.get_by_label("hpa", exact=True).uncheck()
        expect(replicas.locator(".trace")).to_have_count(1)
        for button, hours in (("Zoom in", [15, 21]), ("Move right", [18, 24]), ("Move left", [15, 21])):
            load.get_by_role("button", name=button).click()
            assert shown_hours(replicas.locator(".chart")) == hours
        page.mouse.dblclick(*spot(load.locator(".chart"), 0.5))
        expect(replicas.get_by_role("button", name="Reset zoom")).to_be_hidden()
        latency.locator(".chart").hover()
        expect(latency.locator(".hoverlayer")).to_contain_text("queueing : 0.1")


def test_a_gap_in_the_log_is_not_shown_as_zero(browser, tmp_path):
    pods = np.full((12, 1), 5.0)
    pods[4:8] = np.nan
    samples.log_hours(url := f"sqlite:///{tmp_path}/log.db", ["shop/web"], pods)
    (path := tmp_path / "page.html").write_text(samples.report(url, 12), encoding="utf-8")
    with opened(browser, path, "laptop") as page:
        chart = page.locator(".chart")
        expect(chart.locator("pattern")).to_be_attached()
        for hour, value in ((3.8, "5"), (4.3, "no data"), (8.4, "5")):
            page.mouse.move(*spot(chart, hour / 12))
            expect(chart.locator(".hoverlayer")).to_contain_text(f"shop/web : {value}")
