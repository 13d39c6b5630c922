"""The backtest report."""

from collections.abc import Sequence

from apportion.commands.backtest import summary as words
from apportion.report.charts import NEUTRAL, Line, Timeline, colours_for
from apportion.report.layout import render_page
from apportion_controller.kube.client import Json
from apportion_models.arrays import Floats
from apportion_models.backtest.fitting import LatencyTwin
from apportion_models.backtest.queue_twin import QueueTwin
from apportion_models.backtest.verdict import Comparison

_COLOURS = colours_for(["Apportion", "actual", "twin"])


def backtest_page(results: Sequence[words.PoolResult], summary: Json) -> str:
    apps = [_app_section(comparison) for result in results for comparison in result.comparisons]
    return render_page("backtest.html", summary=summary, words=words, colours=_COLOURS, apps=apps)


def _app_section(comparison: Comparison) -> dict[str, object]:
    twin, replayed, history = comparison.twin, comparison.replayed, comparison.twin.history
    time = Timeline(len(history.ready) * history.timing.interval_seconds)
    replicas = time.from_zero("Replicas", [_line("actual", history.paid_pods), _line("Apportion", replayed.replicas)])
    load = [Line("load", NEUTRAL, history.load)]
    if not isinstance(twin, LatencyTwin | QueueTwin):
        objective = f"up to {twin.sla.range_per_hour:g}/h, in proportion to the missing replicas"
        charts = [time.from_zero("Demanded replicas", load), replicas]
        return {"name": history.app.key, "objective": objective, "charts": charts}

    queue = isinstance(twin, QueueTwin)
    actual = _line("actual", history.windows.latency_seconds)
    own, ours = (history.only_known(windows.latency_seconds) for windows in (twin.windows, replayed.windows))
    measure = "Longest wait" if queue else ""
    return {
        "name": history.app.key,
        "objective": twin.sla.summary("longest wait" if queue else twin.sla.statistic),
        "charts": [
            time.from_zero("Messages per second" if queue else "Requests per second", load),
            replicas,
            time.latency(twin.sla, [actual, _line("Apportion", ours)], measure=measure),
            time.latency(twin.sla, [actual, _line("twin", own)], ", against the twin's", measure),
        ],
    }


def _line(name: str, values: Floats) -> Line:
    return Line(name, _COLOURS[name], values)
