"""What `import` learns from the manifests around an autoscaler: Flagger's Canary, and the workload's probes."""

import pytest

from apportion.commands.importing.choices import Choices
from apportion.commands.importing.convert import convert
from apportion.commands.importing.notes import Notes, grouped
from apportion.inputs.manifests import Document
from apportion_models.errors import InputError

MADE_BY_FLAGGER = {"ownerReferences": [{"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "name": "release"}]}


def resource(version, kind, name, spec, metadata):
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, "namespace": "shop"} | metadata,
        "spec": spec,
    }


def deployment_ref(name):
    return {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}


def hpa(name="web", most=10, **metadata):
    spec = {"scaleTargetRef": deployment_ref(name), "minReplicas": 2, "maxReplicas": most}
    return resource("autoscaling/v2", "HorizontalPodAutoscaler", name, spec, metadata)


def scaled_object(query="up", **metadata):
    spec = {"scaleTargetRef": {"name": "web"}, "triggers": [{"type": "prometheus", "metadata": {"query": query}}]}
    return resource("keda.sh/v1alpha1", "ScaledObject", "web", spec, metadata)


def canary(bounds=None, service=None, version="flagger.app/v1beta1", **metadata):
    autoscaler = {"kind": "HorizontalPodAutoscaler", "name": "web", "primaryScalerReplicas": bounds}
    spec = {"targetRef": deployment_ref("web"), "autoscalerRef": autoscaler, "service": {"name": service, "port": 80}}
    return resource(version, "Canary", "release", spec, metadata)


def deployment(*paths, **metadata):
    containers = [{"livenessProbe": {"httpGet": {"path": path}}} for path in paths]
    return resource("apps/v1", "Deployment", "web", {"template": {"spec": {"containers": containers}}}, metadata)


def imported(*bodies, **choices):
    """The one ManagedApp, and the notes."""
    (app,) = convert([Document("in.yaml", body) for body in bodies], Choices(**choices), general := Notes())
    return app.resources[1], "\n".join(grouped(general, [(app.name, app.notes)]))


def scaled(*bodies):
    spec = imported(*bodies)[0]["spec"]
    return spec["scaleTargetRef"]["name"], spec["minReplicas"], spec["maxReplicas"]


@pytest.mark.parametrize(
    ("bodies", "expected"),
    [
        ([hpa(), canary()], ("web-primary", 2, 10)),
        ([hpa(), canary() | {"kind": "canary"}], ("web-primary", 2, 10)),
        ([canary(namespace=None), hpa()], ("web-primary", 2, 10)),
        ([canary({"maxReplicas": 40}), hpa()], ("web-primary", 2, 40)),
        ([canary({"minReplicas": 5, "maxReplicas": 6}), scaled_object()], ("web-primary", 5, 6)),
        ([canary(), hpa(), hpa("web-primary", 30, **MADE_BY_FLAGGER)], ("web-primary", 2, 30)),
        ([hpa(), hpa("web-primary", 30, **MADE_BY_FLAGGER)], ("web-primary", 2, 30)),
        ([canary(namespace="other"), hpa()], ("web", 2, 10)),
        ([canary(version="canaries.example.com/v1"), hpa()], ("web", 2, 10)),
    ],
)
def test_flaggers_primary_is_scaled_and_never_the_deployment_that_it_keeps_at_zero(bodies, expected):
    assert scaled(*bodies) == expected


def test_flaggers_pause_of_the_pattern_does_not_pin_the_primary_at_zero():
    app, notes = imported(canary(), scaled_object(annotations={"autoscaling.keda.sh/paused-replicas": "0"}))
    assert "annotations" not in app["metadata"]
    assert "paused" not in notes
    assert "remove the Canary's autoscalerRef" in notes


def test_bounds_that_cross_are_refused():
    with pytest.raises(InputError, match="primaryScalerReplicas, the minimum, 20, is above 10"):
        imported(canary({"minReplicas": 20}), hpa())


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ({"preset": "istio"}, {}),
        ({"preset": "ingress-nginx"}, {"reportedAs": "front"}),
        ({"preset": "traefik"}, {"reportedAs": "front-primary"}),
        ({"histogram": "took_seconds"}, {"unit": "seconds", "matchLabels": {"app": "web-primary"}}),
        ({"preset": "spring"}, {"exclude": [{"label": "uri", "regex": "/live"}]}),
    ],
)
def test_the_primarys_metrics_are_found_under_the_names_that_flagger_gives(choices, expected):
    app, _ = imported(canary(service="front"), hpa(), deployment("/live"), **choices)
    assert app["spec"]["metrics"] == choices | expected


@pytest.mark.parametrize(
    ("preset", "label"), [("fastapi", "handler"), ("opentelemetry", "http_route"), ("spring", "uri")]
)
def test_probes_are_excluded_but_never_the_root(preset, label):
    app, notes = imported(hpa(), deployment("/is-up.json?deep=1", "/", "/live"), preset=preset)
    assert app["spec"]["metrics"]["exclude"] == [{"label": label, "regex": r"/is-up\.json|/live"}]
    assert "of / counts as traffic" in notes
    assert "1 Deployment" not in notes


@pytest.mark.parametrize(
    ("workload", "choices", "words"),
    [
        (deployment("/"), {"preset": "spring"}, "of / counts as traffic"),
        (deployment("/live", namespace="other"), {"preset": "spring"}, "manifest was not seen"),
        (deployment("/live"), {"histogram": "took_seconds"}, "`apportion check` proposes"),
        (deployment("/" + "a" * 1024), {"preset": "spring"}, "too long"),
    ],
)
def test_probes_that_cannot_be_excluded_get_a_note(workload, choices, words):
    app, notes = imported(hpa(), workload, **choices)
    assert "exclude" not in app["spec"]["metrics"]
    assert words in notes


@pytest.mark.parametrize(
    ("query", "preset"),
    [
        ("rate(http_request_duration_highr_seconds_count[1m])", "fastapi"),
        ("sum by (handler) (rate(http_request_duration_seconds_count[1m]))", "fastapi"),
        ('rate(http_requests_total{status="2xx",handler="/cart"}[1m])', "fastapi"),
        ("rate(grpc_server_started_total[1m])", "grpc"),
        ('rate(http_requests_total{handler="/cart"}[1m])', "opentelemetry"),
        ('rate(http_request_duration_seconds_count{app="handler"}[1m])', "opentelemetry"),
        ('rate(http_request_duration_seconds_count{handler="/",code="200"}[1m])', "opentelemetry"),
    ],
)
def test_a_framework_is_guessed_only_from_metrics_that_are_its_own(query, preset):
    assert imported(scaled_object(query))[0]["spec"]["metrics"]["preset"] == preset
