"""Why something cannot be done, as status and events report it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    """Why an app is held. The message must not change from tick to tick, since a change is written."""

    reason: str
    message: str


def invalid_spec(kind: str, name: str, error: str) -> Problem:
    return Problem("InvalidSpec", f"{kind} {name} is invalid: {error}. Check that the CRDs match this operator.")


def not_admitted(namespace: str, pool: str) -> Problem:
    return Problem("NamespaceNotAdmitted", f"Namespace {namespace} matches none of the tenants of CapacityPool {pool}.")
