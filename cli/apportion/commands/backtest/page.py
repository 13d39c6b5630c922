"""The backtest report."""

from collections.abc import Sequence

from apportion.commands.backtest import summary as words
from apportion.report.charts import NEUTRAL, Line, Timeline, colours_for
from apportion.report.layout import render_page
from apportion_controller.kube.client import Json
from apportion_models.arrays import Floats
from apportion_models.backtest.fitting import LatencyTwin
from apportion_models.backtest.queue_twin import QueueTwin
from apportion_models.backtest.token_twin import TokenTwin
from apportion_models.backtest.twin import AppTwin
from apportion_models.backtest.verdict import Comparison

_COLOURS = colours_for(["Apportion", "actual", "twin"])


def backtest_page(results: Sequence[words.PoolResult], summary: Json) -> str:
    apps = [_app_section(comparison) for result in results for comparison in result.comparisons]
    return render_page("backtest.html", summary=summary, words=words, colours=_COLOURS, apps=apps)


def _app_section(comparison: Comparison) -> dict[str, object]:
    twin, history = comparison.twin, comparison.twin.history
    time = Timeline(len(history.ready) * history.timing.interval_seconds)
    counts = {"actual": history.paid_pods, "Apportion": comparison.replayed.replicas}
    lines = [_line(name, replicas * (history.gpus or 1)) for name, replicas in counts.items()]
    charts = [time.from_zero(title, [Line("load", NEUTRAL, values)]) for title, values in _loads(twin).items()]
    charts.append(time.from_zero(f"GPUs, at {history.gpus} for each replica" if history.gpus else "Replicas", lines))
    if not isinstance(twin, LatencyTwin | QueueTwin | TokenTwin):
        objective = f"up to {history.app.range_per_hour:g}/h, in proportion to the missing replicas"
        return {"name": history.app.key, "objective": objective, "charts": charts}

    for judged, compared in zip(twin.by_objective, comparison.by_objective, strict=True):
        assert isinstance(judged, type(twin))
        actual, measure = _line("actual", judged.history.windows.latency_seconds), _measure(judged)
        own, ours = (history.only_known(each.latency_seconds) for each in (judged.windows, compared.replayed.windows))
        charts.append(time.latency(judged.sla, [actual, _line("Apportion", ours)], measure=measure))
        charts.append(time.latency(judged.sla, [actual, _line("twin", own)], ", against the twin's", measure))
    objectives = (each.sla.summary(_measure(each).lower() or each.sla.statistic) for each in twin.by_objective)
    return {"name": history.app.key, "objective": "; ".join(objectives), "charts": charts}


def _loads(twin: AppTwin) -> dict[str, Floats]:
    if isinstance(twin, TokenTwin):
        demand = twin.history.demand_by_window
        return {
            "Requests per second": demand.requests_per_second,
            "Prompt tokens per second": demand.requests_per_second * demand.prompt_tokens,
        }
    if isinstance(twin, LatencyTwin):
        return {"Requests per second": twin.history.load}
    return {"Messages per second" if isinstance(twin, QueueTwin) else "Demanded replicas": twin.history.load}


def _measure(twin: AppTwin) -> str:
    """It is empty for the latency of plain requests."""
    if isinstance(twin, QueueTwin):
        return "Longest wait"
    return twin.sla.measure if isinstance(twin, TokenTwin) else ""


def _line(name: str, values: Floats) -> Line:
    return Line(name, _COLOURS[name], values)
