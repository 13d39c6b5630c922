"""Check that the Jobs which name an SLACurve can bid with it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from apportion.commands.check.findings import CheckedResource
from apportion.commands.check.offline import curve_not_in_files
from apportion.inputs.resources import items_of
from apportion.inputs.validation import Declared
from apportion_controller.kube.client import Json, Kube
from apportion_controller.kube.objects import Custom
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.routing.job_value import unfit_curve
from apportion_models.specs import API_VERSION
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.routing import POOL_LABEL, SLA_ANNOTATION


class BiddingJob(NamedTuple):
    """A Job, or the template of a CronJob, that names an SLACurve."""

    title: str
    namespace: str
    curve: str
    routed: bool


def bidding_jobs(bodies: Iterable[Json], default_namespace: str) -> list[BiddingJob]:
    """Files are not validated beyond our own kinds, so any field may be missing or of another type."""
    found = []
    for body in bodies:
        kind = body.get("kind")
        job = _at(body, "spec", "jobTemplate") if kind == "CronJob" else body
        if kind in ("Job", "CronJob") and (curve := _at(job, "metadata", "annotations", SLA_ANNOTATION)) is not None:
            namespace = str(_at(body, "metadata", "namespace") or default_namespace)
            name = _at(body, "metadata", "name") or _at(body, "metadata", "generateName")
            routed = bool(_at(job, "metadata", "labels", POOL_LABEL)) and _at(job, "spec", "suspend") is True
            found.append(BiddingJob(f"{kind} {namespace}/{name}", namespace, str(curve), routed))
    return found


def jobs_to_come(kube: Kube, namespace: str | None) -> Iterator[Json]:
    """The cluster's CronJobs, and those of its routed Jobs that still wait."""
    for body in items_of(kube, "batch/v1", "cronjobs", namespace or "", optional=True):
        yield body | {"kind": "CronJob"}
    for body in items_of(kube, "batch/v1", "jobs", namespace or "", optional=True, label=POOL_LABEL):
        if body["spec"].get("suspend"):
            yield body | {"kind": "Job"}


def check_jobs(
    jobs: Iterable[BiddingJob], manifests: Sequence[Declared], kube: Kube | None
) -> Iterator[CheckedResource]:
    curves = {found.key: found.spec for found in manifests if isinstance(found.spec, SLACurveSpec)}
    for job in jobs:
        subject, key = CheckedResource(job.title), f"{job.namespace}/{job.curve}"
        if not job.routed:
            message = f"It names an SLACurve, but bids only with the label {POOL_LABEL} and suspend: true."
            subject.add("warning", Problem(Reason.INVALID_ANNOTATION, message))
        if key in curves or kube:
            subject.add("warning", unfit_curve(job.curve, job.namespace, curves.get(key) or _stored(kube, job)))
        else:
            subject.add("warning", curve_not_in_files(job.curve))
        yield subject


def _stored(kube: Kube | None, job: BiddingJob) -> SLACurveSpec | None:
    bodies = items_of(kube, API_VERSION, "slacurves", job.namespace, optional=True) if kube else ()
    return next(
        (Custom.parse(SLACurveSpec, body).spec for body in bodies if body["metadata"]["name"] == job.curve), None
    )


def _at(value: object, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
