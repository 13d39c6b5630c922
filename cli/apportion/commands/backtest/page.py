"""The backtest report."""

from collections.abc import Sequence

from apportion.commands.backtest import summary as words
from apportion.report.charts import NEUTRAL, Line, Timeline, colours_for
from apportion.report.layout import render_page
from apportion_controller.kube.client import Json
from apportion_models.arrays import Floats
from apportion_models.backtest.verdict import Comparison

_COLOURS = colours_for(["Apportion", "actual", "twin"])


def backtest_page(results: Sequence[words.PoolResult], summary: Json) -> str:
    apps = [_app_section(comparison) for result in results for comparison in result.comparisons]
    return render_page("backtest.html", summary=summary, words=words, colours=_COLOURS, apps=apps)


def _app_section(comparison: Comparison) -> dict[str, object]:
    twin, replayed, history = comparison.twin, comparison.replayed, comparison.twin.history
    time = Timeline(len(history.ready) * history.timing.interval_seconds)
    actual = _line("actual", history.windows.latency_seconds)
    own, ours = (history.only_known(windows.latency_seconds) for windows in (twin.windows, replayed.windows))
    return {
        "name": history.app.key,
        "objective": twin.sla.summary(),
        "charts": [
            time.from_zero("Requests per second", [Line("load", NEUTRAL, history.requests_per_second)]),
            time.from_zero("Replicas", [_line("actual", history.paid_pods), _line("Apportion", replayed.replicas)]),
            time.latency(twin.sla, [actual, _line("Apportion", ours)]),
            time.latency(twin.sla, [actual, _line("twin", own)], ", against the twin's"),
        ],
    }


def _line(name: str, values: Floats) -> Line:
    return Line(name, _COLOURS[name], values)
