"""The few facts that the operator keeps about a Job that asks to be routed, and the patch that releases it."""

import json
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

from pydantic import Field

from apportion_controller.kube.client import Json
from apportion_controller.kube.metadata import true_since
from apportion_controller.kube.pods import Pod
from apportion_models.allocation.node_constraints import Tolerance
from apportion_models.routing.fit import JobDemand
from apportion_models.routing.records import JobOutcome
from apportion_models.routing.router import Job
from apportion_models.specs.model import Lenient, Moment
from apportion_models.specs.routing import (
    CLASS_LABEL,
    DECISION_ANNOTATION,
    ORIGIN_ANNOTATION,
    POOL_LABEL,
    ROUTED_POD_LABEL,
    SITE_ANNOTATION,
    SLA_ANNOTATION,
    PlacementSiteSpec,
)
from apportion_models.units import seconds_of

KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_JOB_CONTROLLER = "kubernetes.io/job-controller"
MAX_NAME_CHARACTERS = 253
# Several times what the operator writes.
MAX_NOTE_CHARACTERS = 16_384
# Generous, since the operator's clock is not the API server's.
MAX_WAIT_SECONDS = 10 * 365 * 86_400
MAX_NOTED_SECONDS = 1e10
MAX_NOTED_BID = 1e18

# PostgreSQL cannot store NUL.
Name = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS, pattern=r"^[^\x00]*$")]


class Scored(Lenient):
    site: str
    score: float
    index: float
    running_share: float
    load_known: bool


class RoutingNote(Lenient):
    """The decision, kept on the Job. It is written along with the release, so no crash can part the two.

    The Job's team can write it too, so every field is bounded.
    """

    uid: str
    """A Job made from a copy of another's manifest has that one's note, and is routed anew."""
    time: Moment
    model: Name
    trial: Name | None = None
    block: int | None = Field(None, ge=0, le=10_000)
    transfer_seconds: float = Field(0, ge=0, le=MAX_NOTED_SECONDS)
    pods: int | None = Field(None, ge=0, lt=2**31)
    """How many pods at once it was released with. Older operators did not record it."""
    expected_seconds: float | None = Field(None, ge=0, le=MAX_NOTED_SECONDS)
    sla: Name | None = None
    """Set with the next two, for a Job that bids."""
    due: float | None = Field(None, ge=0, le=MAX_NOTED_SECONDS)
    bid_per_hour: float | None = Field(None, ge=0, le=MAX_NOTED_BID)
    reason: str = ""
    candidates: list[Scored] = Field(default_factory=list)

    @property
    def seconds(self) -> float:
        return seconds_of(self.time)


class OutlookNote(Lenient):
    """What a waiting Job bids and when it may run, kept on an event, since a change to the Job would wake others."""

    waits_for: Name
    expected_start: Moment | None = None
    expected_end: Moment | None = None
    sla: Name | None = None
    due: Moment | None = None
    urgent_from: Moment | None = None
    bid_per_hour: float | None = Field(None, ge=0, allow_inf_nan=False)


@dataclass(frozen=True, slots=True)
class BatchJob:
    """A Kubernetes Job that carries a pool's label, reduced to what routing needs."""

    api_version: ClassVar[str] = "batch/v1"
    kind: ClassVar[str] = "Job"

    namespace: str
    name: str
    uid: str
    resource_version: str
    pool: str
    job_class: str | None
    origin: str | None
    created: float
    demand: JobDemand
    tolerations: list[Json]
    """As written, since a patch replaces the whole list."""
    manager: str | None
    """Whoever else decides when it starts."""
    suspended: bool
    started: bool
    deleting: bool
    site: str | None
    note: RoutingNote | None
    """Set together with `site`, once it has been routed."""
    outcome: JobOutcome | None
    ended: float | None
    template: Pod
    podless: bool
    """Its controller has tried to make its pods, and has made none."""
    sla: str | None = None
    """The SLACurve that it names."""

    @property
    def awaits_routing(self) -> bool:
        return self.suspended and not (self.note or self.started or self.deleting or self.outcome)

    @property
    def holds_site(self) -> bool:
        return self.site is not None and not (self.outcome or self.suspended)

    @property
    def for_router(self) -> Job:
        return Job(self.uid, self.job_class, self.origin, self.demand.size)

    @classmethod
    def parse(cls, body: Json) -> Self | None:
        metadata, spec, status = body["metadata"], body["spec"], body.get("status") or {}
        labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
        if POOL_LABEL not in labels:
            return None
        cron_jobs = [owner["name"] for owner in metadata.get("ownerReferences") or () if owner["kind"] == "CronJob"]
        class_name = _name(labels.get(CLASS_LABEL) or next(iter(cron_jobs), ""))
        pod, created = spec["template"]["spec"], seconds_of(metadata["creationTimestamp"])
        note, template = _note(annotations, metadata["uid"], created), Pod.of_template(pod)
        pods = spec.get("parallelism", 1)
        if "completions" in spec:
            pods = min(pods, max(spec["completions"] - status.get("succeeded", 0), 0))
        manager = "Kueue" if KUEUE_LABEL in labels or KUEUE_LABEL in annotations else spec.get("managedBy")
        finished, failed = true_since(body, "Complete"), true_since(body, "Failed")
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            resource_version=metadata["resourceVersion"],
            pool=labels[POOL_LABEL],
            job_class=f"{metadata['namespace']}/{class_name}" if class_name else None,
            origin=_name(annotations.get(ORIGIN_ANNOTATION, "")) or None,
            created=created,
            demand=JobDemand(template.constraints, template.size, pods),
            tolerations=pod.get("tolerations") or [],
            manager=None if manager == _JOB_CONTROLLER else manager,
            suspended=bool(spec.get("suspend")),
            started=any(status.get(key) for key in ("startTime", "active", "succeeded", "failed")),
            deleting="deletionTimestamp" in metadata,
            site=_name(annotations[SITE_ANNOTATION]) if note else None,
            note=note,
            outcome="Finished" if finished else "Failed" if failed else None,
            ended=finished or failed,
            template=template,
            podless="startTime" in status and not any(status.get(key) for key in ("active", "succeeded", "failed")),
            sla=_name(annotations[SLA_ANNOTATION]) if SLA_ANNOTATION in annotations else None,
        )

    def release(self, site: str, spec: PlacementSiteSpec, note: RoutingNote) -> Json:
        """One merge patch. The resourceVersion makes it fail if the Job has changed, or has been released already."""
        added = [toleration.model_dump(by_alias=True, exclude_none=True) for toleration in spec.tolerations or ()]
        added = [toleration for toleration in added if Tolerance.of(toleration) not in self.demand.needs.tolerances]
        pod = {"nodeSelector": spec.node_labels} | ({"tolerations": self.tolerations + added} if added else {})
        text = json.dumps(note.model_dump(by_alias=True, exclude_none=True), separators=(",", ":"))
        return {
            "metadata": {
                "resourceVersion": self.resource_version,
                "annotations": {SITE_ANNOTATION: site, DECISION_ANNOTATION: text},
            },
            "spec": {
                "suspend": False,
                "template": {"metadata": {"labels": {ROUTED_POD_LABEL: self.pool}}, "spec": pod},
            },
        }


def _name(text: str) -> str:
    """Free text of a team's, made fit for the Job log."""
    return text[:MAX_NAME_CHARACTERS].replace("\0", "\N{REPLACEMENT CHARACTER}")


def _note(annotations: Json, uid: str, created: float) -> RoutingNote | None:
    """None also for one that the operator cannot have written."""
    text = annotations.get(DECISION_ANNOTATION, "")
    if SITE_ANNOTATION not in annotations or len(text) > MAX_NOTE_CHARACTERS:
        return None
    try:
        note = RoutingNote.model_validate_json(text)
        return note if note.uid == uid and 0 <= note.seconds <= created + MAX_WAIT_SECONDS else None
    except (ValueError, OverflowError):
        return None
