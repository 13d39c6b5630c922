"""SLOs as the specs of SLACurves."""

from collections.abc import Sequence
from typing import Any

from apportion.commands.importing.choices import TOKEN_ENDINGS, plain_number
from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.slos.metrics import server_of
from apportion.commands.importing.slos.objective import LatencySlo


def curve_spec(slo: LatencySlo, penalty_per_hour: float, notes: Notes) -> dict[str, Any]:
    goal = slo.goal
    notes.add(
        Topic.ASSUMED,
        "An SLO is judged over weeks, but its SLACurve is judged minute by minute, which is stricter.",
    )
    if grouping := [ascii(label)[1:-1] for label in goal.grouping]:
        notes.add(Topic.CHANGED, "The SLO has a grouping, but an app's requests are all judged together.", *grouping)
    _, signal = server_of(goal.indicator.series)
    spec: dict[str, Any] = {} if signal == "Latency" else {"signal": signal}
    if goal.percentile is not None:
        spec["percentile"] = plain_number(round(goal.percentile, 6))
    return spec | {
        "objective": {"latency": _exactly(goal.indicator.latency_seconds), "penaltyPerHour": penalty_per_hour}
    }


def curve_specs(
    slos: Sequence[LatencySlo], penalty_per_hour: float, notes: Notes, *, of_a_server: bool
) -> dict[str, dict[str, Any]]:
    """By what follows the app's name in each curve's."""
    specs = {}
    for slo in slos:
        spec = curve_spec(slo, penalty_per_hour, notes)
        if of_a_server:
            ending = TOKEN_ENDINGS[spec.get("signal", "Latency")]
        elif len(slos) > 1:
            ending = f"-p{spec['percentile']}".replace(".", "-") if "percentile" in spec else "-mean"
        else:
            ending = ""
        specs[ending] = spec
    return specs


def _exactly(seconds: float) -> str:
    """Rounding would move an objective off its bucket's edge."""
    return f"{seconds:.0f}s" if seconds.is_integer() else f"{1000 * seconds:.6f}".rstrip("0").rstrip(".") + "ms"
