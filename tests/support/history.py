"""Every change that the API server shows, recorded from outside. A poll can miss a passing state, and this cannot."""

import json
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import urllib3

from support.api import path_of
from support.waiting import until

WORKLOADS = ("deploy", "sts")


class Change(NamedTuple):
    version: int
    """All kinds share etcd's one counter, so this gives the order in which things really happened."""
    time: float
    kind: str
    event: str
    """ADDED, MODIFIED or DELETED, or LISTED for all objects of the kind at once."""
    bodies: list


class Scaling(NamedTuple):
    time: float
    app: str
    before: int
    after: int
    cores_free: int
    """What the pool had left once the count was written. It can be below 0."""

    @property
    def overdraws(self):
        return self.after > self.before and self.cores_free < 0


class History:
    """It records from the start of its `with` block to the end."""

    def __init__(self, api, namespace, *kinds):
        self._api, self._namespace, self._kinds = api, namespace, kinds
        self._changes, self._watches, self._closed = [], {}, threading.Event()

    def __enter__(self):
        for kind in self._kinds:
            threading.Thread(target=self._follow, args=[kind], daemon=True).start()
        until(lambda: len(self._watches) == len(self._kinds))
        return self

    def __exit__(self, *_):
        self._closed.set()
        for watch in list(self._watches.values()):
            with suppress(OSError, RuntimeError, ValueError):  # It may have ended by itself.
                watch.shutdown()

    def so_far(self):
        """The changes that have arrived. One kind may be a moment ahead of another."""
        return sorted(self._changes, key=lambda change: change.version)

    def complete(self):
        """Every change up to this call, and none from after it."""
        newest = _version(self._api.get(self._kinds[0], self._namespace))
        for kind in self._kinds:
            until(lambda kind=kind: self._has_caught_up(kind))
        return [change for change in self.so_far() if change.version <= newest or change.event == "LISTED"]

    def _has_caught_up(self, kind):
        *_, (_, state) = states(self.so_far())
        return set(map(_version, state[kind].values())) == set(map(_version, self._api.items(kind, self._namespace)))

    def _follow(self, kind):
        """It outlasts a restart of the API server."""
        while not self._closed.is_set():
            with suppress(OSError, urllib3.exceptions.HTTPError):
                listed = self._api.get(kind, self._namespace)
                self._changes.append(Change(_version(listed), time.time(), kind, "LISTED", listed["items"]))
                query = {"watch": "true", "resourceVersion": _version(listed)}
                self._watches[kind] = self._api.open(path_of(kind, self._namespace), timeout_seconds=None, **query)
                for event in map(json.loads, self._watches[kind]):
                    if event["type"] != "ERROR":
                        body = event["object"]
                        self._changes.append(Change(_version(body), time.time(), kind, event["type"], [body]))
            self._closed.wait(0.1)


def _version(body):
    return int(body["metadata"]["resourceVersion"])


def states(changes):
    """Each change, with the objects as they then were, by kind and name."""
    state = {change.kind: {} for change in changes}
    for change in changes:
        named = {body["metadata"]["name"]: body for body in change.bodies}
        if change.event == "DELETED":
            named = {name: body for name, body in state[change.kind].items() if name not in named}
        elif change.event != "LISTED":
            named = state[change.kind] | named
        state = state | {change.kind: named}
        yield change, state


def versions_of(changes, kind, name):
    """One object, as it was after each of its changes."""
    bodies = (body for change in changes if change.kind == kind for body in change.bodies)
    return [body for body in bodies if body["metadata"]["name"] == name]


def faults_of(history, app):
    """Each reason for which a ManagedApp has said that its pods are not healthy."""
    versions = versions_of(history.complete(), "mapp", app)
    conditions = (condition for found in versions for condition in found["status"].get("conditions", ()))
    return {c["reason"] for c in conditions if (c["type"], c["status"]) == ("PodsHealthy", "False")}


def holds_its_node(pod):
    """As the scheduler counts: a pod that is terminating still does, and one whose containers have ended does not."""
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def pods_held(state, apps=None):
    """The pods of these workloads that hold capacity, and those that their counts still call for."""
    counts = {name: body["spec"]["replicas"] for kind in WORKLOADS for name, body in state.get(kind, {}).items()}
    pods = [pod["metadata"] for pod in state["pods"].values() if holds_its_node(pod)]
    live = Counter(pod["labels"]["app"] for pod in pods if "deletionTimestamp" not in pod)
    existing = Counter(pod["labels"]["app"] for pod in pods)
    return sum(existing[app] + max(counts.get(app, 0) - live[app], 0) for app in apps or existing.keys() | counts)


def scalings(changes, apps=None, pool_pods=None):
    """Each change of a workload's count. Without `pool_pods`, the pool is the nodes, and each pod is one core."""
    found, counts = [], {}
    for change, state in states(changes):
        for body in change.bodies if change.kind in WORKLOADS else ():
            app, after = body["metadata"]["name"], body["spec"]["replicas"]
            before, counts[app] = counts.get(app, after), after
            if before != after and (apps is None or app in apps):
                room = pool_pods or sum(int(node["status"]["allocatable"]["cpu"]) for node in state["nodes"].values())
                found.append(Scaling(change.time, app, before, after, room - pods_held(state, apps)))
    return found
