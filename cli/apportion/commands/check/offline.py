"""What manifests can get wrong among themselves."""

from collections.abc import Mapping, Sequence

from apportion.commands.check.findings import CheckedResource
from apportion.commands.check.penalties import buys_no_replica, propose_penalties
from apportion.commands.check.queues import above_partitions, late_from_zero
from apportion.commands.check.schedules import check_schedules
from apportion.commands.check.token_discovery import plain_curves_only
from apportion.inputs.validation import Declared
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.kinds.registry import kind_of
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.base import Reference
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources


def check_offline(
    manifests: Sequence[Declared], now: float, pod_sizes: Mapping[str, Resources] | None = None
) -> list[CheckedResource]:
    pools = {found.name: found.spec for found in manifests if isinstance(found.spec, CapacityPoolSpec)}
    slas = {found.key: Sla(found.spec) for found in manifests if isinstance(found.spec, SLACurveSpec)}
    owners: dict[tuple[str, str], str] = {}
    subjects = []
    for found in manifests:
        subjects.append(subject := CheckedResource(f"{found.kind} {found.key}"))
        if not isinstance(spec := found.spec, ManagedAppSpec):
            continue
        target = spec.scale_target_ref
        if (owner := owners.setdefault((found.namespace, str(target)), found.name)) != found.name:
            subject.add("error", Problem(Reason.DUPLICATE_TARGET, f"ManagedApp {owner} scales {target} too. Keep one."))
        own = {name: sla for name in spec.sla_names if (sla := slas.get(f"{found.namespace}/{name}"))}
        objectives = list(own.values())
        subject.add("error", _misfit(spec, own))
        for name in spec.sla_names:
            subject.add("warning", None if name in own else curve_not_in_files(name))
        if len(own) == len(spec.sla_names):
            subject.add("note", plain_curves_only(spec, objectives))
            if pool := pools.get(spec.pool_ref.name):
                size = {**(pod_sizes or {}).get(f"{found.namespace}/{target}", {}), **(spec.replica_resources or {})}
                _check_penalty(subject, spec, objectives, size, pool)
        if spec.metrics and spec.metrics.queue:
            subject.add("warning", above_partitions(spec, spec.metrics.queue.max_consumers))
            if objectives and not objectives[0].is_batch and spec.startup_seconds:
                subject.add("warning", late_from_zero(spec, objectives[0], spec.startup_seconds))
        check_schedules(subject, spec, now)
    return subjects


def _check_penalty(
    subject: CheckedResource, spec: ManagedAppSpec, objectives: Sequence[Sla], size: Resources, pool: CapacityPoolSpec
) -> None:
    """The app may never come near its maximum, so a penalty that is small beside that is no fault."""
    if proposal := propose_penalties(subject, objectives, size, pool.price_per_hour, spec.max_replicas, "maxReplicas"):
        subject.add("warning", buys_no_replica(spec, objectives, proposal))


def _misfit(spec: ManagedAppSpec, slas: Mapping[str, Sla]) -> Problem | None:
    """Going by those of its curves that are in the files."""
    if not (objectives := list(slas.values())):
        return None
    known = spec.model_copy(update={"sla_ref": None, "sla_refs": [Reference(name=name) for name in slas]})
    return kind_of(known, objectives).misfit(known, objectives)


def curve_not_in_files(name: str) -> Problem:
    return Problem(Reason.CURVE_NOT_FOUND, f"SLACurve {name} is not in these files, so it must be in the cluster.")
