"""`apportion check` of model servers, against the real API server and a real Prometheus."""

import json
import time

import pytest
import yaml

from apportion_loadgen.cluster.tools import cluster_tools
from apportion_loadgen.workloads import batch_container, workload
from apportion_testing.backfill import backfilled
from support.command import apportion
from support.specs import resource
from support.token_series import IDLE, STEP, Engine, pod_name, sglang, vllm

pytestmark = pytest.mark.slow

NAMESPACE = "models"
CURVES = {
    "first": ("TimeToFirstToken", "1s", 500),
    "between": ("InterTokenLatency", "100ms", 500),
    "coarse": ("TimeToFirstToken", "1500ms", 500),
    "hasty": ("InterTokenLatency", "10ms", 500),
    "cheap": ("TimeToFirstToken", "1s", 0.001),
    "whole": ("Latency", "20s", 500),
    "typical": ("Latency", "5s", 500),
}
VLLM, BOTH = {"preset": "vllm"}, ("first", "between")
# For each app: its block, its curves, all of its warnings and errors, and the block that is proposed.
APPS = {
    "sound": (VLLM, (*BOTH, "whole"), [], None),
    "unused": ({"preset": "sglang"}, BOTH, [], None),
    "escaped": ({"preset": "sglang"}, BOTH, [], None),
    "coarse": (VLLM, ("between", "coarse"), [("warning", "BetweenEdges", "SLACurve coarse: ")], None),
    "light": (VLLM, ("first", "hasty"), [("warning", "ObjectiveOutOfReach", "nearly idle gives 69.1ms")], None),
    "busy": (VLLM, ("first", "hasty"), [("warning", "ObjectiveMissed", "p90 time between tokens is usually")], None),
    "cheap": (VLLM, ("cheap",), [("warning", "PenaltyTooLow", "2 replicas")], None),
    "other-server": (VLLM, BOTH, [("error", "NoData", "preset sglang")], {"preset": "sglang"}),
    "meshed": ({"preset": "istio"}, BOTH, [("error", "CurveMismatch", "vllm or sglang")], VLLM),
    "relabelled": (VLLM, BOTH, [("error", "NoData", "namespace in team")], VLLM | {"namespaceLabel": "team"}),
    "narrowed": (VLLM | {"matchLabels": {"model_name": "qwen"}}, BOTH, [("error", "NoData", "in model_name")], VLLM),
    "twice": (VLLM, BOTH, [("error", "AmbiguousData", "differ in job")], VLLM | {"matchLabels": {"job": "again"}}),
    "dropped": (VLLM, BOTH, [("error", "NoData", "none for vllm:generation_tokens_total")], None),
    "sounder": (VLLM, BOTH, [("error", "NoData", f"only these pods: {pod_name('sound')}")], None),
    "plain": (
        VLLM,
        ("whole", "typical"),
        [("warning", "NotConfigured", "fast error"), ("warning", "ObjectiveMissed", "p90 is usually")],
        None,
    ),
    "guessed": (
        {"preset": "opentelemetry"},
        ("whole",),
        [("error", "NoData", "The preset vllm finds it")],
        VLLM,
    ),
}


def all_series():
    found = [
        each
        for name in ("sound", "coarse", "busy", "cheap", "meshed", "narrowed", "twice", "plain", "guessed")
        for each in vllm(pod_name(name))
    ]
    found += [*vllm(pod_name("cheap", 1)), *vllm(pod_name("twice"), job="again")]
    found += vllm(pod_name("light"), Engine(requests=1, running=1.5))
    found += [each for each in vllm(pod_name("dropped")) if each.name != "vllm:generation_tokens_total"]
    found += [*sglang(pod_name("unused"), IDLE), *sglang(pod_name("other-server"))]
    found += [each._replace(name=each.name.replace(":", "_")) for each in sglang(pod_name("escaped"))]
    found = [each._replace(labels=each.labels | {"namespace": NAMESPACE}) for each in found]
    return [*found, *vllm(pod_name("relabelled"), namespace="monitoring", team=NAMESPACE)]


def documents(url):
    yield resource("CapacityPool", "gpus", {"capacity": {"cpu": 50}, "prometheus": {"url": url}})
    for name, (signal, latency, penalty) in CURVES.items():
        curve = {"signal": signal, "percentile": 90, "objective": {"latency": latency, "penaltyPerHour": penalty}}
        yield resource("SLACurve", name, curve, NAMESPACE)
    for name, (metrics, curves, *_) in APPS.items():
        spec = {
            "poolRef": {"name": "gpus"},
            "slaRefs": [{"name": curve} for curve in curves],
            "scaleTargetRef": {"kind": "Deployment", "name": name},
            "maxReplicas": 10,
            "metrics": metrics,
        }
        yield resource("ManagedApp", name, spec, NAMESPACE)


@pytest.fixture(scope="module")
def subjects(api, tmp_path_factory):
    """The series reach some minutes into the future, to stay fresh."""
    api.kubectl("create", "namespace", NAMESPACE)
    api.apply([workload(NAMESPACE, name, 1, batch_container()) for name in APPS])
    folder = tmp_path_factory.mktemp("check")
    with backfilled(cluster_tools(print), folder, all_series(), time.time() - 540, STEP) as prometheus:
        (folder / "apps.yaml").write_text(yaml.safe_dump_all(documents(prometheus.url)))
        done = apportion("check", folder / "apps.yaml", f"--kubeconfig={api.kubeconfig}", "--json", code=2)
    yield {subject["name"].partition("/")[2]: subject for subject in json.loads(done.stdout)["subjects"]}
    api.kubectl("delete", "namespace", NAMESPACE, "--wait=false")


def notes(subject):
    return " ".join(each["message"] for each in subject["findings"] if each["level"] == "note")


@pytest.mark.parametrize("name", APPS)
def test_a_model_server_gets_its_findings_and_no_others(subjects, name):
    *_, expected, proposed = APPS[name]
    faults = [each for each in subjects[name]["findings"] if each["level"] != "note"]
    assert [(each["level"], each["reason"]) for each in faults] == [entry[:2] for entry in expected], faults
    for each, (*_, words) in zip(faults, expected, strict=True):
        assert words in each["message"]
    assert subjects[name]["suggestedMetrics"] == proposed


def test_the_reading_and_each_objective_are_shown(subjects):
    shown = notes(subjects["sound"])
    assert "2.0 requests/s, 1,500 prompt tokens/s, 400 generated tokens/s, 12 running and 0 waiting" in shown
    assert all(
        f"Its p90 {words} is usually" in shown for words in ("time to first token", "time between tokens", "latency")
    )
    assert "It needs 200 requests in those samples, and found 0." in notes(subjects["unused"])


def test_only_a_model_server_without_token_objectives_is_advised_to_add_them(subjects):
    assert {name for name in APPS if "long prompt counts like" in notes(subjects[name])} == {"plain", "guessed"}
