"""What status, events and commands tell users about why something was or was not done."""

from dataclasses import dataclass

from apportion_models.domain.reasons import Reason


@dataclass(frozen=True, slots=True)
class Explanation:
    """A reason and a sentence for people. The sentence must not change from tick to tick, since a change is written."""

    reason: Reason
    message: str


@dataclass(frozen=True, slots=True)
class Problem(Explanation):
    """An explanation of why something cannot be done, such as why an app is held."""


def invalid_spec(kind: str, name: str, error: str) -> Problem:
    return Problem(Reason.INVALID_SPEC, f"{kind} {name} is invalid: {error}. Check that the CRDs match this operator.")


def not_admitted(namespace: str, pool: str) -> Problem:
    return Problem(
        Reason.NAMESPACE_NOT_ADMITTED, f"Namespace {namespace} matches none of the tenants of CapacityPool {pool}."
    )
