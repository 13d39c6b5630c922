"""A backtest's figures, as JSON and in the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from rich.console import RenderableType

from apportion.inputs.cluster_view import PoolState
from apportion.terminal import show, table
from apportion_controller.kube.client import Json
from apportion_models.backtest.queue_twin import QueueTwin
from apportion_models.backtest.twin import AppTwin
from apportion_models.backtest.verdict import Comparison, Declined, Totals, rent_surcharges
from apportion_models.domain.problems import Problem
from apportion_models.kinds.registry import kind_of
from apportion_models.units import format_resources, timestamp

# With more of the replay than this beyond the loads in its history, an app's figures are marked.
EXTRAPOLATED_SHARE = 0.1
FIT_TITLE = "How well the twin reproduces what happened, given the replicas that really ran"
FIT_HEADERS = ("App", ">Hours", ">Latency error", ">Minutes over SLO", ">In the twin", "Verdict")
OUTCOME_TITLE = "What happened, and what Apportion would have done"
OUTCOME_HEADERS = ("App", ">Minutes over SLO", ">With Apportion", ">Replica-hours", ">With Apportion", ">Change")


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
        beyond = {"beyondHistoryShare": round(comparison.beyond_history_share, 4)}
        apps.append(_app(comparison.twin.history.app.key, comparison.twin, None) | _sides(actual, replayed) | beyond)
    kinds = {each.app.key: kind_of(each.app.spec, each.app.objectives).name for each in pool.view.members}
    apps = [app | {"workKind": kinds.get(_title(app))} for app in apps]
    return {
        "name": pool.name,
        "capacity": None if pool.assumed else format_resources(pool.view.capacity),
        "apps": sorted(apps, key=lambda app: (app["namespace"], app["name"])),
        **(_sides(*(Totals(*side) for side in np.sum(totals, axis=0).tolist())) if totals else _NOT_REPLAYED),
        "rentSurcharge": _rent_surcharge(result) if totals and pool.spec.burst else None,
    }


def _rent_surcharge(result: PoolResult) -> Json:
    sides = rent_surcharges(result.pool.spec, result.pool.view.capacity, result.comparisons, result.declined)
    return dict(zip(("actual", "apportion"), (round(side, 3) for side in sides), strict=True))


_NOT_REPLAYED: Json = {"actual": None, "apportion": None, "replicaHoursChange": None}


def _app(key: str, twin: AppTwin | None, declined: Problem | None) -> Json:
    namespace, _, name = key.partition("/")
    return {
        "namespace": namespace,
        "name": name,
        "declined": {"reason": declined.reason, "message": declined.message} if declined else None,
        "fit": _fit(twin) if twin else None,
        **_NOT_REPLAYED,
        "beyondHistoryShare": None,
    }


def _fit(twin: AppTwin) -> Json | None:
    if (check := twin.fit_check()) is None:
        return None
    minutes = twin.history.stride * twin.history.timing.interval_seconds / 60
    return {
        "hours": round(int(twin.history.known.sum()) * minutes / 60, 3),
        "latencyError": round(check.latency_error, 4),
        "actualMinutesOverSlo": round(check.actual_late_windows * minutes, 2),
        "twinMinutesOverSlo": round(check.own_late_windows * minutes, 2),
        "workerMessagesPerSecond": float(f"{twin.usual_rate:.4g}") if isinstance(twin, QueueTwin) else None,
    }


def _sides(actual: Totals, replayed: Totals) -> Json:
    def side(totals: Totals) -> Json:
        return dict(zip(("minutesOverSlo", "replicaHours", "cost"), (round(n, 3) for n in totals), strict=True))

    change = round(replayed.replica_hours / actual.replica_hours - 1, 4) if actual.replica_hours else None
    return {"actual": side(actual), "apportion": side(replayed), "replicaHoursChange": change}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _title(app: Json) -> str:
    return f"{app['namespace']}/{app['name']}"


def heading(pool: Json) -> str:
    amounts = ", ".join(f"{name} {amount}" for name, amount in (pool["capacity"] or {}).items())
    return f"Pool {pool['name']} ({amounts or 'not declared, so taken to have room for all'})"


def fit_rows(pool: Json) -> list[list[str]]:
    rows = []
    for app in pool["apps"]:
        cells = ["-"] * 4
        if fit := app["fit"]:
            late = [_number(fit[key]) for key in ("actualMinutesOverSlo", "twinMinutesOverSlo")]
            cells = [_number(fit["hours"]), f"{fit['latencyError']:.1%}", *late]
        rows.append([_title(app), *cells, "Declined" if app["declined"] else "Replayed"])
    return rows


def outcome_rows(pool: Json) -> list[list[str]]:
    named = [(_title(app) + " *" * _extrapolated(app), app) for app in pool["apps"]] + [("All replayed", pool)]
    return [
        [
            name,
            *(
                _number(row[side][key])
                for key in ("minutesOverSlo", "replicaHours")
                for side in ("actual", "apportion")
            ),
            "-" if row["replicaHoursChange"] is None else f"{row['replicaHoursChange']:+.1%}",
        ]
        for name, row in named
        if row["actual"]
    ]


def _extrapolated(app: Json) -> bool:
    return bool((app["beyondHistoryShare"] or 0) > EXTRAPOLATED_SHARE)


def fit_notes(pool: Json) -> list[str]:
    return [f"{_title(app)}: {note}" for app in pool["apps"] if (note := _fit_note(app))]


def _fit_note(app: Json) -> str:
    if app["declined"]:
        return str(app["declined"]["message"])
    if app["workKind"] == "Queue":
        rate = app["fit"]["workerMessagesPerSecond"]
        return f"A busy worker finished {rate:.3g} messages/s. Its latency is how long the oldest message has waited."
    if app["workKind"] == "Demand":
        return "Its demand is replayed as recorded, with no twin. It is over its SLO while it is short of replicas."
    return ""


def outcome_notes(pool: Json) -> list[str]:
    before, after = (_number(pool[side]["cost"]) for side in ("actual", "apportion"))
    notes = [f"Replicas plus penalties cost {before}, and would have cost {after}."]
    if rent := pool.get("rentSurcharge"):
        notes.append(
            f"The prices of burst tiers add {_number(rent['actual'])} to the first, and {_number(rent['apportion'])} "
            "to the second. Rented nodes come at once in the replay, so its minutes over the SLO may be too few."
        )
    if any(map(_extrapolated, pool["apps"])):
        notes.append("* Its pods would often carry more, or more workers be busy, than history shows. It is less sure.")
    return notes


def show_summary(summary: Json) -> None:
    parts: list[RenderableType] = [f"From {summary['start']} to {summary['end']}."]
    for pool in summary["pools"]:
        parts += ["", heading(pool), "", f"{FIT_TITLE}:", _table(FIT_HEADERS, fit_rows(pool)), *fit_notes(pool)]
        if pool["actual"]:
            parts += ["", f"{OUTCOME_TITLE}:", _table(OUTCOME_HEADERS, outcome_rows(pool)), *outcome_notes(pool)]
    show(*parts)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> RenderableType:
    filled = table(*headers)
    for row in rows:
        filled.add_row(*row)
    return filled
