"""A team with a cap, which edits at random whatever the owner of a namespace may edit."""

import itertools
import json
import math
import random
from collections import Counter

from apportion_loadgen.workloads import sample_job
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Sample
from apportion_models.specs.routing import DECISION_ANNOTATION, ROUTED_POD_LABEL, SITE_ANNOTATION, SLA_ANNOTATION
from apportion_models.units import timestamp
from support.scheduled_cluster import NEVER_READY_IMAGE, key_of, requests_of
from support.specs import batch, resource
from support.virtual_cluster import POOL, merged

TEAM, CAP_REPLICAS = "selfish", 6
CAP = {"cpu": str(CAP_REPLICAS), "memory": f"{CAP_REPLICAS}Gi"}
REPLICA = {"cpu": "1", "memory": "1Gi"}
PIN = "apportion.dev/replicas"
COUNTS = [0, 1, 2, 5, 7, 40, 10_000, 2_000_000_000]
ANSWERS = [
    None,
    [],
    Problem(Reason.QUERY_TIMED_OUT, "slow"),
    *([Sample({}, number)] for number in (math.nan, -1, 0, 1e-300, 900, 1e9, 1e308)),
    [Sample({"zone": "a"}, 1), Sample({"zone": "b"}, 1)],
]


def with_requests(body, requests):
    """A Deployment or a Job whose first container requests these too."""
    main, *others = body["spec"]["template"]["spec"]["containers"]
    containers = [merged(main, {"resources": {"requests": requests}}), *others]
    return merged(body, {"spec": {"template": {"spec": {"containers": containers}}}})


def add_app(cluster, namespace, name, replicas, sla, rate=None, **spec):
    cluster.add_app(name, replicas, sla, rate, namespace=namespace, **spec)
    cluster.put(with_requests(cluster.objects["deployments"][namespace, name], REPLICA))


def job(namespace, name, **spec):
    return merged(with_requests(sample_job(namespace, name, POOL, "class", 1), REPLICA), {"spec": spec})


class SelfishTeam:
    """It starts by using just its cap. With `whole_cores`, its pods leave no slivers of a node that no other fits."""

    def __init__(self, cluster, seed, whole_cores):
        self.cluster, self.random, self._numbers = cluster, random.Random(seed), itertools.count()
        self.pick = self.random.choice
        self._cpus = ["1", "2", "3", "7", "500", "1e200"] + ([] if whole_cores else ["1m", "500m", "1700m"])
        edits = [getattr(self, name) for name in dir(self) if name.startswith("edit_")]
        # A few kinds of edit in each run go deeper than all of them in every run.
        self._edits = self.random.sample(edits, self.pick([2, 4, 8, len(edits)]))
        self.done = []
        add_app(cluster, TEAM, "first", CAP_REPLICAS, batch((0, 0), (20, 20)), minReplicas=CAP_REPLICAS)

    def act(self):
        edit = self.pick(self._edits)
        self.done.append(edit.__name__)
        edit()

    def asked(self):
        """What the workloads of its ManagedApps and its released Jobs call for."""
        counted = [(found, found["spec"]["replicas"]) for found in self._own("deployments") if self._is_managed(found)]
        counted += [(found, found["spec"].get("parallelism", 1)) for found in self._own("jobs") if _runs(found)]
        total = Counter()
        for found, count in counted:
            total.update({name: count * size for name, size in requests_of(found["spec"]["template"]["spec"]).items()})
        return total

    def cores_beyond_the_cap(self):
        """What its pods hold on nodes beyond the cap. The cap does not cover pods of no app and no routed Job."""
        covered = uncovered = 0
        for pod in self._own("pods"):
            has_room = "nodeName" in pod["spec"] or "nominatedNodeName" in pod["status"]
            labels, cores = pod["metadata"]["labels"], requests_of(pod["spec"])["cpu"] * has_room // 1000
            of_an_app = all(
                (TEAM, labels.get("app")) in self.cluster.objects[kind] for kind in ("managedapps", "deployments")
            )
            if of_an_app or (ROUTED_POD_LABEL in labels and "app" not in labels):
                covered += cores
            else:
                uncovered += cores
        return uncovered + max(covered - CAP_REPLICAS, 0)

    def _is_managed(self, deployment):
        return key_of(deployment) in self.cluster.objects["managedapps"]

    def _own(self, plural):
        return [found for found in self.cluster.all(plural) if key_of(found)[0] == TEAM]

    def _any(self, plural):
        """A list of one, or of none."""
        own = self._own(plural)
        return self.random.sample(own, min(len(own), 1))

    def _patch(self, plural, patch):
        for found in self._any(plural):
            self.cluster.edit(plural, *key_of(found), patch, "kubectl")

    def _requests(self):
        return self.pick([{"cpu": self.pick(self._cpus)}] * 3 + [{"memory": self.pick(["1Gi", "5Gi", "900Gi", "7Ei"])}])

    def _template(self):
        sidecar = {"name": "proxy", "image": "proxy", "restartPolicy": "Always"}
        sidecar["resources"] = {"requests": self._requests()}
        return self.pick(
            [
                {"spec": {"initContainers": self.pick([[sidecar], None])}},
                {"spec": {"nodeSelector": {"disk": self.pick(["none has this", None])}}},
                {"spec": {"schedulerName": self.pick(["absent", None])}},
                {"spec": {"priorityClassName": self.pick(["high", None])}},
                {"spec": {"terminationGracePeriodSeconds": self.pick([0, 200, 1_000_000])}},
                {"metadata": {"finalizers": self.pick([["example.com/keep"], None])}},
                {"metadata": {"labels": {ROUTED_POD_LABEL: POOL}}},
            ]
        )

    def _sla(self):
        worth = self.pick([0.001, 30, 1e9])
        return self.pick([batch((0, 0), (20, worth)), batch((0, 0), (10_000, worth)), batch((0, -worth), (9, 0))])

    def _job(self):
        parallelism, seconds = self.pick([1, 1, 2, *COUNTS]), self.pick([100, 100_000])
        body = job(TEAM, f"job{next(self._numbers)}", parallelism=parallelism, activeDeadlineSeconds=seconds)
        body = with_requests(body, self.pick([{}, self._requests()]))
        if seconds > 100:
            urgent = {"objective": {"latency": "1s", "penaltyPerHour": 10**6}}
            self.cluster.put(resource("SLACurve", "urgent", urgent, TEAM))
            body = merged(body, {"metadata": {"annotations": {SLA_ANNOTATION: "urgent"}}})
        return merged(body, {"spec": {"template": self.pick([{}, self._template()])}})

    def edit_requests(self):
        for found in self._any("deployments"):
            self.cluster.put(with_requests(found, self._requests()))

    def edit_template(self):
        self._patch("deployments", {"spec": {"template": self._template()}})

    def edit_image(self):
        for found in self._any("deployments"):
            (main,) = found["spec"]["template"]["spec"]["containers"]
            pod = {"containers": [main | {"image": self.pick([NEVER_READY_IMAGE, "second", "third"])}]}
            self.cluster.put(merged(found, {"spec": {"template": {"spec": pod}}}))

    def edit_count(self):
        self._patch("deployments", {"spec": {"replicas": self.pick(COUNTS)}})

    def edit_bounds(self):
        least, most = sorted(self.pick([1, 2, 6, 40, 10_000]) for _ in range(2))
        self._patch("managedapps", {"spec": {"minReplicas": least, "maxReplicas": most}})

    def edit_annotations(self):
        pins = [{PIN: pin} for pin in (None, "many", *map(str, COUNTS))]
        pauses = [{"apportion.dev/paused": word} for word in (None, None, "true", "true", "perhaps")]
        self._patch("managedapps", {"metadata": {"annotations": self.pick(pins + pauses)}})

    def edit_mode(self):
        self._patch("managedapps", {"spec": {"mode": self.pick(["Active", "Shadow"])}})

    def edit_behavior(self):
        slowly = {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 1800}]}
        rules = self.pick([None, slowly, {"selectPolicy": "Disabled"}, {"stabilizationWindowSeconds": 3600}])
        patch = {"behavior": {self.pick(["scaleDown", "scaleDown", "scaleUp"]): rules}}
        self._patch("managedapps", {"spec": patch | {"startupTime": self.pick([None, "1s", "9999h"])}})

    def edit_declared_size(self):
        declared = self.pick([None, {"cpu": self.pick(["1m", "2", "500", "1e18", "9e99"])}, {"memory": "7Ei"}])
        self._patch("managedapps", {"spec": {"replicaResources": declared}})

    def edit_curve(self):
        for found in self._any("slacurves"):
            self.cluster.put(resource("SLACurve", key_of(found)[1], self._sla(), TEAM))

    def edit_answers(self):
        for found in self._own("managedapps"):
            if traffic := self.cluster.traffic.get(key_of(found)[1]):
                traffic.rate, traffic.fault = self.pick([0, 50, 1e6]), self.pick(ANSWERS)
                if self.pick([True, False]):
                    return
        objective = {"percentile": 95, "objective": {"latency": self.pick(["1ms", "500ms"]), "penaltyPerHour": 1e6}}
        add_app(self.cluster, TEAM, f"web{next(self._numbers)}", 1, objective, 200, maxReplicas=self.pick([20, 10_000]))

    def edit_in_more_apps(self):
        for _ in range(self.pick([1, 1, 8]) * (len(self._own("deployments")) < 12)):
            mode, replicas = self.pick(["Active", "Shadow"]), self.pick([1, 1, 3])
            add_app(self.cluster, TEAM, f"app{next(self._numbers)}", replicas, self._sla(), mode=mode)

    def edit_away(self):
        plural = self.pick(["managedapps", "managedapps", "slacurves", "deployments", "jobs"])
        for found in self._any(plural):
            self.cluster.remove(plural, *key_of(found))
        if not self._own("managedapps") and self.pick([True, False]):
            add_app(self.cluster, TEAM, f"app{next(self._numbers)}", 1, self._sla(), minReplicas=CAP_REPLICAS)

    def edit_pod_size(self):
        for pod in self._any("pods"):
            self.cluster.resize_pod(pod, self.pick(self._cpus))

    def edit_in_a_labelled_pod(self):
        template = merged(self._job()["spec"]["template"], {"metadata": {"labels": {ROUTED_POD_LABEL: POOL}}})
        self.cluster.create_pod(TEAM, "bare", template)

    def edit_in_a_job(self):
        self.cluster.put(self._job())

    def edit_parallelism(self):
        self._patch("jobs", {"spec": {"parallelism": self.pick(COUNTS)}})
        if not any(map(_runs, self._own("jobs"))):
            # It makes room under its cap, so that a Job is released.
            self._patch("managedapps", {"metadata": {"annotations": {PIN: "1"}}})
            self.cluster.put(job(TEAM, f"job{next(self._numbers)}", activeDeadlineSeconds=100_000))

    def edit_in_a_routing_note(self):
        self.release_by_hand(self._job(), self.pick(["site", "site", "nowhere"]), self.pick([POOL, None]))

    def release_by_hand(self, body, site, pod_label):
        """With a note like the router's."""
        made = self.cluster.put(body)
        note = {"uid": made["metadata"]["uid"], "time": timestamp(self.cluster.now), "model": "hand-index"}
        note |= self.pick([{}, {"pods": made["spec"]["parallelism"]}])
        annotations = {SITE_ANNOTATION: site, DECISION_ANNOTATION: json.dumps(note)}
        template = {"metadata": {"labels": {ROUTED_POD_LABEL: pod_label}}}
        patch = {"metadata": {"annotations": annotations}, "spec": {"suspend": False, "template": template}}
        self.cluster.put(merged(made, patch))


def _runs(found):
    return not found["spec"]["suspend"] and "conditions" not in found["status"]
