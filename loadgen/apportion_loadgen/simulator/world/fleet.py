"""The pods of every app, and the scheduler that places them in the pool."""

from typing import NamedTuple

import numpy as np

from apportion_loadgen.simulator.world.compiled import compiled, compiled_in_place
from apportion_loadgen.simulator.world.conditions import Conditions
from apportion_loadgen.simulator.world.draining import DRAINING_PER_REPLICA, forget_ended, next_release, note_leaver
from apportion_loadgen.simulator.world.nodes import RentedNodes, autoscale, none_rented, rented_at
from apportion_models.arrays import Floats, Ints

STARTING_UTILISATION = 0.5


class Fleet(NamedTuple):
    """The pods that exist at one moment of a run."""

    replicas: Ints
    """The count in each workload's spec."""
    placed: Ints
    """Pods that have been given room. The rest are Pending."""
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
    holds_from: Floats
    """[app, pod]: when it starts and is first paid for. That is later if a draining worker still has its room."""
    busy_until: Floats
    """[app, pod]: when a worker will have finished the messages that it holds. The engines keep this."""
    draining: Ints
    """Workers that have been removed, and hold their room until they have finished."""
    draining_until: Floats
    """[app, worker]"""
    left_at: Floats
    """When a Ready pod was last removed."""
    part_pods: Floats
    """What to add to `placed` for the mean number of pods that hold room in the coming interval."""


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
    leavers = 0
    for app in conditions.apps:
        leavers = max(leavers, app.is_queue * app.max_replicas * DRAINING_PER_REPLICA)
    return Fleet(
        replicas=replicas,
        placed=replicas.copy(),
        ready_at=long_ago,
        pending_since=np.zeros(count),
        started=started,
        quota=quota,
        priority=ranks,
        created_at=long_ago.copy(),
        rented=rented,
        holds_from=long_ago.copy(),
        busy_until=long_ago.copy(),
        draining=np.zeros(count, np.int64),
        draining_until=np.zeros((count, leavers)),
        left_at=np.full(count, -1e9),
        part_pods=np.zeros(count),
    )


@compiled_in_place
def resize(conditions: Conditions, fleet: Fleet, replicas: Ints, now: float) -> None:
    """Apply new counts. The newest pods go first, at once unless they hold messages; new ones get what room is left."""
    requested = 0
    for index, app in enumerate(conditions.apps):
        fleet.created_at[index, fleet.replicas[index] : replicas[index]] = now
        if fleet.replicas[index] <= fleet.placed[index]:
            fleet.pending_since[index] = now
        fleet.replicas[index] = replicas[index]
        if fleet.draining[index]:
            fleet.draining[index] = forget_ended(fleet.draining_until[index], fleet.draining[index], now)
        while fleet.placed[index] > replicas[index]:
            _remove_pod(fleet, index, now)
        requested += (replicas[index] + fleet.draining[index]) * app.millicores
    autoscale(conditions, fleet.rented, requested, now)

    free, pending = conditions.millicores + rented_at(conditions, fleet.rented, now)[0], False
    for index, app in enumerate(conditions.apps):
        free -= fleet.placed[index] * app.millicores
        pending = pending or fleet.placed[index] < replicas[index]
    if pending:
        free = _place(conditions, fleet, free, now)
    fleet.part_pods[:] = 0
    if max(fleet.draining):
        _wait_for_room(conditions, fleet, free, now)


@compiled
def _place(conditions: Conditions, fleet: Fleet, free: int, now: float) -> int:
    """Give Pending pods room, that of draining workers included, and give the millicores that are still free."""
    replicas = fleet.replicas
    for index, app in enumerate(conditions.apps):
        while fleet.placed[index] < min(replicas[index], fleet.quota[index]):
            if free >= app.millicores:
                free -= _start_pod(conditions, fleet, index, now)
                continue
            borrower = int((fleet.placed - fleet.quota).argmax())
            _remove_pod(fleet, borrower, now)
            free += conditions.apps[borrower].millicores
    if fleet.priority.any():
        free = _place_by_priority(conditions, fleet, free, now)
    for index in np.argsort(fleet.pending_since):
        while fleet.placed[index] < replicas[index] and free >= conditions.apps[index].millicores:
            free -= _start_pod(conditions, fleet, index, now)
    return free


@compiled
def _wait_for_room(conditions: Conditions, fleet: Fleet, free: int, now: float) -> None:
    """Put off the start of each new pod until draining workers have left it room, the highest priority first."""
    interval, sizes = conditions.interval_seconds, np.array([app.millicores for app in conditions.apps])
    for index, size in enumerate(sizes):
        free += size * ((fleet.holds_from[index, : fleet.placed[index]] >= now).sum() - fleet.draining[index])
        for end in fleet.draining_until[index, : fleet.draining[index]]:
            fleet.part_pods[index] += min((end - now) / interval, 1.0)
    moment = now
    for index in np.argsort(-fleet.priority):
        for pod in range(fleet.placed[index]):
            if fleet.holds_from[index, pod] < now:
                continue
            released = 1
            while free < sizes[index] and released:
                moment, released = next_release(fleet.draining_until, fleet.draining, sizes, moment)
                free += released
            free -= sizes[index]
            fleet.ready_at[index, pod] += moment - fleet.holds_from[index, pod]
            fleet.holds_from[index, pod] = moment
            fleet.part_pods[index] -= min((moment - now) / interval, 1.0)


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
                    _remove_pod(fleet, victim, now)
                    free += other.millicores
                else:
                    break
    return free


@compiled_in_place
def _start_pod(conditions: Conditions, fleet: Fleet, index: int, now: float) -> int:
    app = conditions.apps[index]
    factor = conditions.jitter[index, fleet.started[index] % conditions.jitter.shape[1]]
    fleet.ready_at[index, fleet.placed[index]] = now + app.startup_seconds * factor
    fleet.holds_from[index, fleet.placed[index]] = now
    fleet.placed[index] += 1
    fleet.started[index] += 1
    return int(app.millicores)


@compiled_in_place
def _remove_pod(fleet: Fleet, index: int, now: float) -> None:
    fleet.placed[index] -= 1
    pod = fleet.placed[index]
    if fleet.ready_at[index, pod] <= now:
        fleet.left_at[index] = now
    until = fleet.busy_until[index, pod]
    if until > now:
        fleet.draining[index] = note_leaver(fleet.draining_until[index], fleet.draining[index], until)
        fleet.busy_until[index, pod] = now


@compiled_in_place
def extra_cost_of_renting(conditions: Conditions, fleet: Fleet, moment: float) -> float:
    """Per hour: the rent, less the pool's price of the pods that the pool's own capacity does not hold."""
    used, at_pool_price = 0.0, 0.0
    for index, app in enumerate(conditions.apps):
        pods = fleet.placed[index] + fleet.part_pods[index]
        used += pods * app.millicores
        at_pool_price += pods * app.price_per_hour
    beyond_share = max(used - conditions.millicores, 0) / max(used, 1)
    return float(rented_at(conditions, fleet.rented, moment)[1] - beyond_share * at_pool_price)


@compiled_in_place
def ready_by(fleet: Fleet, index: int, moment: float) -> int:
    ready = 0
    for pod in range(fleet.placed[index]):
        ready += fleet.ready_at[index, pod] <= moment
    return ready


@compiled_in_place
def loads_per_pod(conditions: Conditions, index: int, rate: float, warm: int, cold: int) -> tuple[float, float]:
    """Requests per second to one warm pod, and to one cold pod."""
    cold_weight = conditions.apps[index].cold_speed if conditions.slow_start else 1.0
    to_warm = rate / (warm + cold * cold_weight)
    return to_warm, to_warm * cold_weight


@compiled_in_place
def contended_service_seconds(conditions: Conditions, tick: int, index: int, load: float, cold: bool) -> float:
    app = conditions.apps[index]
    service = conditions.service_seconds[tick, index] / (app.cold_speed if cold else 1.0)
    return float(service * (1 + app.contention * min(load * service / app.workers, 1.0) ** 2))
