"""Which nodes a pod's selector, affinity and tolerations allow, as the scheduler would judge."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from apportion_models.units import Resources


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Host(NamedTuple):
    """A node that takes pods."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Resources


class Tolerance(NamedTuple):
    key: str
    value: str | None
    """None tolerates any."""
    effect: str
    operator: str = "Equal"

    @classmethod
    def of(cls, toleration: Mapping[str, object]) -> "Tolerance":
        key, value, effect = (str(toleration.get(name) or "") for name in ("key", "value", "effect"))
        operator = str(toleration.get("operator") or "Equal")
        return cls(key, None, effect) if operator == "Exists" else cls(key, value, effect, operator)

    def covers(self, taint: Taint) -> bool:
        if self.key not in ("", taint.key) or self.effect not in ("", taint.effect):
            return False
        if self.operator in ("Gt", "Lt"):
            return _compares(taint.value, self.operator, self.value)
        return self.value in (None, taint.value)


def _compares(found: str | None, operator: str, bound: str | None) -> bool:
    """Whether `found` is greater (Gt) or less (Lt) than `bound`. Both must be whole numbers."""
    try:
        difference = int(found or "") - int(bound or "")
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


class Requirement(NamedTuple):
    key: str | None
    """None stands for the node's name."""
    operator: str
    values: tuple[str, ...]

    def holds(self, host: Host) -> bool:
        found = host.name if self.key is None else host.labels.get(self.key)
        if self.operator in ("Gt", "Lt"):
            return _compares(found, self.operator, next(iter(self.values), None))
        present = found in self.values if self.operator in ("In", "NotIn") else found is not None
        return present == (self.operator in ("In", "Exists"))


class NodeConstraints(NamedTuple):
    """All that a pod says about the nodes that it may run on."""

    selector: tuple[Requirement, ...] = ()
    """All must hold."""
    affinity: tuple[tuple[Requirement, ...], ...] | None = None
    """All of one term must hold."""
    tolerances: tuple[Tolerance, ...] = ()

    def allow(self, host: Host, added: Iterable[Tolerance] = ()) -> bool:
        tolerances = (*self.tolerances, *added)
        return (
            all(requirement.holds(host) for requirement in self.selector)
            and (self.affinity is None or any(term and all(r.holds(host) for r in term) for term in self.affinity))
            and all(t.effect == "PreferNoSchedule" or any(own.covers(t) for own in tolerances) for t in host.taints)
        )
