"""The pods of every app, and the scheduler that places them in the pool."""

from typing import NamedTuple

import numpy as np

from apportion_loadgen.simulator.world.compiled import compiled
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.nodes import RentedNodes, autoscale, none_rented, rented_at
from apportion_models.arrays import Floats, Ints

STARTING_UTILISATION = 0.5


class Fleet(NamedTuple):
    """The pods that exist at one moment of a run."""

    replicas: Ints
    """The count in each workload's spec."""
    placed: Ints
    """Pods that hold capacity and are paid for. The rest are Pending."""
    ready_at: Floats
    """[app, pod], oldest first."""
    pending_since: Floats
    started: Ints
    quota: Ints
    """Pods that an app may take back from apps that are over theirs. With all 0, the first come are served."""
    priority: Ints
    """An app's Pending pods evict those of apps with a lower one."""
    created_at: Floats
    """[app, pod], Pending ones included."""
    rented: RentedNodes


@compiled
def new_fleet(conditions: Conditions, quota: Ints, priority: Ints | None = None) -> Fleet:
    """Every policy starts from the same warm pods: enough for the first load, as far as the pool allows."""
    count = len(conditions.apps)
    replicas, free, most = np.zeros(count, np.int64), conditions.millicores, 1
    for index, app in enumerate(conditions.apps):
        replicas[index], most = app.min_replicas, max(most, app.max_replicas)
        free -= app.min_replicas * app.millicores
    for _ in range(most):
        for index, app in enumerate(conditions.apps):
            need = conditions.rate[0, index] * app.service_seconds / app.workers / STARTING_UTILISATION
            if replicas[index] < min(need, app.max_replicas) and app.millicores <= free:
                replicas[index] += 1
                free -= app.millicores
    long_ago, started = np.full((count, most), -1e9), np.zeros(count, np.int64)
    ranks, rented = np.zeros(count, np.int64) if priority is None else priority, none_rented(conditions)
    return Fleet(replicas, replicas.copy(), long_ago, np.zeros(count), started, quota, ranks, long_ago.copy(), rented)


@compiled
def resize(conditions: Conditions, fleet: Fleet, replicas: Ints, now: float) -> None:
    """Apply new counts. The newest pods go first, and at once; new ones are placed as room allows."""
    requested = 0
    for index, app in enumerate(conditions.apps):
        fleet.created_at[index, fleet.replicas[index] : replicas[index]] = now
        requested += replicas[index] * app.millicores
    autoscale(conditions, fleet.rented, requested, now)

    free, pending = conditions.millicores + rented_at(conditions, fleet.rented, now)[0], False
    for index, app in enumerate(conditions.apps):
        if fleet.replicas[index] <= fleet.placed[index]:
            fleet.pending_since[index] = now
        fleet.replicas[index] = replicas[index]
        fleet.placed[index] = min(fleet.placed[index], replicas[index])
        free -= fleet.placed[index] * app.millicores
        pending = pending or fleet.placed[index] < replicas[index]
    if not pending:
        return
    for index, app in enumerate(conditions.apps):
        while fleet.placed[index] < min(replicas[index], fleet.quota[index]):
            if free >= app.millicores:
                free -= _start_pod(conditions, fleet, index, now)
                continue
            borrower = (fleet.placed - fleet.quota).argmax()
            fleet.placed[borrower] -= 1
            free += conditions.apps[borrower].millicores
    if fleet.priority.any():
        free = _place_by_priority(conditions, fleet, free, now)
    for index in np.argsort(fleet.pending_since):
        while fleet.placed[index] < replicas[index] and free >= conditions.apps[index].millicores:
            free -= _start_pod(conditions, fleet, index, now)


@compiled
def _place_by_priority(conditions: Conditions, fleet: Fleet, free: int, now: float) -> int:
    """Place the highest priority first, and evict from the lowest. Give the millicores that are still free.

    A victim keeps its minimum, as under a PodDisruptionBudget.
    """
    rising = np.argsort(fleet.priority)
    for index in rising[::-1]:
        millicores = conditions.apps[index].millicores
        for victim in rising:
            outranked, other = fleet.priority[victim] < fleet.priority[index], conditions.apps[victim]
            while fleet.placed[index] < fleet.replicas[index]:
                if free >= millicores:
                    free -= _start_pod(conditions, fleet, index, now)
                elif outranked and fleet.placed[victim] > other.min_replicas:
                    fleet.placed[victim] -= 1
                    free += other.millicores
                else:
                    break
    return free


@compiled
def _start_pod(conditions: Conditions, fleet: Fleet, index: int, now: float) -> int:
    app = conditions.apps[index]
    factor = conditions.jitter[index, fleet.started[index] % conditions.jitter.shape[1]]
    fleet.ready_at[index, fleet.placed[index]] = now + app.startup_seconds * factor
    fleet.placed[index] += 1
    fleet.started[index] += 1
    return int(app.millicores)


@compiled
def extra_cost_of_renting(conditions: Conditions, fleet: Fleet, moment: float) -> float:
    """Per hour: the rent, less the pool's price of the pods that the pool's own capacity does not hold."""
    used, at_pool_price = 0, 0.0
    for index, app in enumerate(conditions.apps):
        used += fleet.placed[index] * app.millicores
        at_pool_price += fleet.placed[index] * app.price_per_hour
    beyond_share = max(used - conditions.millicores, 0) / max(used, 1)
    return float(rented_at(conditions, fleet.rented, moment)[1] - beyond_share * at_pool_price)


@compiled
def ready_by(fleet: Fleet, index: int, moment: float) -> int:
    ready = 0
    for pod in range(fleet.placed[index]):
        ready += fleet.ready_at[index, pod] <= moment
    return ready


@compiled
def loads_per_pod(conditions: Conditions, index: int, rate: float, warm: int, cold: int) -> tuple[float, float]:
    """Requests per second to one warm pod, and to one cold pod."""
    cold_weight = conditions.apps[index].cold_speed if conditions.slow_start else 1.0
    to_warm = rate / (warm + cold * cold_weight)
    return to_warm, to_warm * cold_weight


@compiled
def contended_service_seconds(conditions: Conditions, tick: int, index: int, load: float, cold: bool) -> float:
    app = conditions.apps[index]
    service = conditions.service_seconds[tick, index] / (app.cold_speed if cold else 1.0)
    return float(service * (1 + app.contention * min(load * service / app.workers, 1.0) ** 2))
