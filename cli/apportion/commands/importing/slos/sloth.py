"""Read Sloth's PrometheusServiceLevel, and its plain files, which spell the same fields in snake case."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic.alias_generators import to_camel

from apportion.commands.importing.slos.indicator import ratio_indicator
from apportion.commands.importing.slos.objective import LatencyGoal, SloEntry, number_in
from apportion.commands.importing.workloads import listed, part
from apportion_models.errors import InputError


def sloth_entries(body: dict[str, Any]) -> Iterator[SloEntry]:
    spec = body.get("spec", body)
    service = str(part(spec, "service") or "")
    for slo in listed(part(spec, "slos")):
        yield SloEntry("-".join(filter(None, [service, str(part(slo, "name") or "")])), service, partial(_goal, slo))


def _goal(slo: object) -> LatencyGoal:
    def query(kind: str, field: str) -> object:
        return part(slo, "sli", kind, field) or part(slo, "sli", kind, to_camel(field))

    if part(slo, "sli", "plugin"):
        raise InputError("Its query is made by a plugin, which import cannot run.")
    if part(slo, "sli", "raw"):
        indicator = ratio_indicator(query("raw", "error_ratio_query"), good=False)
    else:
        indicator = ratio_indicator(query("events", "error_query"), query("events", "total_query"), good=False)
    return LatencyGoal(indicator, number_in(part(slo, "objective"), "objective"))
