"""Valid specs to start from, and wrong ones with the field that the refusal must name."""

import pytest

from apportion_models.specs import API_VERSION

POOL = {"capacity": {"cpu": "40"}, "prometheus": {"url": "http://127.0.0.1:9090"}}
CURVE = {"percentile": 95, "objective": {"latency": "250ms", "penaltyPerHour": 20}}
APP = {
    "poolRef": {"name": "shared"},
    "slaRef": {"name": "interactive"},
    "scaleTargetRef": {"kind": "Deployment", "name": "checkout"},
    "maxReplicas": 40,
    "metrics": {"histogram": "http_request_duration_seconds"},
}
SIGMOID = {"midpoint": "30ms", "width": "4.5ms", "bestPerHour": 50, "worstPerHour": -150}
QUERIES = {"requestsPerSecond": "vector(1)", "meanLatency": "vector(0.1)"}
SALE = {"start": "45 8 * * 1-5", "end": "0 11 * * MON-FRI", "timeZone": "Europe/London", "minReplicas": 40}
NIGHT = {"start": "0 20 * * *", "end": "0 7 * * *", "maxReplicas": 0}
SITE = {"poolRef": {"name": "shared"}, "nodeLabels": {"pool": "spot"}}


def curves(*names):
    """The fields of a ManagedApp that names these SLACurves."""
    return {"slaRef": None, "slaRefs": [{"name": name} for name in names]}


def resource(kind, name, spec, namespace=None):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    spec = {key: value for key, value in spec.items() if value is not None}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def points(*pairs):
    return {"points": [{"latency": latency, "valuePerHour": value} for latency, value in pairs]}


def batch(*pairs):
    return {"batch": [{"replicas": replicas, "valuePerHour": value} for replicas, value in pairs]}


def _prometheus(**fields):
    return POOL | {"prometheus": POOL["prometheus"] | fields}


def _metrics(**fields):
    return APP | {"metrics": APP["metrics"] | fields}


VALID = [
    ("CapacityPool", POOL),
    ("CapacityPool", POOL | {"capacity": {"cpu": 40, "memory": "1.5Ti", "nvidia.com/gpu": "8"}, "interval": "1m"}),
    ("CapacityPool", POOL | {"capacity": None, "nodeSelector": {}, "pricePerHour": {"cpu": 0}}),
    ("CapacityPool", _prometheus(url="https://metrics.example/prometheus/", namespaceLabel="", window="1m30s")),
    ("CapacityPool", POOL | {"tenants": [{"namespaceSelector": {}, "maxValuePerHour": 5, "maxResources": {"cpu": 2}}]}),
    ("CapacityPool", _prometheus(secretRef={"name": "login"}, headers={"X-Scope-OrgID": "a|b"})),
    (
        "CapacityPool",
        POOL | {"burst": [{"capacity": {"cpu": "32"}, "pricePerHour": {"cpu": 0.09}, "startupTime": "3m"}]},
    ),
    ("ManagedApp", APP | {"replicaResources": {"nvidia.com/gpu": 8}}),
    ("SLACurve", CURVE),
    ("SLACurve", CURVE | {"percentile": 99.9}),
    ("SLACurve", {"sigmoid": SIGMOID}),
    ("SLACurve", points(("100ms", 10), ("900ms", 10), ("1s", -40.5))),
    ("SLACurve", batch((0, -70), (4, -70), (6, 68))),
    ("PlacementSite", SITE),
    ("PlacementSite", SITE | {"tolerations": [{"operator": "Exists"}, {"key": "spot", "value": "yes"}], "maxJobs": 0}),
    ("PlacementSite", SITE | {"capacity": {"cpu": 8}, "slots": 4, "transferTime": "12s", "load": {"gpu": "vector(1)"}}),
    ("ManagedApp", APP),
    ("ManagedApp", APP | {"metrics": None, "minReplicas": 0}),
    ("ManagedApp", APP | {"metrics": {"queue": {"preset": "kafka", "name": "a", "group": "b"}}, "minReplicas": 0}),
    ("ManagedApp", APP | {"metrics": {"queue": {"backlog": "b", "inFlight": "c", "maxConsumers": 32}}}),
    ("ManagedApp", APP | {"metrics": {"demand": {"query": "a", "perReplica": 0.5}}, "minReplicas": 0}),
    ("ManagedApp", APP | {"metrics": {"demand": {"cpuUtilization": 60}}, "minReplicas": 0, "schedules": [NIGHT]}),
    ("ManagedApp", APP | {"schedules": [SALE, NIGHT]}),
    ("ManagedApp", APP | {"metrics": {"queries": QUERIES}, "queueing": {"model": "MVA", "customersQuery": "1"}}),
    ("ManagedApp", APP | {"behavior": {"scaleDown": {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 9}]}}}),
    ("SLACurve", CURVE | {"signal": "TimeToFirstToken"}),
    ("SLACurve", {"signal": "InterTokenLatency", "sigmoid": SIGMOID}),
    ("ManagedApp", APP | curves("a")),
    ("ManagedApp", APP | curves("a", "b", "c", "d") | {"metrics": {"preset": "sglang"}}),
]

_WRONG = [
    ("CapacityPool", POOL | {"capacity": None}, "nodeSelector"),
    ("CapacityPool", POOL | {"nodeSelector": {}}, "nodeSelector"),
    ("CapacityPool", POOL | {"capacity": {}}, "spec.capacity"),
    ("CapacityPool", POOL | {"capacity": {"cpu": "lots"}}, "spec.capacity"),
    ("CapacityPool", POOL | {"capacity": {"cpu": -4}}, "spec.capacity"),
    ("CapacityPool", POOL | {"capacity": {"memory": "16GB"}}, "spec.capacity"),
    ("CapacityPool", POOL | {"pricePerHour": {"cpu": -1}}, "spec.pricePerHour.cpu"),
    ("CapacityPool", POOL | {"burst": [{"pricePerHour": {"cpu": 1}}]}, "capacity"),
    ("CapacityPool", POOL | {"burst": [{"capacity": {"cpu": 1}, "startupTime": "3"}]}, "startupTime"),
    ("ManagedApp", APP | {"replicaResources": {"cpu": "-1"}}, "spec.replicaResources"),
    ("CapacityPool", POOL | {"interval": "15"}, "spec.interval"),
    ("CapacityPool", POOL | {"interval": 15}, "spec.interval"),
    ("CapacityPool", POOL | {"interval": "0s"}, "spec.interval"),
    ("CapacityPool", POOL | {"interval": "10ms"}, "interval"),
    ("CapacityPool", POOL | {"policy": "Greedy"}, "spec.policy"),
    ("CapacityPool", POOL | {"prometheus": None}, "spec.prometheus"),
    ("CapacityPool", POOL | {"capacityy": {}}, "spec.capacityy"),
    ("CapacityPool", _prometheus(url="prometheus:9090"), "spec.prometheus.url"),
    ("CapacityPool", _prometheus(url="http://user:secret@prometheus"), "spec.prometheus.url"),
    ("CapacityPool", _prometheus(headers={"authorization": "Bearer x"}), "headers"),
    ("CapacityPool", _prometheus(headers={"X-Scope-OrgID": "a\nb"}), "headers"),
    ("CapacityPool", _prometheus(secretRef={"name": "a", "namespace": "b"}), "secretRef.namespace"),
    ("SLACurve", points(*((f"{n}s", -n) for n in range(1, 66))), "spec.points"),
    ("ManagedApp", _metrics(livenessQuery="1" * 4097), "spec.metrics.livenessQuery"),
    ("CapacityPool", _prometheus(window="5s"), "prometheus.window"),
    ("CapacityPool", _prometheus(namespaceLabel="k8s.namespace"), "spec.prometheus.namespaceLabel"),
    ("CapacityPool", POOL | {"tenants": [{"maxValuePerHour": 1}]}, "namespaceSelector"),
    (
        "CapacityPool",
        POOL | {"tenants": [{"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}]},
        "values",
    ),
    ("SLACurve", {"percentile": 95}, "objective"),
    ("SLACurve", CURVE | {"sigmoid": SIGMOID}, "sigmoid"),
    ("SLACurve", CURVE | {"percentile": 100}, "spec.percentile"),
    ("SLACurve", CURVE | {"percentile": "p95"}, "spec.percentile"),
    ("SLACurve", {"objective": {"latency": "250", "penaltyPerHour": 1}}, "spec.objective.latency"),
    ("SLACurve", {"objective": {"latency": "1s", "penaltyPerHour": -20}}, "spec.objective.penaltyPerHour"),
    ("SLACurve", {"sigmoid": SIGMOID | {"bestPerHour": -200}}, "bestPerHour"),
    ("SLACurve", {"sigmoid": SIGMOID | {"width": "0ms"}}, "spec.sigmoid.width"),
    ("SLACurve", points(("1s", 1)), "spec.points"),
    ("SLACurve", points(("1s", 1), ("200ms", 0)), "points"),
    ("SLACurve", points(("1s", 1), ("1000ms", 0)), "points"),
    ("SLACurve", points(("1s", 1), ("2s", 5)), "valuePerHour"),
    ("SLACurve", points(("1s", 1), ("2s", 1)), "valuePerHour"),
    ("SLACurve", batch((3, 1), (3, 2)), "batch"),
    ("SLACurve", batch((-1, 1), (3, 2)), "replicas"),
    ("SLACurve", batch((0, 1), (3, 2)) | {"percentile": 95}, "percentile"),
    ("PlacementSite", SITE | {"nodeLabels": None}, "nodeLabels"),
    ("PlacementSite", SITE | {"nodeLabels": {}}, "nodeLabels"),
    ("PlacementSite", SITE | {"nodeLabels": {"pool": "two words"}}, "nodeLabels"),
    ("PlacementSite", SITE | {"maxJobs": -1}, "spec.maxJobs"),
    ("PlacementSite", SITE | {"slots": 0}, "spec.slots"),
    ("PlacementSite", SITE | {"transferTime": "12"}, "spec.transferTime"),
    ("PlacementSite", SITE | {"tolerations": [{"value": "yes"}]}, "operator"),
    ("PlacementSite", SITE | {"tolerations": [{"key": "spot", "tolerationSeconds": 5}]}, "tolerationSeconds"),
    ("ManagedApp", APP | {"poolRef": None}, "spec.poolRef"),
    ("ManagedApp", APP | {"maxReplicas": None}, "spec.maxReplicas"),
    ("ManagedApp", APP | {"maxReplicas": 1_000_000}, "spec.maxReplicas"),
    ("ManagedApp", APP | {"minReplicas": 41}, "minReplicas"),
    ("ManagedApp", APP | {"minReplicas": 0}, "minReplicas"),
    ("ManagedApp", APP | {"mode": "active"}, "spec.mode"),
    ("ManagedApp", APP | {"scaleTargetRef": {"kind": "deployment", "name": "a"}}, "spec.scaleTargetRef.kind"),
    ("ManagedApp", APP | {"scaleTargetRef": {"kind": "Deployment", "name": "../a"}}, "spec.scaleTargetRef.name"),
    ("ManagedApp", APP | {"metrics": {}}, "histogram"),
    ("ManagedApp", APP | {"queueing": {"model": "MVA"}}, "customersQuery"),
    ("ManagedApp", APP | {"startupTime": "soon"}, "spec.startupTime"),
    ("ManagedApp", APP | {"behavior": {"scaleUp": {"selectPolicy": "Most"}}}, "selectPolicy"),
    ("ManagedApp", _metrics(queries=QUERIES), "queries"),
    ("ManagedApp", _metrics(histogram="latency_bucket"), "histogram"),
    ("ManagedApp", _metrics(histogram='latency{app="a"}'), "spec.metrics.histogram"),
    ("ManagedApp", _metrics(matchLabels={"app.kubernetes.io/name": "a"}), "matchLabels"),
    ("ManagedApp", _metrics(preset="istio"), "preset"),
    ("ManagedApp", APP | {"metrics": {"preset": "nginx"}}, "spec.metrics.preset"),
    ("ManagedApp", _metrics(reportedAs="web"), "reportedAs"),
    ("ManagedApp", _metrics(namespaceLabel='a="b"'), "spec.metrics.namespaceLabel"),
    ("ManagedApp", APP | {"metrics": {"queries": QUERIES, "native": True}}, "native"),
    ("ManagedApp", _metrics(unit="ms"), "spec.metrics.unit"),
    ("ManagedApp", _metrics(failures={"label": "code"}), "spec.metrics.failures.regex"),
    ("ManagedApp", _metrics(queue={"backlog": "b"}), "queue"),
    ("ManagedApp", APP | {"metrics": {"queue": {"preset": "sqs"}}}, "name"),
    ("ManagedApp", APP | {"metrics": {"queue": {"backlog": "b"}, "matchLabels": {"a": "b"}}}, "matchLabels"),
    ("ManagedApp", APP | {"metrics": {"demand": {"query": "a"}}}, "perReplica"),
    ("ManagedApp", APP | {"metrics": {"demand": {"cpuUtilization": 60}, "native": True}}, "native"),
    ("ManagedApp", APP | {"metrics": {"demand": {"cpuUtilization": 60}}, "minReplicas": 0}, "minReplicas"),
    ("ManagedApp", APP | {"schedules": [SALE], "minReplicas": 0}, "minReplicas"),
    ("ManagedApp", APP | {"schedules": [SALE | {"minReplicas": 41}]}, "schedules"),
    ("ManagedApp", APP | {"schedules": [SALE | {"maxReplicas": 39}]}, "minReplicas"),
    ("ManagedApp", APP | {"schedules": [SALE | {"start": "08:45"}]}, "start"),
    ("ManagedApp", APP | {"schedules": [SALE | {"timeZone": "../etc"}]}, "timeZone"),
    ("ManagedApp", APP | {"schedules": [{"start": "0 1 * * *", "end": "0 2 * * *"}]}, "maxReplicas"),
    ("SLACurve", CURVE | {"signal": "TTFT"}, "spec.signal"),
    ("SLACurve", batch((0, 1), (3, 2)) | {"signal": "TimeToFirstToken"}, "signal"),
    ("ManagedApp", APP | {"slaRef": None}, "slaRefs"),
    ("ManagedApp", APP | {"slaRefs": [{"name": "a"}]}, "slaRefs"),
    ("ManagedApp", APP | curves(), "spec.slaRefs"),
    ("ManagedApp", APP | curves("a", "b", "a"), "slaRefs"),
    ("ManagedApp", APP | curves("a", "b", "c", "d", "e"), "spec.slaRefs"),
    ("ManagedApp", APP | curves("a", "Two words"), "spec.slaRefs"),
]
WRONG = [pytest.param(*case, id=f"{case[0]}-{number}-{case[2]}") for number, case in enumerate(_WRONG)]
