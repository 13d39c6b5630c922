"""Leader election on a Lease.

The client library's own sets no time-outs and goes on leading after a connection error. Here a leader may write only
for as long as its last renewal proves that no standby can have taken over.
"""

import hashlib
import logging
import math
import secrets
import socket
import threading
from datetime import UTC, datetime

from apportion_controller.clock import SYSTEM_CLOCK, Clock
from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import ApiError, Json, Kube
from apportion_controller.kube.selectors import parse_selector
from apportion_models.errors import InputError
from apportion_models.specs import GROUP
from apportion_models.specs.base import LabelSelector
from apportion_models.units import seconds_of

log = logging.getLogger(__name__)

DURATION_SECONDS = 12
# The rest of the duration is for the last write to arrive.
WRITE_SECONDS = 9
RENEW_SECONDS = 2
POLL_SECONDS = 0.5
CALL_SECONDS = 3
SHARD_LABEL = f"{GROUP}/shard"
SELECTOR_ANNOTATION = f"{GROUP}/pool-selector"
# Another shard keeps its pools through a failover, and gives them up only when it has been silent for this long.
SHARD_SILENCE_SECONDS = 120
SHARDS_EVERY_SECONDS = 5


def default_name(selector: str) -> str:
    return f"apportion-{hashlib.sha256(selector.encode()).hexdigest()[:8]}" if selector else "apportion"


class Lease(threading.Thread):
    """A thread that wins and renews the Lease, and says for how long writing is still safe."""

    def __init__(self, kube: Kube, namespace: str, name: str, selector: str, clock: Clock = SYSTEM_CLOCK) -> None:
        """`kube` must not be fenced by this Lease."""
        super().__init__(name="lease", daemon=True)
        self._kube, self._namespace, self._lease_name, self._selector = kube, namespace, name, selector
        self._clock = clock
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._valid_until = self._shards_read = self._unchanged_since = -math.inf
        self._seen_version = self._last_failure = ""
        self.held = False
        """Ours as far as is known, even while the API server cannot be asked."""
        self.term = 0
        """Rises each time that it is won."""
        self.older_shards: list[LabelSelector] = []
        """Of two shards that select one pool, the older keeps it."""

    def _path(self, name: str = "") -> str:
        return api_path("coordination.k8s.io/v1", "leases", self._namespace, name)

    def seconds_left(self) -> float:
        """How long writing is still safe."""
        return self._valid_until - self._clock.monotonic()

    def confirm(self) -> bool:
        """Ask the API server, since someone may have taken the Lease by force."""
        with self._lock:
            if self.seconds_left() > 0 and self._holder(self._read()) != self._identity:
                self._lose()
        return self.seconds_left() > 0

    def run(self) -> None:
        while not self._clock.wait(self._stopping, self._pause_seconds()):
            try:
                self.contend()
                self._last_failure = ""
            except ApiError as error:
                if str(error) != self._last_failure:
                    log.warning("Cannot use Lease %s/%s: %s", self._namespace, self._lease_name, error)
                self._last_failure = str(error)
            except Exception:
                log.exception("Cannot use Lease %s/%s", self._namespace, self._lease_name)

    def _pause_seconds(self) -> float:
        return RENEW_SECONDS if self.seconds_left() > WRITE_SECONDS / 2 else POLL_SECONDS

    def contend(self) -> None:
        """Renew it, or take it if it is free. Expiry is judged by our own clock, so clocks need not agree."""
        with self._lock:
            found, started = self._read(), self._clock.monotonic()
            holder = self._holder(found)
            if (version := found["metadata"]["resourceVersion"] if found else "") != self._seen_version:
                self._seen_version, self._unchanged_since = version, started
            if holder != self._identity:
                self._lose()
            # Whoever held a Lease that has been deleted may not know yet.
            free = not holder if found else self._unchanged_since == -math.inf
            duration = (found and found["spec"].get("leaseDurationSeconds")) or DURATION_SECONDS
            if self._stopping.is_set() or not (
                free or holder == self._identity or started - self._unchanged_since > duration
            ):
                return
            if started - self._shards_read > SHARDS_EVERY_SECONDS:
                self.older_shards, self._shards_read = self._read_older_shards(found), started
            try:
                self._write(found, self._identity)
            except ApiError as error:
                if error.status == 409:
                    return  # Someone else was quicker.
                raise
            if not self.held:
                self.term += 1
                log.info("Leading, with Lease %s/%s.", self._namespace, self._lease_name)
            self.held, self._valid_until = True, started + WRITE_SECONDS

    def release(self) -> None:
        """Once nothing writes any more, so that the standby need not wait."""
        self._stopping.set()
        with self._lock:
            was_held, self.held, self._valid_until = self.held, False, -math.inf
            try:
                if was_held and self._holder(found := self._read()) == self._identity:
                    self._write(found, "")
            except ApiError as error:
                log.warning("Cannot release the Lease, so it must run out: %s", error)

    def _lose(self) -> None:
        if self.held:
            log.warning("Lease %s/%s is no longer ours. Standing by.", self._namespace, self._lease_name)
        self.held, self._valid_until = False, -math.inf

    @staticmethod
    def _holder(found: Json | None) -> str:
        return str((found and found["spec"].get("holderIdentity")) or "")

    def _read(self) -> Json | None:
        try:
            return self._kube.get(self._path(self._lease_name), timeout_seconds=CALL_SECONDS)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _write(self, found: Json | None, holder: str) -> None:
        now = datetime.fromtimestamp(self._clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: Json = {"holderIdentity": holder, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
        if holder and holder != self._holder(found):
            spec |= {
                "acquireTime": now,
                "leaseTransitions": found["spec"].get("leaseTransitions", 0) + 1 if found else 0,
            }
        metadata: Json = {"labels": {SHARD_LABEL: "true"}, "annotations": {SELECTOR_ANNOTATION: self._selector}}
        if found:
            metadata["resourceVersion"] = found["metadata"]["resourceVersion"]
            self._kube.patch(
                self._path(self._lease_name), {"metadata": metadata, "spec": spec}, timeout_seconds=CALL_SECONDS
            )
        else:
            self._kube.create(self._path(), {"metadata": metadata | {"name": self._lease_name}, "spec": spec})

    def _read_older_shards(self, own: Json | None) -> list[LabelSelector]:
        age = (own["metadata"]["creationTimestamp"] if own else "9999", self._lease_name)
        selectors = []
        for other in self._kube.get(self._path(), {"labelSelector": SHARD_LABEL}, timeout_seconds=CALL_SECONDS)[
            "items"
        ]:
            metadata, renewed = other["metadata"], other["spec"].get("renewTime")
            alive = renewed and self._clock.now() - seconds_of(renewed) < SHARD_SILENCE_SECONDS
            if alive and (metadata["creationTimestamp"], metadata["name"]) < age:
                selectors.append(pool_selector(metadata.get("annotations", {}).get(SELECTOR_ANNOTATION, "")))
        return selectors


def pool_selector(text: str) -> LabelSelector:
    try:
        return parse_selector(text) if text else LabelSelector.model_validate({})
    except ValueError:
        raise InputError(
            f"--pool-selector: {text!r} is not a label selector such as shard=a or tier in (gold,tin)."
        ) from None
