"""What manifests can get wrong among themselves."""

from collections.abc import Sequence

from apportion.commands.check.findings import CheckedResource
from apportion.commands.check.queues import above_partitions, late_from_zero
from apportion.commands.check.schedules import check_schedules
from apportion.inputs.validation import Declared
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.sla import Sla
from apportion_models.kinds.registry import kind_of
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec


def check_offline(manifests: Sequence[Declared], now: float) -> list[CheckedResource]:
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
        if sla := slas.get(f"{found.namespace}/{spec.sla_ref.name}"):
            subject.add("error", kind_of(spec, [sla]).misfit(spec, [sla]))
        else:
            subject.add("warning", curve_not_in_files(spec.sla_ref.name))
        if spec.metrics and spec.metrics.queue:
            subject.add("warning", above_partitions(spec, spec.metrics.queue.max_consumers))
            if sla and not sla.is_batch and spec.startup_seconds:
                subject.add("warning", late_from_zero(spec, sla, spec.startup_seconds))
        check_schedules(subject, spec, now)
    return subjects


def curve_not_in_files(name: str) -> Problem:
    return Problem(Reason.CURVE_NOT_FOUND, f"SLACurve {name} is not in these files, so it must be in the cluster.")
