"""Every name that `apportion simulate --policy` takes: the operator's registered policies, and their rivals.

Classes are named and not imported, so that --help waits for neither numba nor torch.
"""

from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from apportion_models.errors import InputError
from apportion_models.policies import POLICIES

if TYPE_CHECKING:
    from apportion_loadgen.simulator.policies.base import SimulatedPolicy
    from apportion_loadgen.simulator.scenario import Scenario
    from apportion_loadgen.simulator.world.conditions import Conditions


@dataclass(frozen=True)
class SimulatorEntry:
    """How to build one of the simulator's policies."""

    builder: str
    """As module:name within this package. It is called with the scenario, the conditions and `arguments`."""
    arguments: tuple[str, ...] = ()
    needs_training: bool = False
    by_default: bool = True
    """Whether it runs when no --policy is given."""
    rents: bool = True
    """Whether it can run in a pool with burst."""
    uses_fluid_engine: bool = False
    """Whether it is tuned or planned there, and so cannot run workloads that have details."""
    only_for_pods: bool = False
    """Whether it has no rule for workloads that have workers or engines."""
    follows_schedules: bool = True
    is_rival: bool = False
    """Whether it is there to be compared with, and is not one of the operator's own."""


def simulator_entries() -> dict[str, SimulatorEntry]:
    registered = {
        policy.simulator_name: SimulatorEntry("operator:SimulatedOperator", (name,), by_default=False)
        for name, policy in POLICIES.items()
        if policy.simulator_name
    }
    rival = partial(SimulatorEntry, follows_schedules=False, is_rival=True)
    tuned = partial(rival, needs_training=True, uses_fluid_engine=True)
    return {
        "static": tuned("rivals:static", rents=False, only_for_pods=True),
        "hpa": rival("rivals:hpa", only_for_pods=True),
        "hpa-tuned": tuned("rivals:hpa_tuned", only_for_pods=True),
        "hpa-quota": tuned("rivals:hpa_quota", only_for_pods=True),
        "keda-tuned": tuned("rivals:keda_tuned"),
        **registered,
        "queueing": SimulatorEntry("operator:SimulatedOperator"),
        "sarsa": SimulatorEntry("learning:SimulatedSarsa", needs_training=True, by_default=False, only_for_pods=True),
        "hybrid": SimulatorEntry("learning:SimulatedHybrid", needs_training=True, by_default=False),
        "oracle": rival("rivals:oracle", rents=False, uses_fluid_engine=True),
    }


def default_policies(scenario: "Scenario") -> list[str]:
    return [
        name
        for name, entry in simulator_entries().items()
        if entry.by_default
        and (scenario.train_ticks or not entry.needs_training)
        and (entry.rents or not scenario.pool.burst)
        and not (entry.uses_fluid_engine and any(app.workload.details for app in scenario.apps))
        and not (entry.only_for_pods and (scenario.has_queues or scenario.has_engines))
        and (entry.follows_schedules or not scenario.has_schedules)
    ]


def check_policy(name: str, scenario: "Scenario") -> None:
    entries = simulator_entries()
    if name not in entries:
        raise InputError(f"--policy: there is no policy {name}. The policies are: {', '.join(entries)}.")
    if entries[name].needs_training and not scenario.train_ticks:
        raise InputError(f"The policy {name} needs a training period. Set the scenario's spec.train.")
    if scenario.pool.burst and not entries[name].rents:
        raise InputError(f"The policy {name} plans for a fixed pool, and this one has burst. Choose another policy.")
    if entries[name].only_for_pods and (scenario.has_queues or scenario.has_engines):
        work = "a queue" if scenario.has_queues else "a model server"
        raise InputError(f"The policy {name} has no rule for {work}. Choose keda-tuned, queueing or oracle.")
    if scenario.has_schedules and not entries[name].follows_schedules:
        raise InputError(f"The policy {name} does not follow an app's schedules. Choose queueing.")
    if entries[name].uses_fluid_engine:
        scenario.refuse_details(f"The policy {name} plans in the fluid engine, which", "Choose another policy.")


def build_policy(name: str, scenario: "Scenario", conditions: "Conditions") -> "SimulatedPolicy":
    check_policy(name, scenario)
    entry = simulator_entries()[name]
    policy: SimulatedPolicy = resolve_name(f"{__package__}.{entry.builder}")(scenario, conditions, *entry.arguments)
    return policy
