"""Watch pods, Deployments and nodes from outside, and find what the operator's writes did to the pool."""

import json
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import requests

from apportion_loadgen.cluster.controlplane import ControlPlane
from apportion_loadgen.workloads import Json


class Write(NamedTuple):
    time: float
    app: str
    before: int
    after: int
    overdraws: bool


class Witness:
    """Each pod is one core."""

    def __init__(self, api: ControlPlane, namespace: str) -> None:
        self._api, self._changes, self._closed = api, [], threading.Event()
        paths = {
            "pods": f"/api/v1/namespaces/{namespace}/pods",
            "deployments": f"/apis/apps/v1/namespaces/{namespace}/deployments",
            "nodes": "/api/v1/nodes",
        }
        for kind, path in paths.items():
            threading.Thread(target=self._follow, args=(kind, path), daemon=True).start()

    def close(self) -> None:
        """The open watches end with the API server, and are not renewed."""
        self._closed.set()

    def _follow(self, kind: str, path: str) -> None:
        while not self._closed.is_set():
            with suppress(requests.RequestException):
                listed = self._api.get(path)
                version = listed["metadata"]["resourceVersion"]
                self._changes.append((int(version), time.time(), kind, "LISTED", listed["items"]))
                query = {"watch": "true", "resourceVersion": version}
                with self._api.session.get(self._api.admin.server + path, params=query, stream=True) as reply:
                    for event in map(json.loads, reply.iter_lines()):
                        if event.get("type") in ("ADDED", "MODIFIED", "DELETED"):
                            version = event["object"]["metadata"]["resourceVersion"]
                            self._changes.append((int(version), time.time(), kind, event["type"], [event["object"]]))
            time.sleep(0.1)

    def writes(self) -> list[Write]:
        """All kinds share etcd's one counter, so sorting by it gives the order in which things really happened."""
        state: dict[str, dict[str, Json]] = {"pods": {}, "deployments": {}, "nodes": {}}
        writes = []
        for _, seen, kind, change, bodies in sorted(self._changes, key=lambda entry: entry[0]):
            old, named = state[kind], {body["metadata"]["name"]: body for body in bodies}
            state[kind] = named if change == "LISTED" else old | named
            if change == "DELETED":
                state[kind] = {name: body for name, body in old.items() if name not in named}
            for name in named.keys() & old.keys() if kind == "deployments" else ():
                before, after = old[name]["spec"]["replicas"], named[name]["spec"]["replicas"]
                if before != after:
                    writes.append(Write(seen, name, before, after, after > before and _overdrawn(state)))
        return writes


def _overdrawn(state: dict[str, dict[str, Json]]) -> bool:
    pods = [pod["metadata"] for pod in state["pods"].values()]
    live = Counter(pod["labels"]["app"] for pod in pods if "deletionTimestamp" not in pod)
    to_come = sum(max(found["spec"]["replicas"] - live[name], 0) for name, found in state["deployments"].items())
    return len(pods) + to_come > sum(int(node["status"]["allocatable"]["cpu"]) for node in state["nodes"].values())
