"""A backtest's figures, as JSON and in the terminal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from rich.console import RenderableType

from apportion.inputs.cluster_view import PoolState
from apportion.report.wording import number
from apportion.terminal import show, table
from apportion_controller.kube.client import Json
from apportion_models.backtest.queue_twin import QueueTwin
from apportion_models.backtest.token_twin import TokenTwin
from apportion_models.backtest.twin import AppTwin, FitCheck
from apportion_models.backtest.verdict import Comparison, Declined, Misses, SideTotals, rent_surcharges
from apportion_models.domain.problems import Problem
from apportion_models.kinds.registry import kind_of
from apportion_models.units import format_duration, format_resources, timestamp

# With more of the replay than this beyond the loads in its history, an app's figures are marked.
EXTRAPOLATED_SHARE = 0.1
FIT_TITLE = "How well the twin reproduces what happened, given the replicas that really ran"
FIT_HEADERS = ("App", ">Hours", ">Latency error", ">Minutes over SLO", ">In the twin", "Verdict")
OUTCOME_TITLE = "What happened, and what Apportion would have done"


@dataclass(frozen=True)
class PoolResult:
    pool: PoolState
    comparisons: Sequence[Comparison]
    declined: Sequence[Declined]
    refused: Mapping[str, Problem]


def describe(results: Sequence[PoolResult], start: float, end: float) -> Json:
    return {"start": timestamp(start), "end": timestamp(end), "pools": [_pool(result) for result in results]}


def _pool(result: PoolResult) -> Json:
    pool, totals = result.pool, [comparison.totals(result.pool.spec) for comparison in result.comparisons]
    apps = [_app(key, None, problem) for key, problem in result.refused.items()]
    apps += [_app(fit.history.app.key, fit.twin, fit.problem) for fit in result.declined]
    for comparison, (actual, replayed) in zip(result.comparisons, totals, strict=True):
        app = _app(comparison.twin.history.app.key, comparison.twin, None) | _sides(actual, replayed)
        for objective, judged in zip(app["objectives"], comparison.by_objective, strict=True):
            objective.update(zip(_SIDES, map(_misses, judged.misses()), strict=True))
        apps.append(app | {"beyondHistoryShare": round(comparison.beyond_history_share, 4)})
    kinds = {each.app.key: kind_of(each.app.spec, each.app.objectives).name for each in pool.view.members}
    apps = [app | {"workKind": kinds.get(_title(app))} for app in apps]
    return {
        "name": pool.name,
        "capacity": None if pool.assumed else format_resources(pool.view.capacity),
        "apps": sorted(apps, key=lambda app: (app["namespace"], app["name"])),
        **(_sides(*(SideTotals(*side) for side in np.sum(totals, axis=0).tolist())) if totals else _NOT_REPLAYED),
        "rentSurcharge": _rent_surcharge(result) if totals and pool.spec.burst else None,
    }


def _rent_surcharge(result: PoolResult) -> Json:
    sides = rent_surcharges(result.pool.spec, result.pool.view.capacity, result.comparisons, result.declined)
    return dict(zip(_SIDES, (round(side, 3) for side in sides), strict=True))


_SIDES = ("actual", "apportion")
_NOT_REPLAYED: Json = {"actual": None, "apportion": None, "replicaHoursChange": None, "gpuHoursChange": None}


def _app(key: str, twin: AppTwin | None, declined: Problem | None) -> Json:
    namespace, _, name = key.partition("/")
    return {
        "namespace": namespace,
        "name": name,
        "declined": {"reason": declined.reason, "message": declined.message} if declined else None,
        "fit": _fit(twin) if twin else None,
        **_NOT_REPLAYED,
        "beyondHistoryShare": None,
        "objectives": list(map(_objective, twin.history.app.spec.sla_names, twin.by_objective)) if twin else [],
    }


def _objective(curve: str, twin: AppTwin) -> Json:
    check = twin.fit_check()
    return {
        "curve": curve,
        "signal": twin.sla.spec.signal,
        "percentile": twin.sla.spec.percentile,
        "fit": _check(twin, check) if check else None,
        **dict.fromkeys(_SIDES),
    }


def _fit(twin: AppTwin) -> Json | None:
    """The largest of the objectives' errors, and the sum of their minutes."""
    if not (checks := [check for judged in twin.by_objective if (check := judged.fit_check())]):
        return None
    errors, actual, own = zip(*checks, strict=True)
    return {
        "hours": round(int(twin.history.known.sum()) * twin.history.window_hours, 3),
        **_check(twin, FitCheck(max(errors), sum(actual), sum(own))),
        "workerMessagesPerSecond": _figure(twin.usual_rate) if isinstance(twin, QueueTwin) else None,
        "replica": _replica(twin) if isinstance(twin, TokenTwin) else None,
    }


def _check(twin: AppTwin, check: FitCheck) -> Json:
    minutes = twin.history.window_hours * 60
    return {
        "latencyError": round(check.latency_error, 4),
        "actualMinutesOverSlo": round(check.actual_late_windows * minutes, 2),
        "twinMinutesOverSlo": round(check.own_late_windows * minutes, 2),
    }


def _replica(twin: TokenTwin) -> Json:
    """A limit that history does not show is null."""
    room, costs, history = twin.engine.room, twin.engine.costs, twin.history
    return {
        "stepSeconds": _figure(costs.step_seconds),
        "requestSeconds": _figure(costs.request_seconds),
        "promptTokenSeconds": _figure(costs.prompt_token_seconds),
        "batchLimit": round(room.places) if room.seen_full else None,
        "kvCacheTokens": room.kv_tokens and round(room.kv_tokens),
        "engines": history.engines_per_replica,
        "promptTokens": round(history.per_request(history.demand_by_window.prompt_tokens)),
        "replyTokens": round(history.per_request(history.demand_by_window.reply_tokens)),
        "startupSeconds": round(history.startup_seconds),
    }


def _figure(value: float) -> float:
    return float(f"{value:.4g}")


def _misses(misses: Misses) -> Json:
    return {"minutesOverSlo": round(misses.minutes, 3), "lostValue": round(misses.lost_value, 3)}


def _sides(actual: SideTotals, replayed: SideTotals) -> Json:
    def side(totals: SideTotals) -> Json:
        keys = "minutesOverSlo", "replicaHours", "cost", "gpuHours"
        return dict(zip(keys, (round(n, 3) for n in totals), strict=True))

    def change(before: float, after: float) -> float | None:
        return round(after / before - 1, 4) if before else None

    return {
        "actual": side(actual),
        "apportion": side(replayed),
        "replicaHoursChange": change(actual.replica_hours, replayed.replica_hours),
        "gpuHoursChange": change(actual.gpu_hours, replayed.gpu_hours),
    }


def _title(app: Json) -> str:
    return f"{app['namespace']}/{app['name']}"


def heading(pool: Json) -> str:
    amounts = ", ".join(f"{name} {amount}" for name, amount in (pool["capacity"] or {}).items())
    return f"Pool {pool['name']} ({amounts or 'not declared, so taken to have room for all'})"


def fit_rows(pool: Json) -> list[list[str]]:
    def cells(fit: Json | None) -> list[str]:
        if not fit:
            return ["-"] * 3
        return [f"{fit['latencyError']:.1%}", number(fit["actualMinutesOverSlo"]), number(fit["twinMinutesOverSlo"])]

    rows = []
    for app in pool["apps"]:
        hours = number(app["fit"]["hours"]) if app["fit"] else "-"
        rows.append([_title(app), hours, *cells(app["fit"]), "Declined" if app["declined"] else "Replayed"])
        rows += [[name, "", *cells(objective["fit"]), ""] for name, objective in _objectives(app)]
    return rows


def _objectives(app: Json) -> list[tuple[str, Json]]:
    """Where there are several, each has a row below its app's."""
    objectives = app.get("objectives", [])
    return [(f"- {objective['curve']}", objective) for objective in objectives if len(objectives) > 1]


def outcome_headers(pool: Json) -> list[str]:
    hours = [">Replica-hours", ">With Apportion", ">Change"]
    gpus = [">GPU-hours", ">With Apportion", ">Change"]
    used = {_unit(app) for app in pool["apps"] if app["actual"]}
    return ["App", ">Minutes over SLO", ">With Apportion", *(hours * ("replica" in used)), *(gpus * ("gpu" in used))]


def _unit(app: Json) -> str:
    return "gpu" if app["actual"]["gpuHours"] else "replica"


def outcome_rows(pool: Json) -> list[list[str]]:
    """Apps are counted in GPU-hours where they have GPUs, and in replica-hours too if any of them has none."""
    apps = [app for app in pool["apps"] if app["actual"]]
    units = sorted(set(map(_unit, apps)), reverse=True)

    def both(row: Json, key: str) -> list[str]:
        return [number(row[side][key]) for side in _SIDES]

    def hours(row: Json, unit: str) -> list[str]:
        change = row[f"{unit}HoursChange"]
        return [*both(row, f"{unit}Hours"), "-" if change is None else f"{change:+.1%}"]

    rows = []
    for name, row in [*((_title(app) + " *" * is_extrapolated(app), app) for app in apps), ("All replayed", pool)]:
        rows.append([name, *both(row, "minutesOverSlo"), *(cell for unit in units for cell in hours(row, unit))])
        blanks = [""] * 3 * len(units)
        rows += [[curve, *both(objective, "minutesOverSlo"), *blanks] for curve, objective in _objectives(row)]
    return rows


def is_extrapolated(app: Json) -> bool:
    return bool((app["beyondHistoryShare"] or 0) > EXTRAPOLATED_SHARE)


def fit_notes(pool: Json) -> list[str]:
    return [f"{_title(app)}: {note}" for app in pool["apps"] if (note := _fit_note(app))]


def _fit_note(app: Json) -> str:
    if app["declined"]:
        return str(app["declined"]["message"])
    if app["workKind"] == "Queue":
        rate = app["fit"]["workerMessagesPerSecond"]
        return f"A busy worker finished {rate:.3g} messages/s. Its latency is how long the oldest message has waited."
    if app["workKind"] == "Tokens":
        return _replica_note(app["fit"]["replica"])
    if app["workKind"] == "Demand":
        return "Its demand is replayed as recorded, with no twin. It is over its SLO while it is short of replicas."
    return ""


def _replica_note(replica: Json) -> str:
    step, request, token = (f"{1000 * replica[f'{name}Seconds']:.3g} ms" for name in ("step", "request", "promptToken"))
    batch = f"A batch was full at {replica['batchLimit']}" if replica["batchLimit"] else "No limit on a batch was seen"
    return (
        f"A step took {step}, plus {request} for each running request and {token} for each prompt token. The mean "
        f"prompt had {replica['promptTokens']:,} tokens to read, and the mean reply {replica['replyTokens']:,}. "
        f"{batch}. A replica is taken to start in {format_duration(replica['startupSeconds'])}."
    )


def outcome_notes(pool: Json, money: Callable[[float], str] = number) -> list[str]:
    before, after = (money(pool[side]["cost"]) for side in _SIDES)
    notes = [f"Replicas plus penalties cost {before}, and would have cost {after}."]
    if rent := pool.get("rentSurcharge"):
        notes.append(
            f"The prices of burst tiers add {money(rent['actual'])} to the first, and {money(rent['apportion'])} "
            "to the second. Rented nodes come at once in the replay, so its minutes over the SLO may be too few."
        )
    if any(map(is_extrapolated, pool["apps"])):
        notes.append("* Its pods would often carry more, or more workers be busy, than history shows. It is less sure.")
    return notes


def show_summary(summary: Json) -> None:
    parts: list[RenderableType] = [f"From {summary['start']} to {summary['end']}."]
    for pool in summary["pools"]:
        parts += ["", heading(pool), "", f"{FIT_TITLE}:", _table(FIT_HEADERS, fit_rows(pool)), *fit_notes(pool)]
        if pool["actual"]:
            parts += ["", f"{OUTCOME_TITLE}:", _table(outcome_headers(pool), outcome_rows(pool)), *outcome_notes(pool)]
    show(*parts)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> RenderableType:
    filled = table(*headers)
    for row in rows:
        filled.add_row(*row)
    return filled
