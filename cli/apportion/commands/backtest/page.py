"""The page of a backtest."""

from collections.abc import Sequence

import numpy as np

from apportion.commands.backtest import summary as words
from apportion.notation import Notation
from apportion.report.charts import NEUTRAL, colours_for
from apportion.report.layout import render_page
from apportion.report.pool_use import PoolUse, UseCharts, fullest_first
from apportion.report.timeline import Line, Timeline
from apportion.report.wording import compared, counted, number
from apportion_controller.kube.client import Json
from apportion_models.arrays import Floats
from apportion_models.backtest.fitting import LatencyTwin
from apportion_models.backtest.history import PodHistory
from apportion_models.backtest.queue_twin import QueueTwin
from apportion_models.backtest.token_twin import TokenTwin
from apportion_models.backtest.twin import AppTwin
from apportion_models.backtest.verdict import Comparison
from apportion_models.units import is_device, seconds_of

_COLOURS = colours_for(["Apportion", "actual", "twin"])


def backtest_page(results: Sequence[words.PoolResult], summary: Json, notation: Notation) -> str:
    return render_page(
        "backtest.html",
        verdict=_verdict(summary["pools"], notation),
        period=notation.period(seconds_of(summary["start"]), seconds_of(summary["end"])),
        doubtful=any(words.is_extrapolated(app) for pool in summary["pools"] for app in pool["apps"]),
        pools=[_pool_section(*pair, notation) for pair in zip(results, summary["pools"], strict=True)],
        apps=[_app_section(comparison, notation) for result in results for comparison in result.comparisons],
        words=words,
        colours=_COLOURS,
    )


def _verdict(pools: Sequence[Json], notation: Notation) -> str:
    apps = [app for pool in pools for app in pool["apps"]]
    if not (replayed := sum(bool(app["actual"]) for app in apps)):
        return "No app could be replayed, so this backtest does not show what Apportion would have done."

    def cost(side: str) -> float:
        return float(sum(p[side]["cost"] + (p["rentSurcharge"] or {}).get(side, 0) for p in pools if p[side]))

    def minutes(side: str) -> float:
        return round(float(sum(pool[side]["minutesOverSlo"] for pool in pools if pool[side])), 1)

    scope = "" if replayed == len(apps) else f"For the {replayed:,} of {len(apps):,} apps that could be replayed, "
    return (
        f"{scope}Apportion would have cost {notation.money(cost('apportion'))}, "
        f"{compared(cost('apportion'), cost('actual'))} the real {notation.money(cost('actual'))}, "
        f"with {counted(minutes('apportion'), 'minute')} over the SLO against {number(minutes('actual'))}."
    )


def _pool_section(result: words.PoolResult, pool: Json, notation: Notation) -> dict[str, object]:
    """A long table shows only its first rows, so the dearest apps lead the outcome, and the declined ones the fit."""
    dearest_first = sorted(pool["apps"], key=lambda app: -app["actual"]["cost"] if app["actual"] else 0)
    declined_first = pool | {"apps": sorted(dearest_first, key=lambda app: not app["declined"])}
    section = {
        "name": pool["name"],
        "heading": words.heading(pool),
        "uses": _use_charts(result, notation),
        "remark": _remark(result),
        "fit_rows": words.fit_rows(declined_first),
        "fit_notes": words.fit_notes(declined_first),
        "outcome": None,
    }
    if pool["actual"]:
        *rows, total = words.outcome_rows(pool | {"apps": dearest_first})
        outcome = words.outcome_headers(pool), rows, total
        section |= {"outcome": outcome, "outcome_notes": words.outcome_notes(pool, notation.money)}
    return section


def _counted_histories(result: words.PoolResult) -> list[PodHistory]:
    """Those of the replayed apps, and then those of the declined apps whose pods were ever counted."""
    declined = [fit.history for fit in result.declined if np.isfinite(fit.history.paid_pods).any()]
    return [comparison.twin.history for comparison in result.comparisons] + declined


def _use_charts(result: words.PoolResult, notation: Notation) -> list[UseCharts]:
    if not (histories := _counted_histories(result)):
        return []
    actual = np.column_stack([history.paid_pods for history in histories])
    pods = {"What happened": actual}
    if result.comparisons:
        pods["With Apportion"] = replayed = actual.copy()
        for column, comparison in enumerate(result.comparisons):
            replayed[:, column] = _replayed_pods(comparison)

    sizes, capacity = [history.app.workload.size for history in histories], result.pool.view.capacity
    devices = sorted({name for size in sizes for name in size if is_device(name)})
    uses = []
    for resource in dict.fromkeys([*devices, *capacity] if result.pool.assumed else capacity):
        amounts = np.array([size.get(resource, 0) for size in sizes], dtype=float)
        limit = None if result.pool.assumed else np.full(len(actual), float(capacity[resource]))
        held = {title: counts * amounts for title, counts in pods.items()}
        uses.append(PoolUse(resource, [history.app.key for history in histories], held, limit))
    return fullest_first(_timeline(histories[0], notation), uses)


def _replayed_pods(comparison: Comparison) -> Floats:
    """The replay runs on through a gap in the history, but its counts mean nothing there."""
    return np.where(np.isnan(comparison.twin.history.paid_pods), np.nan, comparison.replayed.replicas)


def _remark(result: words.PoolResult) -> str:
    drawn = len(_counted_histories(result))
    left_out = len(result.comparisons) + len(result.declined) + len(result.refused) - drawn
    remarks = {
        "Pod sizes and the capacity are today's.": not result.pool.assumed,
        "What is above the capacity is rented.": result.pool.spec.burst,
        "Apps that were not replayed keep their real replicas in both charts.": 0 < len(result.comparisons) < drawn,
        f"This leaves out {counted(left_out, 'app')} whose pods could not be counted.": left_out,
    }
    return " ".join(remark for remark, applies in remarks.items() if applies)


def _timeline(history: PodHistory, notation: Notation) -> Timeline:
    """A tick's figures are those of the interval that ends at it."""
    interval = history.timing.interval_seconds
    return Timeline(history.start - interval, len(history.ready) * interval, notation.zone)


def _app_section(comparison: Comparison, notation: Notation) -> dict[str, object]:
    twin, history = comparison.twin, comparison.twin.history
    time = _timeline(history, notation)
    counts = {"actual": history.paid_pods, "Apportion": _replayed_pods(comparison)}
    lines = [_line(name, replicas * (history.gpus or 1)) for name, replicas in counts.items()]
    charts = [time.from_zero(title, [Line("load", NEUTRAL, values)]) for title, values in _loads(twin).items()]
    charts.append(time.from_zero(f"GPUs, at {history.gpus} for each replica" if history.gpus else "Replicas", lines))
    if not isinstance(twin, LatencyTwin | QueueTwin | TokenTwin):
        objective = f"up to {notation.money(history.app.range_per_hour)}/h, in proportion to the missing replicas"
        return {"name": history.app.key, "objective": objective, "charts": charts}

    for judged, both in zip(twin.by_objective, comparison.by_objective, strict=True):
        assert isinstance(judged, type(twin))
        actual, measure = _line("actual", judged.history.windows.latency_seconds), _measure(judged)
        own, ours = (history.only_known(each.latency_seconds) for each in (judged.windows, both.replayed.windows))
        charts.append(time.latency(judged.sla, [actual, _line("Apportion", ours)], measure=measure))
        charts.append(time.latency(judged.sla, [actual, _line("twin", own)], ", against the twin's", measure))
    objectives = (
        each.sla.summary(_measure(each).lower() or each.sla.statistic, notation.money) for each in twin.by_objective
    )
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
