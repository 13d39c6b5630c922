import json
import math
import subprocess
import sys
from typing import get_args

import pytest
import yaml

from apportion.commands.importing.choices import Choices
from apportion.commands.importing.convert import convert
from apportion.commands.importing.notes import Notes, grouped
from apportion.inputs.manifests import Document, read_documents
from apportion_models.domain.growth import most_by_default
from apportion_models.errors import InputError
from apportion_models.kinds.requests.presets import PRESETS
from apportion_models.scaling.guards.rate_limits import ScaleHistory
from apportion_models.specs.app import TOKEN_PRESETS, Behavior, PresetName
from support.command import apportion
from support.surface.released import assert_released_keys

WEB = """\
# Größe: two to twelve
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: web-hpa
  namespace: shop
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: web
  minReplicas: 2
  maxReplicas: 12
"""
WINDOW = {"stabilizationWindowSeconds": 300}
ALPHA = "autoscaling.alpha.kubernetes.io"


def hpa(name="web", version="v2", metadata=None, **spec):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    return {
        "apiVersion": f"autoscaling/{version}",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": f"{name}-hpa", "namespace": "shop"} | (metadata or {}),
        "spec": {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 12} | spec,
    }


def scaled_object(name="web", annotations=None, **spec):
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": f"{name}-keda", "namespace": "shop", "annotations": annotations},
        "spec": {"scaleTargetRef": {"name": name}} | spec,
    }


def prometheus(query):
    return scaled_object(triggers=[{"type": "prometheus", "metadata": {"query": query, "threshold": "3"}}])


def custom(name):
    return hpa(metrics=[{"type": "External", "external": {"metric": {"name": name}}}])


def policy(kind, value, seconds):
    return {"type": kind, "value": value, "periodSeconds": seconds}


def imported(*bodies, **choices):
    """The ManagedApps, and the notes as they are printed."""
    documents = [Document(f"in.yaml, document {number}", body) for number, body in enumerate(bodies, start=1)]
    apps = convert(documents, Choices(**choices), general := Notes())
    return [app.resources[-1] for app in apps], "\n".join(grouped(general, [(app.name, app.notes) for app in apps]))


def spec_of(body, **choices):
    (app,), notes = imported(body, **choices)
    return app["spec"], notes


def read(tmp_path, content):
    path = tmp_path / "in.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_documents([str(path)])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_any_editors_encoding_reads_the_same(tmp_path, encoding, newline):
    (document,) = read(tmp_path, WEB.replace("\n", newline).encode(encoding))
    assert document.body == hpa()


@pytest.mark.parametrize(
    "text",
    [
        f"---\n{WEB}---\n# nothing\n---\n\ufeff{WEB}...\n\x1a",
        f"{WEB}---\n{WEB}".replace("  ", "\xa0\xa0"),
        f"{WEB}---\n{WEB}".replace("12", "12\t# a tab"),
        f"```yaml\n{WEB}---\n{WEB}```\n",
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [hpa(), hpa()]}),
        json.dumps([hpa(), hpa()], indent="\t"),
        json.dumps(hpa(), indent=2) + "\n" + json.dumps(hpa()),
        json.dumps(
            {
                "apiVersion": "autoscaling/v2",
                "kind": "HorizontalPodAutoscalerList",
                "items": [{key: hpa()[key] for key in ("metadata", "spec")}] * 2,
            }
        ),
    ],
    ids=["joined", "no-break spaces", "tab", "fenced", "list", "array", "stream", "typed list"],
)
def test_every_way_to_hold_two_manifests(tmp_path, text):
    assert [document.body for document in read(tmp_path, text)] == [hpa(), hpa()]


def test_a_document_knows_where_it_is_and_holds_only_json_values(tmp_path):
    first, second = read(tmp_path, "kind: A\non: 2024-13-45\n---\nkind: List\nitems: [{kind: B, match: =}]")
    assert (first.where, second.where) == (f"{tmp_path}/in.yaml, document 1", f"{tmp_path}/in.yaml, document 2, item 1")
    assert "2024-13-45" in first.body.values()
    assert second.body["match"] == "="


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("# nothing\n", "holds no manifests"),
        (b"PK\x03\x04\x14\x00", "not plain text"),
        ("NAME  REFERENCE\nweb   Deployment/web\n", "document 1: this is not a manifest.*-o yaml"),
        (WEB.replace("  minReplicas", "\tminReplicas"), "line 12: .*not tabs"),
        (WEB.replace("  minReplicas", "   minReplicas"), "line 12: .*Mend"),
        (WEB.replace("12", "{{ .Values.most }}"), "line 13: .*helm template"),
        (WEB + WEB, "line 15: apiVersion is given twice.*---"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place(tmp_path, content, words):
    with pytest.raises(InputError, match=f"in.yaml.*{words}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("version", "spec", "annotations"),
    [
        ("v1", {}, {f"{ALPHA}/metrics": '[{"type": "Pods", "pods": {"metricName": "istio_requests"}}]'}),
        ("v2beta1", {"metrics": [{"type": "Object", "object": {"metricName": "istio_requests"}}]}, {}),
        ("v2beta2", {"metrics": [{"type": "Pods", "pods": {"metric": {"name": "istio-requests"}}}]}, {}),
        ("v2", {"metrics": [{"type": "External", "external": {"metric": {"name": "istio_requests"}}}]}, {}),
    ],
)
def test_every_version_gives_its_bounds_and_its_metric(version, spec, annotations):
    spec, notes = spec_of(hpa(version=version, metadata={"annotations": annotations}, **spec))
    assert (spec["minReplicas"], spec["maxReplicas"], spec["metrics"]) == (2, 12, {"preset": "istio"})
    assert "custom metric does not carry over" in notes
    assert "shop/web (istio" in notes


@pytest.mark.parametrize("version", ["v1", "v2beta1"])
def test_behavior_is_read_from_the_annotation_that_the_api_server_writes(version):
    up = {"StabilizationWindowSeconds": 20, "Policies": [{"Type": "Pods", "Value": 3, "PeriodSeconds": 40}]}
    down = {"StabilizationWindowSeconds": None, "SelectPolicy": "Disabled", "Policies": None, "Tolerance": None}
    annotations = {f"{ALPHA}/behavior": json.dumps({"ScaleUp": up, "ScaleDown": down})}
    spec, notes = spec_of(hpa(version=version, metadata={"annotations": annotations}))
    assert spec["behavior"] == {
        "scaleUp": {"stabilizationWindowSeconds": 20, "policies": [policy("Pods", 3, 40)]},
        "scaleDown": WINDOW | {"selectPolicy": "Disabled"},
    }
    assert "not a field" not in notes


@pytest.mark.parametrize(
    ("behavior", "proposed", "expected"),
    [
        (None, 1, {295: 10, 300: 1}),
        ({}, 100, {0: 20, 10: 20, 20: 40}),
        ({"scaleUp": {"selectPolicy": "Min"}}, 100, {0: 14, 10: 14, 20: 18}),
        ({"scaleUp": {"selectPolicy": "Disabled"}}, 100, {300: 10}),
        ({"scaleUp": {"stabilizationWindowSeconds": 60}}, 1, {295: 10, 300: 1}),
        ({"scaleDown": {"stabilizationWindowSeconds": 0}}, 1, {0: 1}),
        ({"scaleDown": {"policies": [policy("Pods", 2, 60)]}}, 1, {295: 10, 300: 8, 355: 8, 365: 6}),
    ],
)
def test_a_partly_given_behavior_moves_as_it_did_under_the_hpa(behavior, proposed, expected):
    """From 10 replicas, in a pool that ticks three times as often as an HPA."""
    converted = Behavior.model_validate(spec_of(hpa(behavior=behavior), preset="istio")[0]["behavior"])
    history, replicas, counts = ScaleHistory(), 10, {}
    for now in range(0, 400, 5):
        history.record(converted, now, replicas, proposed)
        fewest, most = history.allowed_range(converted, now, replicas, int(most_by_default(replicas)))
        replicas = counts[now] = min(max(proposed, fewest), most)
    assert {now: counts[now] for now in expected} == expected


def test_values_beyond_our_limits_are_lowered_aloud():
    rules = {"stabilizationWindowSeconds": 7200, "policies": [policy("Percent", 2**30, 3600)] * 9, "tolerance": 0.05}
    spec, notes = spec_of(hpa(minReplicas=20_000, maxReplicas=2**31 - 1, behavior={"scaleDown": rules}))
    assert spec["minReplicas"] == spec["maxReplicas"] == 10_000
    assert spec["behavior"]["scaleDown"] == {
        "stabilizationWindowSeconds": 3600,
        "policies": [policy("Percent", 1_000_000, 1800)] * 8,
    }
    assert notes.count("was lowered") == 5
    assert "first 8 policies" in notes
    assert "tolerance was left out" in notes


def test_kedas_defaults_and_what_has_no_counterpart():
    advanced = {
        "horizontalPodAutoscalerConfig": {"behavior": {"scaleDown": {"stabilizationWindowSeconds": 45}}},
        "scalingModifiers": {"formula": "a + b"},
        "restoreToOriginalReplicaCount": True,
    }
    extras = {"pollingInterval": 5, "cooldownPeriod": 0, "idleReplicaCount": 0, "fallback": {"replicas": 3}}
    triggers = [{"type": "rabbitmq"}, {"type": "cron"}, {"type": "azure-queue"}]
    spec, notes = spec_of(scaled_object(advanced=advanced, triggers=triggers, **extras))
    assert spec["scaleTargetRef"] == {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    assert (spec["minReplicas"], spec["maxReplicas"]) == (1, 100)
    assert spec["behavior"]["scaleDown"] == {"stabilizationWindowSeconds": 45}
    said = ["minimum of 0", "rabbitmq trigger", "cron trigger", "no latency metric", "scalingModifiers", "restoreTo"]
    assert [words for words in [*said, *extras, "KEDA's default"] if words not in notes] == []


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"paused": "true"}, {"apportion.dev/paused": "true"}),
        ({"paused": "False"}, None),
        ({"paused-replicas": "0"}, {"apportion.dev/replicas": "0"}),
        ({"paused": "true", "paused-replicas": "4"}, {"apportion.dev/replicas": "4"}),
    ],
)
def test_a_pause_carries_over(given, expected):
    (app,), notes = imported(scaled_object(annotations={f"autoscaling.keda.sh/{k}": v for k, v in given.items()}))
    assert app["metadata"].get("annotations") == expected
    assert ("to resume" in notes) == bool(expected)


@pytest.mark.parametrize(("suffix", "direction"), [("in", "scaleDown"), ("out", "scaleUp")])
def test_a_pause_of_one_direction_disables_it(suffix, direction):
    spec, _ = spec_of(scaled_object(annotations={f"autoscaling.keda.sh/paused-scale-{suffix}": "true"}))
    assert [key for key, rules in spec["behavior"].items() if rules.get("selectPolicy") == "Disabled"] == [direction]


@pytest.mark.parametrize(
    ("given", "version", "kind", "words"),
    [
        ({"apiVersion": "extensions/v1beta1", "kind": "Deployment"}, "apps/v1", "Deployment", "not served"),
        ({"apiVersion": "apps/v1beta2", "kind": "statefulset"}, "apps/v1", "StatefulSet", "not served"),
        ({"kind": "StatefulSet"}, "apps/v1", "StatefulSet", "not given"),
        ({"kind": "ReplicationController"}, "v1", "ReplicationController", "scaleTargets"),
        (
            {"apiVersion": "a.example/v1beta1", "kind": "StatefulSet"},
            "a.example/v1beta1",
            "StatefulSet",
            "scaleTargets",
        ),
    ],
)
def test_a_target_gets_the_version_that_is_served(given, version, kind, words):
    spec, notes = spec_of(hpa(scaleTargetRef=given | {"name": "web"}))
    assert spec["scaleTargetRef"] == {"apiVersion": version, "kind": kind, "name": "web"}
    assert words in notes


@pytest.mark.parametrize("preset", get_args(PresetName))
def test_a_metric_of_a_presets_histogram_gives_that_preset_and_a_query_suggests_it(preset):
    query = f'sum(rate({PRESETS[preset].histogram}_count{{handler="/"}}[2m]))'
    spec, notes = spec_of(prometheus(query))
    assert spec["metrics"] == {"preset": preset} if preset in TOKEN_PRESETS else f"give --preset {preset}." in notes
    spec, notes = spec_of(custom(query))
    assert spec["metrics"] == {"preset": preset}
    assert f"The preset is {preset}, going by" in notes


@pytest.mark.parametrize(
    ("query", "preset"),
    [
        ('rate(request_total{direction="inbound"}[1m])', "linkerd"),
        ("rate(request_total[1m])", "opentelemetry"),
        ('jobs_waiting{queue="traefik_logs"}', "opentelemetry"),
    ],
)
def test_a_preset_is_not_guessed_from_a_common_name_or_a_label(query, preset):
    spec, notes = spec_of(custom(query))
    assert spec["metrics"] == {"preset": preset}
    assert "apportion check" in notes


def test_a_trigger_on_an_unknown_histogram_points_to_the_option():
    _, notes = spec_of(prometheus("histogram_quantile(0.9, sum by (le) (rate(till_seconds_bucket[1m])))"))
    assert "shop/web (till_seconds)" in notes
    assert "latency of its requests instead" not in notes


def test_a_cpu_target_gives_way_to_latency_in_plain_words():
    cpu = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}}
    _, notes = spec_of(hpa(metrics=[{"type": "Resource", "resource": cpu}]), preset="fastapi")
    assert "cpu does not carry over. The app will be scaled on the latency of its requests instead." in notes


def test_what_is_given_is_used_and_only_the_rest_is_said_to_be_assumed():
    spec, notes = spec_of(prometheus("vllm:num_requests_running"), preset="istio")
    assert spec["metrics"] == {"preset": "istio"}
    assert "The preset" not in notes

    spec, notes = spec_of(hpa(), histogram="till_ms", latency="2s")
    assert spec["metrics"] == {"histogram": "till_ms", "unit": "milliseconds", "matchLabels": {"app": "web"}}
    assert all(option in notes for option in ("--unit", "--workload-label", "--pool", "--percentile 95"))
    assert "--latency" not in notes

    given = {"pool": "shared", "latency": "2s", "percentile": 99, "penalty_per_hour": 3}
    body = hpa(behavior={"scaleUp": {"selectPolicy": "Disabled"}, "scaleDown": WINDOW})
    spec, notes = spec_of(body, histogram="till_ms", unit="seconds", workload_label="job", **given)
    assert spec["metrics"] == {"histogram": "till_ms", "unit": "seconds", "matchLabels": {"job": "web"}}
    assert "Assumed" not in notes


def test_namespaces_are_filled_in_and_filtered_but_never_changed():
    bodies = hpa("a", metadata={"namespace": None}), hpa("b"), hpa("c", metadata={"namespace": "lab"})
    assert [app["metadata"].get("namespace", "none") for app in imported(*bodies)[0]] == ["none", "shop", "lab"]
    apps, notes = imported(*bodies, namespace="lab")
    assert [app["metadata"] for app in apps] == [{"name": name, "namespace": "lab"} for name in "ac"]
    assert "Not in the namespace lab: HorizontalPodAutoscaler shop/b-hpa" in notes


def test_each_workload_is_imported_once():
    owned = hpa(metadata={"name": "keda-hpa-web", "ownerReferences": [{"kind": "ScaledObject"}]})
    namesake = hpa(scaleTargetRef={"kind": "StatefulSet", "name": "web"})
    (existing,), _ = imported(hpa("cart"))
    apps, notes = imported(owned, scaled_object(), hpa(), namesake, {"kind": "Service"}, hpa("cart"), existing)
    assert [(app["metadata"]["name"], app["spec"]["slaRef"]["name"], app["spec"]["maxReplicas"]) for app in apps] == [
        ("web", "web", 100),
        ("web-2", "web-2", 12),
    ]
    said = ["shop/keda-hpa-web", "web-hpa (after ScaledObject shop/web-keda)", "1 Service", "ManagedApp already"]
    assert [words for words in said if words not in notes] == []


def test_a_misspelt_or_misplaced_field_is_reported():
    _, notes = spec_of(hpa(minReplica=5, behavior={"scaleDown": {"window": 5}}) | {"behavior": {}})
    said = ["spec.minReplica is not a field", "spec.behavior.scaleDown.window is not", "behavior was left out"]
    assert [words for words in said if words not in notes] == []


def test_notes_do_not_grow_with_the_number_of_autoscalers():
    def notes_for(count):
        metrics = [{"resource": {"name": "cpu"}}]
        fleet = [hpa(f"a{n}", metrics=[*metrics, {"pods": {"metric": {"name": f"m{n}"}}}]) for n in range(count)]
        return imported(*fleet, hpa("sleeper", minReplicas=0, behavior={"scaleDown": WINDOW}), preset="istio")[1]

    assert (notes := notes_for(200)).count("\n") == notes_for(2).count("\n")
    assert all(f"  For {apps}.\n" in notes for apps in ("all 201 apps", "shop/sleeper", "all apps but shop/sleeper"))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (hpa(maxReplicas=None), "spec.maxReplicas is missing"),
        (hpa(maxReplicas="${MOST}"), "spec.maxReplicas is '${MOST}', which should be a valid integer"),
        (hpa(minReplicas=True), "spec.minReplicas is True"),
        (hpa(minReplicas=13), "spec.minReplicas, 13, is above maxReplicas, 12"),
        (hpa(scaleTargetRef="web"), "spec.scaleTargetRef is 'web', which should be a mapping"),
        (hpa(scaleTargetRef={"name": "web"}), "spec.scaleTargetRef.kind is missing"),
        (hpa("Web"), "spec.scaleTargetRef.name is 'Web'"),
        (hpa(metadata={"namespace": "my shop"}), "metadata.namespace is 'my shop'"),
        (hpa(behavior={"scaleUp": {"policies": [policy("pods", 1, 1)]}}), "policies.0.type is 'pods'"),
        (hpa(version="v1", metadata={"annotations": {f"{ALPHA}/behavior": "{"}}), "JSON object"),
        (scaled_object(minReplicaCount=101), "above maxReplicaCount, 100"),
        (scaled_object(annotations={"autoscaling.keda.sh/paused-replicas": "few"}), "paused-replicas is 'few'"),
    ],
)
def test_a_bad_autoscaler_is_refused_with_its_place_and_field(body, words):
    with pytest.raises(InputError, match=rf"^in.yaml, document 2 \({body['kind']} ") as refusal:
        imported(hpa("fine"), body)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("choices", "words"),
    [
        ({"preset": "nginx"}, "--preset.*ingress-nginx"),
        ({"preset": "istio", "histogram": "h"}, "not both"),
        ({"unit": "seconds"}, "need --histogram"),
        ({"histogram": "h_bucket"}, "--histogram"),
        ({"histogram": "h", "unit": "ms"}, "--unit"),
        ({"histogram": "h", "workload_label": "app.kubernetes.io/name"}, "--workload-label"),
        ({"pool": "My Pool"}, "--pool"),
        ({"namespace": "a/b"}, "--namespace"),
        ({"latency": "250"}, "--latency"),
        ({"percentile": 0.95}, "--percentile"),
        ({"percentile": 100}, "--percentile"),
        ({"penalty_per_hour": math.nan}, "--penalty-per-hour"),
    ],
)
def test_a_bad_option_is_refused_by_name(choices, words):
    with pytest.raises(InputError, match=words):
        Choices(**choices)


def test_the_command_prints_resources_and_keeps_its_notes_apart(tmp_path):
    (path := tmp_path / "web.yaml").write_text(WEB, encoding="utf-8")
    options = ("--pool=shared", "--latency=250ms", "--percentile=99.9", "--penalty-per-hour=4", "--preset=spring")
    done = apportion("import", path, *options)
    sla, app = yaml.safe_load_all(done.stdout)
    assert (sla["kind"], app["kind"]) == ("SLACurve", "ManagedApp")
    assert sla["metadata"] == app["metadata"] == {"name": "web", "namespace": "shop"}
    assert sla["spec"] == {"percentile": 99.9, "objective": {"latency": "250ms", "penaltyPerHour": 4}}
    assert app["spec"] == {
        "poolRef": {"name": "shared"},
        "slaRef": {"name": "web"},
        "mode": "Shadow",
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "minReplicas": 2,
        "maxReplicas": 12,
        "metrics": {"preset": "spring"},
        "behavior": {"scaleDown": WINDOW},
    }
    assert "The CapacityPool shared must exist" in done.stderr

    command = [sys.executable, "-m", "apportion", "import", "-", "--json", *options]
    piped = subprocess.run(command, input=WEB.encode("utf-16"), capture_output=True, check=True)
    assert json.loads(piped.stdout) == {"apiVersion": "v1", "kind": "List", "items": [sla, app]}
    assert_released_keys("import", json.loads(piped.stdout))


def test_with_nothing_to_import_or_one_bad_file_nothing_is_printed(tmp_path):
    (service := tmp_path / "service.yaml").write_text("kind: Service")
    (web := tmp_path / "web.yaml").write_text(WEB, encoding="utf-8")
    for files, words in [([service], "1 Service"), ([web, tmp_path / "gone.yaml"], "gone.yaml: cannot read it")]:
        done = apportion("import", *files, code=2)
        assert (done.stdout, words in done.stderr) == ("", True)


def test_help_has_an_example():
    assert "Example: apportion import" in apportion("import", "--help").stdout
