"""Whether an operator still looks after a pool.

An old status proves nothing, since a steady app is seldom written. The operator's Lease shows within seconds that it
has stopped, but teams may not read it. They can only see, later, that their apps' statuses are no longer refreshed.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from rich.text import Text

from apportion.inputs.ages import NOTABLE_SKEW_SECONDS, ClusterTime, ago, received_at, server_now, span
from apportion.inputs.resources import list_resources
from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import ApiError, Json, Kube
from apportion_controller.runtime.lease import DURATION_SECONDS, SELECTOR_ANNOTATION, SHARD_LABEL, pool_selector
from apportion_models.errors import InputError
from apportion_models.units import seconds_of

# Long enough for a standby to have taken over.
SILENCE_SECONDS = 2.5 * DURATION_SECONDS
# A new leader needs some ticks to refresh what the last one left.
CATCH_UP_SECONDS = 300
_FROZEN = "Nothing is being scaled or routed, and what follows may no longer be true."


class Liveness(NamedTuple):
    state: Literal["Running", "Stopped", "Stalled", "Unknown"]
    last_seen_seconds: int | None
    message: str

    @property
    def down(self) -> bool:
        return self.state in ("Stopped", "Stalled")

    def as_json(self) -> Json:
        return {"state": self.state, "lastSeenAgeSeconds": self.last_seen_seconds, "message": self.message}

    def as_text(self) -> Text:
        return Text(self.message, style="bold red" if self.down else "")


@dataclass(frozen=True)
class Operators:
    """What the cluster shows of its operators."""

    now: float
    leases: list[Json] | None
    """None if they cannot be read."""

    @classmethod
    def read(cls, kube: Kube) -> "Operators":
        """Call it after reading the resources, so that none of them is newer than `now`."""
        leases = None
        with suppress(ApiError):
            leases = kube.get(api_path("coordination.k8s.io/v1", "leases"), {"labelSelector": SHARD_LABEL})["items"]
        return cls(server_now(kube), leases)

    def clock(self, pool: Json | None) -> ClusterTime:
        time, lease = ClusterTime(self.now), self._lease_of(pool)
        if lease and (received := received_at(lease)):
            return replace(time, operator_ahead_seconds=seconds_of(lease["spec"]["renewTime"]) - seconds_of(received))
        return time

    def liveness(self, pool: Json | None, apps: Sequence[Json]) -> Liveness:
        """`pool` is None if it cannot be read, and `apps` are those of its apps that can."""
        time, lease = self.clock(pool), self._lease_of(pool)
        ages = [age for each in [*apps, *filter(None, [pool])] if (age := time.status_age(each)) is not None]
        written = min(ages, default=None)
        refreshed = [app for app in apps if "refreshSeconds" in app.get("status", {})]
        promised = [(time.status_age(app) or 0, app["status"]["refreshSeconds"]) for app in refreshed]
        limit = max((limit for _, limit in promised), default=None)
        overdue = bool(promised) and all(age > limit for age, limit in promised)
        if lease is None:
            return self._without_lease(written, limit, overdue)
        renewed = self._renewal_age(lease)
        if lease["spec"].get("holderIdentity") and renewed <= SILENCE_SECONDS:
            return _with_live_lease(lease, renewed, time, min(promised)[0] if overdue else None)
        if written is not None and written < renewed - SILENCE_SECONDS:  # Another operator has worked since.
            return self._without_lease(written, limit, overdue)
        message = f"THE OPERATOR IS NOT RUNNING. It last renewed its Lease {_name(lease)} {ago(renewed)}. {_FROZEN}"
        return Liveness("Stopped", renewed, message)

    def _without_lease(self, written: int | None, limit: float | None, overdue: bool) -> Liveness:
        if written is not None and written <= SILENCE_SECONDS:
            return Liveness("Running", written, f"The operator is running: it wrote a status {ago(written)}.")
        seen = "No status shows when it last worked" if written is None else f"It last wrote a status {ago(written)}"
        if limit and overdue:
            late = f"{seen}, and a working one does so at least every {span(limit)}."
            return Liveness("Stopped", written, f"THE OPERATOR IS NOT WORKING. {late} {_FROZEN}")
        usual = f"{seen}, and a steady app needs one only every {span(limit)}." if limit else f"{seen}."
        if self.leases is None:
            why = "Whether the operator is running right now is not known, since you cannot list Leases."
        else:
            why = "No operator holds a Lease for this pool. Either none is running, or it has no leader election."
        return Liveness("Unknown", written, f"{why} {usual}")

    def _lease_of(self, pool: Json | None) -> Json | None:
        """Of those that select the pool, the one that was renewed last. One that is held comes first while it lasts."""

        def rank(lease: Json) -> tuple[bool, int]:
            age = self._renewal_age(lease)
            return age > SILENCE_SECONDS or not lease["spec"].get("holderIdentity"), age

        renewed = (lease for lease in self.leases or () if lease.get("spec", {}).get("renewTime"))
        return min((lease for lease in renewed if _selects(lease, pool)), key=rank, default=None)

    def _renewal_age(self, lease: Json) -> int:
        return ClusterTime(self.now).age(received_at(lease) or lease["spec"]["renewTime"]) or 0


def _with_live_lease(lease: Json, renewed: int, time: ClusterTime, overdue_seconds: int | None) -> Liveness:
    led = time.operator_age(lease["spec"].get("acquireTime"))
    if overdue_seconds is not None and (led is None or led > CATCH_UP_SECONDS):
        message = (
            f"THE OPERATOR IS NOT WORKING ON THIS POOL. It holds its Lease {_name(lease)}, but last wrote an app's "
            f"status {ago(overdue_seconds)}. Read its log. What follows may no longer be true."
        )
        return Liveness("Stalled", renewed, message)
    message = f"The operator is running: it renewed its Lease {ago(renewed)}."
    if abs(ahead := time.operator_ahead_seconds) >= NOTABLE_SKEW_SECONDS:
        side = "ahead of" if ahead > 0 else "behind"
        message += f" Its clock is {span(abs(ahead))} {side} the API server's, and the ages here allow for that."
    return Liveness("Running", renewed, message)


def _selects(lease: Json, pool: Json | None) -> bool:
    text = (lease["metadata"].get("annotations") or {}).get(SELECTOR_ANNOTATION, "")
    if pool is None:
        return not text
    try:
        return pool_selector(text).matches(pool["metadata"].get("labels") or {})
    except InputError:
        return False


def _name(lease: Json) -> str:
    return f"{lease['metadata']['namespace']}/{lease['metadata']['name']}"


def pool_and_apps(kube: Kube, name: str, namespace: str) -> tuple[Json | None, list[Json]]:
    """The pool and its apps in one namespace, as far as they may be read."""
    pools = list_resources(kube, "capacitypools", optional=True)
    apps = list_resources(kube, "managedapps", namespace, optional=True)
    pool = next((each for each in pools if each["metadata"]["name"] == name), None)
    return pool, [app for app in apps if app["spec"]["poolRef"]["name"] == name]
