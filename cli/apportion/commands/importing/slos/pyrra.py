"""Read Pyrra's ServiceLevelObjective."""

from collections.abc import Iterator
from typing import Any

from apportion.commands.importing.slos.indicator import NOT_LATENCY, Indicator, native_series, ratio_indicator
from apportion.commands.importing.slos.objective import LatencyGoal, SloEntry, number_in
from apportion.commands.importing.workloads import listed, part
from apportion_models.errors import InputError
from apportion_models.units import parse_duration


def pyrra_entries(body: dict[str, Any]) -> Iterator[SloEntry]:
    yield SloEntry(str(part(body, "metadata", "name") or ""), "", lambda: _goal(body.get("spec")))


def _goal(spec: object) -> LatencyGoal:
    if given := part(spec, "indicator", "latency"):
        indicator = ratio_indicator(part(given, "success", "metric"), part(given, "total", "metric"), good=True)
    elif given := part(spec, "indicator", "latencyNative"):
        try:
            latency_seconds = parse_duration(part(given, "latency"))
        except ValueError:
            raise InputError("Its latencyNative.latency is not a duration such as 250ms.") from None
        indicator = Indicator(native_series(part(given, "total", "metric")), latency_seconds)
    else:
        raise InputError(NOT_LATENCY)
    grouping = tuple(map(str, listed(part(given, "grouping"))))
    return LatencyGoal(indicator, number_in(part(spec, "target"), "target"), grouping)
