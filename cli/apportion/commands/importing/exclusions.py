"""Leave a workload's probes and scrapes out of its traffic."""

import re
from typing import Any

from apportion.commands.importing.notes import Notes, Topic
from apportion.inputs.probes import probe_paths

_ROUTE_LABELS = {"fastapi": "handler", "opentelemetry": "http_route", "spring": "uri"}
_MAX_REGEX_CHARACTERS = 1024
# re.escape would also put a backslash before each - of a path.
_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")


def without_probes(metrics: dict[str, Any], pod_template: dict[str, Any] | None, notes: Notes) -> dict[str, Any]:
    label = _ROUTE_LABELS.get(metrics.get("preset", ""))
    if pod_template is None:
        if label:
            notes.add(
                Topic.ASSUMED,
                "Probes count as traffic, as the workload's manifest was not seen. Give it too, to leave them out.",
            )
        return metrics
    paths = probe_paths(pod_template)
    if "/" in paths and (label or "histogram" in metrics):
        notes.add(
            Topic.NEXT, "A probe or scrape of / counts as traffic, as users request / too. Give it a path of its own."
        )
    if not (paths := [path for path in paths if path != "/"]):
        return metrics
    regex = "|".join(_SPECIAL.sub(r"\\\g<0>", path) for path in paths)
    if label and len(regex) <= _MAX_REGEX_CHARACTERS:
        notes.add(Topic.ASSUMED, "Only probes and scrapes request the paths in metrics.exclude.", *paths)
        return metrics | {"exclude": [*metrics.get("exclude", ()), {"label": label, "regex": regex}]}
    if label:
        notes.add(Topic.NEXT, "The paths of the probes are too long for one regex. Write metrics.exclude yourself.")
    elif "histogram" in metrics and "exclude" not in metrics:
        notes.add(
            Topic.NEXT,
            "Probes and scrapes count as traffic, as the histogram's label for the route is not known. "
            "`apportion check` proposes a metrics.exclude.",
            *paths,
        )
    return metrics
