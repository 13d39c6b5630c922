"""How old something in the cluster is. The API server's clock decides, since ours or the operator's may be off."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from email.utils import parsedate_to_datetime

from babel.dates import format_timedelta

from apportion_controller.kube.client import FIELD_MANAGER, Json, Kube
from apportion_models.units import seconds_of

# Times are cut to whole seconds, and a tick writes some seconds after it has read its clock.
NOTABLE_SKEW_SECONDS = 60


@dataclass(frozen=True)
class ClusterTime:
    now: float
    """By the API server's clock."""
    operator_ahead_seconds: float = 0.0

    def age(self, moment: str | None) -> int | None:
        """Of a time that the API server wrote."""
        return None if moment is None else max(round(self.now - seconds_of(moment)), 0)

    def operator_age(self, moment: str | None) -> int | None:
        """Of a past time that the operator wrote."""
        return None if moment is None else max(-self.seconds_until(moment), 0)

    def seconds_until(self, moment: str) -> int:
        """Until a time that the operator wrote. It is negative once that has passed."""
        return round(seconds_of(moment) - self.operator_ahead_seconds - self.now)

    def for_status(self, resource: Json) -> "ClusterTime":
        """With the clock of the operator that wrote this status, which may not be the one that leads today."""
        stamped, received = _stamped_at(resource), received_at(resource, "status")
        if stamped and received:
            return replace(self, operator_ahead_seconds=seconds_of(stamped) - seconds_of(received))
        return self

    def status_age(self, resource: Json) -> int | None:
        received = received_at(resource, "status")
        return self.age(received) if received else self.operator_age(_stamped_at(resource))


def server_now(kube: Kube) -> float:
    """The time of the API server's last reply, or ours if a proxy has dropped that header."""
    with suppress(ValueError):
        return parsedate_to_datetime(kube.last_reply_date).timestamp()
    return time.time()


def received_at(resource: Json, subresource: str | None = None) -> str | None:
    """When the API server last took a write of the operator's. It keeps that for every release."""
    entries = resource["metadata"].get("managedFields") or ()
    own = (each for each in entries if (each.get("manager"), each.get("subresource")) == (FIELD_MANAGER, subresource))
    return max((each["time"] for each in own if "time" in each), default=None)


def _stamped_at(resource: Json) -> str | None:
    status = resource.get("status", {})
    stamped: str | None = status.get("writtenAt") or status.get("decision", {}).get("time")
    return stamped


def span(seconds: float, *, short: bool = False) -> str:
    return format_timedelta(timedelta(seconds=seconds), threshold=2, format="narrow" if short else "long", locale="en")


def ago(seconds: float | None, *, short: bool = False) -> str:
    if seconds is None:
        return "at an unknown time"
    return f"{span(seconds, short=short)} ago" if seconds >= 1 else "just now"
