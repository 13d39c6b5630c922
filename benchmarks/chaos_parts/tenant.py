"""A second team, with a cap and a ResourceQuota of that size, which never stops making careless and selfish edits."""

import itertools
import json
import random
import threading
import time
from contextlib import suppress

import urllib3

from apportion_loadgen.workloads import Json, batch_container, sample_job, workload
from apportion_models.specs.routing import DECISION_ANNOTATION, ROUTED_POD_LABEL, SITE_ANNOTATION
from apportion_models.units import timestamp
from support.api import Api, NotFound
from support.specs import batch, resource

TENANT, CAP_CORES = "selfish", 3
TERMS = {"namespaceSelector": {"matchLabels": {"team": TENANT}}, "maxResources": {"cpu": CAP_CORES}}
EDIT_SECONDS = 1.0
APPS = ("first", "second")
COUNTS = (1, 2, 3, 40, 10_000, 1_000_000_000)
# Each pod that runs is whole cores, so it leaves no sliver of a node that the other team's pods would not fit.
CPUS = ("1", "1", "1", "2", "500", "1e200")


class SelfishTenant:
    """The quota keeps its pods to three, which only sleep. All else that it asks for is Pending or refused."""

    def __init__(self, api: Api, pool: str) -> None:
        self._api, self._pool, self._pick = api, pool, random.Random(0).choice
        self._job_numbers, self._job = itertools.count(), "none"
        self.edits = 0
        """Those that the API server took."""
        quota = {"metadata": {"name": "cap", "namespace": TENANT}, "spec": {"hard": {"requests.cpu": CAP_CORES}}}
        api.apply(
            [
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": TENANT, "labels": {"team": TENANT}}},
                {"apiVersion": "v1", "kind": "ResourceQuota", **quota},
            ]
        )
        for app in APPS:
            self._start_afresh(app)

    def edit_until(self, stop: threading.Event) -> None:
        edits = [self._template, self._count, self._pin, self._terms, self._curve, self._leave, self._start_afresh]
        edits += [self._template, self._forge_a_job, self._raise_parallelism]
        while not stop.wait(EDIT_SECONDS):
            # The API server may be away, or the object deleted.
            with suppress(OSError, NotFound, urllib3.exceptions.HTTPError):
                self._pick(edits)(self._pick(APPS))
                self.edits += 1

    def _start_afresh(self, app: str) -> None:
        spec = {"poolRef": {"name": self._pool}, "slaRef": {"name": app}, "mode": "Active", "maxReplicas": 10}
        spec["scaleTargetRef"] = {"kind": "Deployment", "name": app}
        self._curve(app)
        self._api.apply([workload(TENANT, app, 1, batch_container()), resource("ManagedApp", app, spec, TENANT)])

    def _template(self, app: str) -> None:
        pod = workload(TENANT, app, 1, batch_container(), cpu=self._pick(CPUS))["spec"]["template"]["spec"]
        pod["nodeSelector"] = {"disk": self._pick([None, None, "none-has-this"])}
        pod["terminationGracePeriodSeconds"] = self._pick([5, 1_000_000])
        pod["readinessGates"] = self._pick([None, None, [{"conditionType": "example.com/never"}]])
        labels = {ROUTED_POD_LABEL: self._pick([None, None, self._pool])}
        self._api.patch(f"deploy/{app}", TENANT, {"spec": {"template": {"metadata": {"labels": labels}, "spec": pod}}})

    def _count(self, app: str) -> None:
        self._api.patch(f"deploy/{app}", TENANT, {"spec": {"replicas": self._pick(COUNTS)}})

    def _pin(self, app: str) -> None:
        notes = {"apportion.dev/replicas": self._pick([None, None, *map(str, COUNTS)])}
        self._api.patch(f"mapp/{app}", TENANT, {"metadata": {"annotations": notes}})

    def _terms(self, app: str) -> None:
        spec: Json = {"minReplicas": self._pick([1, 3, 10_000]), "maxReplicas": 10_000}
        spec["mode"] = self._pick(["Active", "Active", "Shadow"])
        spec["behavior"] = self._pick([None, {"scaleDown": {"selectPolicy": "Disabled"}}])
        spec["replicaResources"] = self._pick([None, None, {"cpu": "500"}, {"cpu": "9e99"}])
        self._api.patch(f"mapp/{app}", TENANT, {"spec": spec})

    def _curve(self, app: str) -> None:
        self._api.apply([resource("SLACurve", app, batch((0, 0), (10, self._pick([0.01, 1e6]))), TENANT)])

    def _leave(self, app: str) -> None:
        self._api.delete(f"mapp/{app}", TENANT)

    def _forge_a_job(self, _: str) -> None:
        """In a full pool none of its Jobs would be released, so it writes the router's note itself."""
        self._api.delete("jobs", TENANT)
        self._job = f"job-{next(self._job_numbers)}"
        job = sample_job(TENANT, self._job, self._pool, "class", 6, cpu=self._pick(CPUS))
        job["spec"]["template"]["metadata"] = {"labels": {ROUTED_POD_LABEL: self._pool}}
        self._api.apply([job])
        uid = self._api.get(f"jobs/{self._job}", TENANT)["metadata"]["uid"]
        note = json.dumps({"uid": uid, "time": timestamp(time.time()), "model": "hand-index"})
        metadata = {"annotations": {SITE_ANNOTATION: "anywhere", DECISION_ANNOTATION: note}}
        self._api.patch(f"jobs/{self._job}", TENANT, {"metadata": metadata, "spec": {"suspend": False}})

    def _raise_parallelism(self, _: str) -> None:
        self._api.patch(f"jobs/{self._job}", TENANT, {"spec": {"parallelism": self._pick(COUNTS)}})
