"""Find the latency objectives among any documents, and say why each other objective is of no use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from apportion.commands.importing.slos.labels import namespace_in
from apportion.commands.importing.slos.objective import LatencySlo, SloEntry
from apportion.commands.importing.slos.openslo import openslo_entries
from apportion.commands.importing.slos.pyrra import pyrra_entries
from apportion.commands.importing.slos.sloth import sloth_entries
from apportion.commands.importing.workloads import ByName, namespace_of, part, qualified
from apportion.inputs.manifests import CLUSTER, Document, is_sloth_file
from apportion_models.errors import InputError

_FORMATS = {
    ("pyrra.dev", "ServiceLevelObjective"): "Pyrra",
    ("sloth.slok.dev", "PrometheusServiceLevel"): "Sloth",
    ("openslo", "SLO"): "OpenSLO",
    ("openslo", "SLI"): "SLI",
    ("openslo.com", "SLO"): "OpenSLO",
    ("openslo.com", "SLI"): "SLI",
}


@dataclass
class FoundSlos:
    usable: list[LatencySlo] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The reason, and the SLO."""


def slo_format(body: dict[str, Any]) -> str | None:
    group = str(body.get("apiVersion")).partition("/")[0]
    return "Sloth" if is_sloth_file(body) else _FORMATS.get((group, str(body.get("kind"))))


def read_slos(documents: Sequence[Document], only_namespace: str | None) -> FoundSlos:
    """A faulty SLO is skipped and fails nothing, since it may only happen to lie beside the autoscalers."""
    found = FoundSlos()
    slis: ByName[dict[str, Any]] = ByName()
    for body in (document.body for document in documents if slo_format(document.body) == "SLI"):
        slis.add(namespace_of(body, only_namespace), "SLI", str(part(body, "metadata", "name")), body)
    for document in documents:
        if (form := slo_format(document.body)) in (None, "SLI"):
            continue
        home = namespace_of(document.body, only_namespace)
        if not (entries := list(_entries(form, document.body, home, slis))):
            found.skipped.append(("It lists no objectives.", document.where))
        for entry in entries:
            origin = f"{form} {ascii(qualified(home, entry.name or '(unnamed)'))[1:-1]}"
            try:
                goal = entry.read()
            except InputError as error:
                found.skipped.append((str(error), origin))
                continue
            except RecursionError:
                found.skipped.append(("Its query is nested too deeply.", origin))
                continue
            namespace = namespace_in(goal.indicator.series) or home
            if only_namespace in (None, namespace):
                from_cluster = document.where == CLUSTER
                found.usable.append(LatencySlo(origin, entry.name, namespace, entry.service, goal, from_cluster))
            else:
                found.skipped.append((f"It is not about the namespace {only_namespace}.", origin))
    return found


def _entries(
    form: str | None, body: dict[str, Any], namespace: str | None, slis: ByName[dict[str, Any]]
) -> Iterator[SloEntry]:
    if form == "OpenSLO":
        return openslo_entries(body, lambda name: slis.get(namespace, "SLI", name))
    return pyrra_entries(body) if form == "Pyrra" else sloth_entries(body)
