"""The one list of the policies that value requests.

An app picks one with `spec.queueing.model`. The CRD's enum, the operator and the simulator all read this list. It
imports no policy, because the specs lie below the policies and `apportion --help` must not wait for NumPy.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RegisteredPolicy:
    """Where a policy's class is, and how the rest of the program treats it."""

    location: str
    """A subclass of `CurvePolicy`, as module:class."""
    simulator_name: str | None = None
    """What `apportion simulate --policy` calls a run in which every app uses it."""
    hysteresis: bool = False
    """Whether its curves are bent in favour of the replicas that are running, so that counts hold still."""


DEFAULT_POLICY = "Adaptive"
POLICIES = {
    "Adaptive": RegisteredPolicy("apportion_models.curves.queueing.adaptive:Adaptive", hysteresis=True),
    "MM1": RegisteredPolicy("apportion_models.curves.queueing.classic:ParallelMM1", simulator_name="mm1"),
    "MVA": RegisteredPolicy("apportion_models.curves.queueing.classic:MeanValueAnalysis"),
}


def registered_policy(name: str) -> RegisteredPolicy:
    if name not in POLICIES:
        raise ValueError(f"there is no model {name!r}. The models are: {', '.join(POLICIES)}")
    return POLICIES[name]
