"""How each of an app's objectives stands in a decision, and which of them sets the count."""

from typing import NamedTuple

from apportion_models.arrays import Floats
from apportion_models.domain.sla import Sla
from apportion_models.scaling.decision import Decision


class ObjectiveStanding(NamedTuple):
    """One objective in one tick. `ObjectiveStatus` explains the fields."""

    curve: str
    sla: Sla
    measured_seconds: float | None
    met: bool
    wanted: int | None
    binds: bool


def objective_standings(decision: Decision) -> list[ObjectiveStanding]:
    """There are none for an app that has no believable reading, or of which nothing is timed."""
    app, alone = decision.app, decision.net_values_by_objective
    if decision.quality.problem or app.reading is None:
        return []
    results = app.reading.results(app.objectives)
    wanted: list[int | None] = [decision.wanted] if len(results) == 1 else [None] * len(results)
    binding = None
    if alone is not None:
        counts = (app.min_replicas + alone[:, app.min_replicas : app.max_replicas + 1].argmax(axis=1)).tolist()
        wanted, binding = counts, _binding(alone, counts, decision)
    return [
        ObjectiveStanding(curve, sla, result.seconds, sla.is_met(result.value_per_hour), count, place == binding)
        for place, (curve, sla, result, count) in enumerate(
            zip(app.spec.sla_names, app.objectives, results, wanted, strict=False)
        )
    ]


def _binding(alone: Floats, counts: list[int], decision: Decision) -> int | None:
    """The objective that calls for most. Of equals, it is the one that would miss the last replica most."""
    most = max(counts)
    if most <= decision.app.min_replicas:
        return None
    return max(range(len(counts)), key=lambda place: (counts[place], alone[place, most] - alone[place, most - 1]))
