"""Judge which of a workload's pods will not get a node, will not turn Ready, or will not leave."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

from apportion_controller.capacity.sizes import accelerators
from apportion_controller.capacity.waits import Waits
from apportion_controller.kube.pods import Pod
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.units import Resources

# How long anything may take whose usual time is not known, such as the first start of an app's pods.
LONG_WINDOWS = 10
# The same for a pod with GPUs. On a node that has neither its image nor its weights, it may start many times slower
# than the last pod did. And its replica is too dear to be given up a moment before it would have served.
ACCELERATED_SECONDS = 1800
# Any other reason for which a container waits is a failure, such as ImagePullBackOff.
_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")


class Prospect(IntEnum):
    """What is to be expected of a pod that is not terminating. A replica has the worst prospect of its pods."""

    FINE = 0
    """It serves, or is on its way."""
    NEVER_READY = 1
    AWAITS_ROOM = 2
    """It has no node, but would get one if other pods gave way or a rented node came."""
    ON_TRIAL = 3
    """It has no node for some other reason, and not yet for long."""
    UNPLACEABLE = 4


class Patience(NamedTuple):
    """How long each kind of wait may last, for one app."""

    window_seconds: float
    ready_seconds: float
    node_seconds: float
    loading_seconds: float
    """Until a pod with GPUs is Ready, as long as it shows no failure."""

    @classmethod
    def of(cls, pool: CapacityPoolSpec, startup_seconds: float | None, declared: bool = False) -> "Patience":
        window = pool.prometheus.window_seconds
        ready = LONG_WINDOWS * window if startup_seconds is None else 2 * (startup_seconds + window)
        return cls(window, ready, pool.node_patience_seconds, ready if declared else max(ready, ACCELERATED_SECONDS))


class PodJudge:
    """Judges the pods of one app in one tick."""

    def __init__(
        self,
        app: str,
        waits: Waits,
        patience: Patience,
        active: bool,
        lacks_only_room: Callable[[Pod], bool],
        too_large: Callable[[Resources], bool],
    ) -> None:
        self._app, self._waits, self._patience = app, waits, patience
        self._active, self._lacks_only_room, self._too_large = active, lacks_only_room, too_large
        self.no_node_came = False
        """Set once a pod has been found that a rented node should have taken by now."""

    def prospect(self, pod: Pod) -> Prospect:
        if pod.ready_since is not None:
            return Prospect.FINE
        if pod.placed:
            late = self._waited(pod, "to be Ready", max(pod.since, pod.scheduled or 0)) > self._ready_seconds(pod)
            return Prospect.NEVER_READY if late else Prospect.FINE
        window, waited = self._patience.window_seconds, self._waited(pod, "for a node", pod.created)
        if self._too_large(pod.size):
            return Prospect.UNPLACEABLE
        if pod.unschedulable is None:  # The scheduler answers within seconds, unless the pod names one that is absent.
            return Prospect.UNPLACEABLE if waited > window else Prospect.FINE
        if not self._active:
            return Prospect.UNPLACEABLE
        # A verdict stands for as long as the pod does. Otherwise neighbours would give way to it again and again.
        on_trial = (self._app, pod.name, "on trial")
        if self._waits.seconds_so_far(on_trial) <= window and self._may_get_room(pod, waited):
            return Prospect.AWAITS_ROOM
        return Prospect.UNPLACEABLE if self._waits.seconds(on_trial, pod.created) > window else Prospect.ON_TRIAL

    def _ready_seconds(self, pod: Pod) -> float:
        loading = accelerators(pod.size) and not pod.restarted and pod.waiting_reason in _ON_ITS_WAY
        return self._patience.loading_seconds if loading else self._patience.ready_seconds

    def _may_get_room(self, pod: Pod, waited_seconds: float) -> bool:
        patience = self._patience
        # After the wait for a rented node, other pods get the time to give way instead.
        renting = patience.node_seconds > 0 and waited_seconds <= patience.node_seconds + 2 * patience.window_seconds
        hopeful = renting or self._lacks_only_room(pod)
        self.no_node_came |= hopeful and 0 < patience.node_seconds < waited_seconds
        return hopeful

    @property
    def expects_node(self) -> bool:
        return self._patience.node_seconds > 0 and not self.no_node_came

    def overstays(self, terminating: Pod) -> bool:
        """It is past its grace period, which is a fault."""
        allowed_seconds = terminating.grace_seconds + 2 * self._patience.window_seconds
        return self._waited(terminating, "to end", terminating.since) > allowed_seconds

    def lingers(self, terminating: Pod) -> bool:
        """Its room is not worth waiting for, although it may be a worker that rightly finishes a long message."""
        waited_seconds = self._waited(terminating, "to end", terminating.since)
        # A second replica that gave way instead would drain for as long, and then have to be loaded again.
        sure_to_end = accelerators(terminating.size) and terminating.grace_seconds <= ACCELERATED_SECONDS
        long_enough = not sure_to_end and waited_seconds > LONG_WINDOWS * self._patience.window_seconds
        return self.overstays(terminating) or long_enough

    def creation_overdue(self, existing: Sequence[Pod]) -> bool:
        """Some controllers make one pod at a time, so each new pod starts the wait again."""
        starting = (self._ready_seconds(pod) for pod in existing if pod.ready_since is None)
        allowed_seconds = max(starting, default=self._patience.ready_seconds)
        return self._waits.seconds((self._app, len(existing), "for more pods")) > allowed_seconds

    def surge_lasts(self) -> bool:
        return self._waits.seconds((self._app, "surges")) > LONG_WINDOWS * self._patience.window_seconds

    def rollout_stands_still(self, growth_to_come: Resources) -> bool:
        """As when it is paused. Each pod that it replaces starts the wait again."""
        state = (self._app, frozenset(growth_to_come.items()), "to be replaced")
        return self._waits.seconds(state) > LONG_WINDOWS * self._patience.window_seconds

    def _waited(self, pod: Pod, purpose: str, stamped: float) -> float:
        return self._waits.seconds((self._app, pod.name, purpose), stamped)
