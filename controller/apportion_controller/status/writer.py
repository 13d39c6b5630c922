"""Write status and post events, when something changed or is outdated. A failure here never stops a tick."""

import json
import logging
import math
from collections.abc import Mapping
from typing import Any

from apportion_controller.kube.cache import Cache, api_path
from apportion_controller.kube.client import FIELD_MANAGER, ApiError, Json, Kube
from apportion_controller.kube.jobs import BatchJob
from apportion_controller.kube.objects import Custom, annotated_demotion, last_demotion
from apportion_models.domain.reasons import HARMLESS_REASONS
from apportion_models.specs.model import DEMOTION_ANNOTATION
from apportion_models.specs.status import Status
from apportion_models.units import timestamp

log = logging.getLogger(__name__)

# The evidence moves on every tick. It is written along with a change, and is never the cause of one.
_EVIDENCE = ("reason", "readings", "decision", "writtenAt", "refreshSeconds")
MAX_EVENT_CHARACTERS = 1024
# An install that may not annotate models is asked again this seldom.
FORBIDDEN_RETRY_SECONDS = 600
_GOOD_WHEN_TRUE = ("Ready", "ModelActive", "RoutingModelActive", "LoadFresh")


def stamped(resource: Custom[Any], status: Status, now: float) -> Json:
    """The status as JSON. A condition keeps its transition time for as long as it keeps its truth."""
    document = status.model_dump(mode="json", by_alias=True, exclude_none=True)
    document["observedGeneration"] = resource.generation
    since = {(c["type"], c["status"]): c.get("lastTransitionTime") for c in resource.status.get("conditions", ())}
    for condition in document["conditions"]:
        condition["observedGeneration"] = resource.generation
        condition["lastTransitionTime"] = since.get((condition["type"], condition["status"])) or timestamp(now)
    return document


def differs(old: Json, new: Json) -> bool:
    return any(old.get(key) != new.get(key) for key in old.keys() | new.keys() if key not in _EVIDENCE)


class StatusWriter:
    """The only code that writes a resource's status or posts an event."""

    def __init__(self, kube: Kube, cache: Cache) -> None:
        self._kube, self._cache = kube, cache
        self._last_failure = ""
        self._forbidden_at = -math.inf

    def report(self, resource: Custom[Any], status: Status, now: float, *, outdated: bool = False) -> bool:
        """Whether the resource now shows this status. With `outdated`, new evidence is cause enough for a write."""
        document = stamped(resource, status, now)
        # These record what we did, not what we saw, so they outlast a tick that has nothing to say on them.
        for key in ("lastScale", "scaledToZero"):
            if key in resource.status:
                document.setdefault(key, resource.status[key])
        if document.get("scaledToZero") is False:
            del document["scaledToZero"]
        if resource.kind == "ScalingModel" and (demotion := document.get("demotion") or last_demotion(resource)):
            document["demotion"] = demotion
            self._annotate_demotion(resource, demotion, now)
        if not (outdated or differs(resource.status, document)):
            return True
        try:
            self.set_field(resource, "/status", document)
        except ApiError as error:
            self._note(error)
            return False
        self._announce_conditions(resource, document, now)
        return True

    def set_field(self, resource: Custom[Any], pointer: str, value: object) -> None:
        table = self._cache.table_of(resource)
        patch: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": resource.uid},
            {"op": "add", "path": pointer, "value": value},
        ]
        table.observe(self._kube.patch(f"{table.path(resource.namespace, resource.name)}/status", patch))

    def _annotate_demotion(self, model: Custom[Any], demotion: Json, now: float) -> None:
        """Copy it to where a backup keeps it. If that fails, status still holds it."""
        if annotated_demotion(model) == demotion or 0 <= now - self._forbidden_at < FORBIDDEN_RETRY_SECONDS:
            return
        table = self._cache.models
        patch = {"metadata": {"uid": model.uid, "annotations": {DEMOTION_ANNOTATION: json.dumps(demotion)}}}
        try:
            table.observe(self._kube.patch(table.path(model.namespace, model.name), patch))
        except ApiError as error:
            if error.status == 403:
                self._forbidden_at = now
                log.warning("A restore without status would lift the demotion of %s: %s", model.key, error)
            else:
                self._note(error)

    def _announce_conditions(self, resource: Custom[Any], new: Json, now: float) -> None:
        before = {(c["type"], c["status"], c["reason"]) for c in resource.status.get("conditions", ())}
        for condition in new["conditions"]:
            kind, status, reason = condition["type"], condition["status"], condition["reason"]
            healthy = (kind in _GOOD_WHEN_TRUE and status == "True") or reason in HARMLESS_REASONS
            # Stalled repeats Ready, and the others come and go with ordinary scaling and traffic.
            routine = kind in ("Stalled", "Limited", "FailuresVisible", "BucketsFit") or (
                healthy and resource.kind in ("SLACurve", "ScalingModel", "RoutingModel")
            )
            if not routine and (kind, status, reason) not in before:
                self.event(resource, reason, condition["message"], now, warning=not healthy)

    def event(
        self,
        resource: Custom[Any] | BatchJob,
        reason: str,
        message: str,
        now: float,
        *,
        warning: bool = False,
        annotations: Mapping[str, str] | None = None,
    ) -> None:
        level = logging.WARNING if warning else logging.INFO
        log.log(
            level, "%s %s: %s: %s", resource.kind, f"{resource.namespace}/{resource.name}".lstrip("/"), reason, message
        )
        subject = {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "name": resource.name,
            "uid": resource.uid,
        }
        event = {
            "metadata": {"generateName": f"{resource.name[:200].rstrip('.-')}-"}
            | ({"annotations": annotations} if annotations else {}),
            "involvedObject": subject | {"namespace": resource.namespace},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:MAX_EVENT_CHARACTERS],
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": timestamp(now),
            "lastTimestamp": timestamp(now),
            "count": 1,
        }
        try:
            self._kube.create(api_path("v1", "events", resource.namespace or "default"), event)
        except ApiError as error:
            self._note(error)

    def _note(self, error: ApiError) -> None:
        if error.status != 404 and str(error) != self._last_failure:
            log.warning("Cannot report: %s", error)
        self._last_failure = str(error)
