"""Autoscalers of model servers, shaped like those of production-stack, KServe, llm-d, AIBrix and GKE."""

import json

import pytest
import yaml

from apportion.commands.check.offline import check_offline
from apportion.commands.importing.choices import Choices
from apportion.commands.importing.convert import convert
from apportion.commands.importing.notes import Notes, grouped
from apportion.inputs.manifests import Document
from apportion.inputs.validation import declared
from apportion_models.errors import InputError
from support.command import apportion
from support.specs import CURVE, resource

CRON = {"timezone": "UTC", "start": "0 8 * * *", "end": "0 18 * * *", "desiredReplicas": "3"}


def query(text, **more):
    return {
        "type": "prometheus",
        "metadata": {"serverAddress": "http://metrics", "query": text, "threshold": "5"},
    } | more


def keda(*triggers, name="chat", owner=None, **spec):
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": name, "namespace": "ml", "ownerReferences": [{"kind": owner}] if owner else []},
        "spec": {"scaleTargetRef": {"name": name}, "minReplicaCount": 1, "maxReplicaCount": 6, "triggers": [*triggers]}
        | spec,
    }


def hpa(metric, owner=None):
    target = {"type": "AverageValue", "averageValue": "5"}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"},
        "maxReplicas": 6,
        "metrics": [{"type": "Pods", "pods": {"metric": {"name": metric}, "target": target}}],
    }
    return keda(owner=owner) | {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "spec": spec}


def deployment(image, *args):
    template = {"spec": {"containers": [{"name": "server", "image": image, "args": [*args]}]}}
    return {"kind": "Deployment", "metadata": {"name": "chat", "namespace": "ml"}, "spec": {"template": template}}


def imported(*bodies, **choices):
    """The app's spec, its curves by name, and the notes. What is printed must pass `check`."""
    (app,) = convert([Document("in.yaml", body) for body in bodies], Choices(**choices), general := Notes())
    manifests, faults = declared([Document("out.yaml", body) for body in app.resources], "ml")
    assert not faults
    assert all(each.level == "note" for subject in check_offline(manifests, 0) for each in subject.findings)
    curves = {curve["metadata"]["name"]: curve["spec"] for curve in app.resources[:-1]}
    return app.resources[-1]["spec"], curves, "\n".join(grouped(general, [(app.name, app.notes)]))


WAITING, ROUTER = query("vllm:num_requests_waiting"), query('sum(llm_d_epp_flow_control_queue_size{model_name="q"})')
OTEL = {"type": "external", "metadata": {"metricQuery": 'sum(vllm:num_requests_running{a="b"})', "targetValue": "4"}}
SHAPES = {
    "production-stack": ([keda(WAITING, pollingInterval=15, cooldownPeriod=360)], "vllm", "autoscaler's metrics"),
    "production-stack from zero": (
        [keda(WAITING, query("sum(rate(vllm:num_incoming_requests_total[1m]) > bool 0)"), minReplicaCount=0)],
        "vllm",
        "A minimum of 0 became minReplicas: 1",
    ),
    "KServe": (
        [keda(query("vllm:num_requests_running", metricType="Value"), owner="InferenceService")],
        "vllm",
        "autoscalerClass to external",
    ),
    "KServe with OpenTelemetry": ([keda(OTEL)], "vllm", "The external trigger was left out"),
    "llm-d": ([keda(ROUTER, query("sum(inference_objective_running_requests)"))], "vllm", "only a router's metrics"),
    "llm-d on SGLang": ([keda(ROUTER), deployment("lmsysorg/sglang:v1")], "sglang", "the workload's containers"),
    "llm-d with a formula": (
        [keda(ROUTER, WAITING, advanced={"scalingModifiers": {"formula": "a / b"}})],
        "vllm",
        "scalingModifiers was left out",
    ),
    "AIBrix": ([hpa("kv_cache_usage_perc", "PodAutoscaler")], "vllm", "delete the PodAutoscaler"),
    "GKE": ([hpa("prometheus.googleapis.com|vllm:num_requests_waiting|gauge")], "vllm", "needs no threshold"),
    "an adapter": ([hpa("sglang_num_queue_reqs")], "sglang", "--first-token 2s"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_autoscaler_on_a_model_servers_metrics_gets_the_preset_and_two_curves(shape):
    bodies, preset, words = SHAPES[shape]
    spec, curves, notes = imported(*bodies)
    assert (spec["metrics"], spec["minReplicas"], spec["maxReplicas"]) == ({"preset": preset}, 1, 6)
    assert [reference["name"] for reference in spec["slaRefs"]] == [*curves]
    assert [curve["signal"] for curve in curves.values()] == ["TimeToFirstToken", "InterTokenLatency"]
    assert words in notes
    assert "--between-tokens 100ms --penalty-per-hour 1000" in notes


@pytest.mark.parametrize(
    ("bodies", "block"),
    [
        ([keda(WAITING, name="chat-prefill")], "demand"),
        ([keda(WAITING), deployment("lmcache/lmstack-router")], "demand"),
        ([keda(ROUTER), deployment("lmsysorg/sglang", "--disaggregation-mode", "prefill")], "demand"),
        ([keda(query('sum(jobs_waiting{app="vllm:chat"})'))], "demand"),
        ([keda(WAITING, {"type": "rabbitmq", "metadata": {"queueName": "prompts", "value": "5"}})], "queue"),
    ],
)
def test_what_makes_no_replies_or_works_off_a_queue_keeps_its_own_signal(bodies, block):
    assert [*imported(*bodies)[0]["metrics"]] == [block]


def test_a_cron_trigger_beside_it_becomes_a_schedule():
    spec, *_ = imported(keda(WAITING, {"type": "cron", "metadata": CRON}))
    assert [schedule["minReplicas"] for schedule in spec["schedules"]] == [3]


def test_the_preset_with_a_latency_alone_still_gives_one_plain_curve():
    spec, curves, _ = imported(keda(WAITING), preset="vllm", latency="20s")
    assert spec["slaRef"] == {"name": "chat"}
    assert curves == {"chat": {"percentile": 95, "objective": {"latency": "20s", "penaltyPerHour": 10}}}


def test_a_latency_joins_the_curves_only_where_it_is_meant_for_model_servers():
    assert len(imported(hpa("gpu_duty_cycle"), preset="sglang", latency="30s", first_token="1s")[1]) == 3
    _, curves, notes = imported(keda(WAITING), latency="250ms")
    assert (len(curves), "--latency was not used" in notes) == (2, True)


def test_no_curve_takes_the_name_of_one_that_exists_or_one_that_is_too_long():
    _, curves, _ = imported(keda(WAITING), resource("SLACurve", "chat-first-token", CURVE, "ml"))
    assert [*curves] == ["chat-2-first-token", "chat-2-between-tokens"]
    assert max(map(len, imported(keda(WAITING, name="c" * 250))[1])) <= 253


@pytest.mark.parametrize(
    ("choices", "words"),
    [({"between_tokens": "fast"}, "--between-tokens"), ({"first_token": "1s", "preset": "istio"}, "vllm or sglang")],
)
def test_options_that_cannot_apply_are_refused(choices, words):
    with pytest.raises(InputError, match=words):
        Choices(**choices)


def test_the_command_uses_the_objectives_that_are_given(tmp_path):
    (tmp_path / "keda.yaml").write_text(yaml.safe_dump(keda(WAITING)))
    options = ("--first-token=1s", "--between-tokens=40ms", "--percentile=90", "--penalty-per-hour=300")
    done = apportion("import", tmp_path / "keda.yaml", *options, "--json")
    first, between, _ = (item["spec"] for item in json.loads(done.stdout)["items"])
    assert (first["percentile"], first["objective"]) == (90, {"latency": "1s", "penaltyPerHour": 300})
    assert between == {"signal": "InterTokenLatency", "objective": {"latency": "40ms", "penaltyPerHour": 300}}
    assert "Give your own" not in done.stderr
