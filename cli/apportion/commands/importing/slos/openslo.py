"""Read OpenSLO's SLO, in v1 and in the v1alpha that Sloth takes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from apportion.commands.importing.slos.indicator import ratio_indicator, threshold_indicator
from apportion.commands.importing.slos.objective import LatencyGoal, SloEntry, number_in
from apportion.commands.importing.workloads import listed, part
from apportion_models.errors import InputError

FindSli = Callable[[str], object]


def openslo_entries(body: dict[str, Any], find_sli: FindSli) -> Iterator[SloEntry]:
    spec, name = body.get("spec"), str(part(body, "metadata", "name") or "")
    for objective in listed(part(spec, "objectives")):
        yield SloEntry(name, str(part(spec, "service") or ""), partial(_goal, spec, objective, find_sli))


def _goal(spec: object, objective: object, find_sli: FindSli) -> LatencyGoal:
    sli = _sli(objective, find_sli) or _sli(spec, find_sli)
    if threshold := part(sli, "thresholdMetric"):
        if part(objective, "op") not in ("lt", "lte"):
            raise InputError("Its op is not lt or lte, so it sets no upper limit on a latency.")
        # The target is then a share of the time, and the query itself says which percentile is judged.
        return LatencyGoal(*threshold_indicator(_query(threshold), number_in(part(objective, "value"), "value")))
    if not (ratio := part(sli, "ratioMetric") or part(objective, "ratioMetrics")):
        raise InputError("It has no indicator with a ratioMetric or a thresholdMetric.")
    if raw := part(ratio, "raw"):
        indicator = ratio_indicator(_query(raw), good=part(ratio, "rawType") != "failure")
    else:
        good = part(ratio, "good")
        indicator = ratio_indicator(_query(good or part(ratio, "bad")), _query(part(ratio, "total")), good=bool(good))
    if (percent := part(objective, "targetPercent")) is not None:
        return LatencyGoal(indicator, number_in(percent, "targetPercent"))
    return LatencyGoal(indicator, 100 * number_in(part(objective, "target"), "target"))


def _sli(holder: object, find_sli: FindSli) -> object:
    if not (name := part(holder, "indicatorRef")):
        return part(holder, "indicator", "spec") or part(holder, "indicator")
    if (found := find_sli(str(name))) is None:
        raise InputError(f"Its indicatorRef names the SLI {name!a:.80}, which was not seen. Give that too.")
    return part(found, "spec")


def _query(metric: object) -> object:
    """OpenSLO leaves a source's fields to each tool, and these are the usual ones."""
    source = part(metric, "metricSource", "spec") or metric
    if query := part(source, "query") or part(source, "promql"):
        return query
    raise InputError("Its metric source has no PromQL in a field called query or promql.")
