"""`apportion check` against the real API server and a real Prometheus."""

import json

import numpy as np
import pytest
import yaml

from apportion_loadgen.workloads import batch_container, web_container, workload
from apportion_testing.backfill import Series
from support.command import apportion
from support.faulty import faulty_server
from support.simulated_past import remembered
from support.sources import growing, histogram, lines
from support.specs import APP, resource
from support.surface.released import assert_released_keys

STEP, STEPS = 15, 240
POD = "7d9f8b6c5d-x2x4z"
CURVE = {"percentile": 95, "objective": {"latency": "250ms", "penaltyPerHour": 20}}
FAILURES = {"failures": {"label": "code", "regex": "5.."}}


def own(name, **more):
    return {"histogram": "request_seconds", "matchLabels": {"app": name}} | FAILURES | more


@pytest.fixture(scope="module")
def check(api, tmp_path_factory):
    def reported(name, metric="request_seconds", **labels):
        labels = {"namespace": "preflight", "app": name, "pod": f"{name}-{POD}", "code": "200"} | labels
        return histogram(metric, {key: value for key, value in labels.items() if value}, 50, 0.04)

    exposition = [
        *reported("sound"),
        *reported("exported", namespace="monitoring", exported_namespace="preflight"),
        *reported("relabelled", app="", service="relabelled"),
        *reported("renamed", "rpc_request_latency_seconds"),
        *lines("istio", "preflight", "meshed", 50, 0.04, 1),
        *lines("ingress-nginx", "preflight", "front-door", 50, 0.04, 1),
    ]
    peak = np.where(np.arange(STEPS) < 100, 30.0, 3.0)
    state = [
        Series(f"kube_deployment_{name}", {"exported_namespace": "preflight", "deployment": "sound"}, 0, peak)
        for name in ("spec_replicas", "status_replicas_ready")
    ]
    names = ("sound", "exported", "relabelled", "renamed", "meshed", "storefront", "silent")
    api.kubectl("create", "namespace", "preflight")
    api.apply([workload("preflight", names[0], 1, batch_container())])
    for name in names[1:]:
        manifest = workload("preflight", name, 1, web_container())
        manifest["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "none"}
        api.apply([manifest])

    def run(name, metrics, code=0, curve=CURVE, window="60s", text=False, whole=False, **spec):
        """Each run has a Prometheus of its own, since its samples must be new."""
        folder = tmp_path_factory.mktemp("check")
        with remembered([*growing(exposition, STEPS, STEP), *state], STEP * (STEPS - 8), STEP, folder) as (url, _):
            app = {"poolRef": {"name": "p"}, "slaRef": {"name": "c"}, "maxReplicas": 40, "metrics": metrics}
            app |= {"scaleTargetRef": {"kind": "Deployment", "name": name}} | spec
            documents = [
                resource("CapacityPool", "p", {"capacity": {"cpu": 50}, "prometheus": {"url": url, "window": window}}),
                resource("SLACurve", "c", curve, "preflight"),
                resource("ManagedApp", name, app, "preflight"),
            ]
            (folder / "apps.yaml").write_text(yaml.safe_dump_all(documents))
            options = [f"--kubeconfig={api.kubeconfig}", *["--json"] * (not text)]
            output = apportion("check", folder / "apps.yaml", *options, code=code).stdout
        if text:
            return output
        return json.loads(output) if whole else findings_in(json.loads(output))

    yield run
    api.kubectl("delete", "namespace", "preflight", "--wait=false")


def findings_in(document):
    return {finding["reason"]: finding for finding in document["subjects"][-1]["findings"]}


def test_a_sound_app_passes_with_its_reading_its_queries_and_an_objective(check):
    text = check("sound", own("sound"), text=True)
    assert "50.0 requests/s, p95 120ms" in text
    assert "An objective of 250ms" in text
    assert 'rate(request_seconds_bucket{app="sound", namespace="preflight", code!~"5.."}[60s])' in text
    assert "0 errors and 0 warnings" in text


@pytest.mark.parametrize(
    ("name", "metrics", "words"),
    [
        ("exported", own("exported"), "namespaceLabel to exported_namespace"),
        ("exported", own("exported", whenEmpty="Idle"), "namespaceLabel to exported_namespace"),
        ("relabelled", own("relabelled"), '{"service": "relabelled"}'),
        ("meshed", {"preset": "opentelemetry"}, '{"preset": "istio"}'),
        ("storefront", {"preset": "ingress-nginx"}, "front-door. If one is this app, set spec.metrics.reportedAs"),
        (
            "renamed",
            {"preset": "istio"},
            '{"histogram": "rpc_request_latency_seconds", "matchLabels": {"app": "renamed"}}',
        ),
        ("renamed", own("renamed"), "rpc_request_latency_seconds"),
        ("silent", {"preset": "istio"}, "No series match"),
    ],
)
def test_queries_that_match_nothing_fail_and_the_nearest_miss_is_suggested(check, name, metrics, words):
    assert words in check(name, metrics, code=2)["NoData"]["message"]


def test_the_suggested_label_works(check):
    document = check("exported", own("exported", namespaceLabel="exported_namespace"), whole=True)
    assert "50.0" in findings_in(document)["Reading"]["message"]
    assert_released_keys("check", document)


def test_coarse_buckets_a_short_window_and_a_penalty_below_the_peaks_price_are_warned_of(check):
    cheap = {"percentile": 95, "objective": {"latency": "700ms", "penaltyPerHour": 1}}
    found = check("sound", own("sound"), curve=cheap, window="40s")
    assert {found[reason]["level"] for reason in ("BetweenEdges", "WindowTooShort", "PenaltyTooLow")} == {"warning"}
    assert "window to 60s" in found["WindowTooShort"]["message"]
    assert "peak of 30 replicas costs 1.2/h" in found["PenaltyTooLow"]["message"]


@pytest.mark.slow
def test_the_penalties_are_proposed_from_the_replicas_that_the_app_has_run(check):
    proposal = check("sound", own("sound"), whole=True)["subjects"][-1]["penalties"]
    assert (proposal["basis"], proposal["replicas"]) == ("peak", 30)
    assert proposal["proposedPerHour"] == {"critical": 600, "high": 120, "normal": 24, "low": 4.8}
    unread = check("silent", {"preset": "istio"}, code=2, whole=True)["subjects"][-1]["penalties"]
    assert (unread["basis"], unread["replicas"]) == ("current", 1)


def test_a_missing_workload_is_an_error(check):
    assert check("absent", own("absent"), code=2)["TargetNotFound"]["level"] == "error"


def test_a_neighbours_fault_in_the_cluster_does_not_fail_a_file(api, check):
    api.apply([resource("ManagedApp", "zz-broken", APP | {"poolRef": {"name": "p"}}, "preflight")])
    assert "zz-broken" not in check("sound", own("sound"), text=True)


def test_a_rival_and_missing_rights_are_warnings_in_shadow_mode_and_errors_when_active(api, check):
    operator = workload("preflight", "operator", 0, web_container())
    operator["metadata"]["labels"] = {"app.kubernetes.io/name": "apportion"}
    api.apply([operator])
    api.kubectl("-n", "preflight", "autoscale", "deploy/meshed", "--max=3")
    try:
        for mode, code, level in (("Shadow", 0, "warning"), ("Active", 2, "error")):
            found = check("meshed", {"preset": "istio"}, code=code, mode=mode)
            assert [found[reason]["level"] for reason in ("RivalAutoscaler", "MissingPermission")] == [level, level]
        api.kubectl("-n", "preflight", "create", "role", "scale", "--verb=patch", "--resource=deployments/scale")
        api.kubectl(
            "-n", "preflight", "create", "rolebinding", "scale", "--role=scale", "--serviceaccount=preflight:default"
        )
        assert "MissingPermission" not in check("meshed", {"preset": "istio"})
    finally:
        api.kubectl("-n", "preflight", "delete", "deploy/operator", "hpa/meshed")


def test_another_prometheus_gets_the_users_token_and_not_the_pools_secret(api, check, tmp_path):
    source = {"url": "http://127.0.0.1:1", "secretRef": {"name": "login"}}
    app = APP | {"poolRef": {"name": "p"}, "scaleTargetRef": {"kind": "Deployment", "name": "sound"}}
    documents = [resource("CapacityPool", "p", {"capacity": {"cpu": 9}, "prometheus": source})]
    documents += [
        resource("SLACurve", "interactive", CURVE, "preflight"),
        resource("ManagedApp", "a", app, "preflight"),
    ]
    (tmp_path / "apps.yaml").write_text(yaml.safe_dump_all(documents))
    with faulty_server() as server:
        server.reply = lambda _: (401, "")
        options = [f"--kubeconfig={api.kubeconfig}", f"--prometheus={server.url}"]
        done = apportion("check", tmp_path / "apps.yaml", *options, code=2, env={"APPORTION_PROMETHEUS_TOKEN": "t0ken"})
        assert server.headers["Authorization"] == "Bearer t0ken"
    assert "HTTP 401" in done.stderr
    assert "t0ken" not in done.stdout + done.stderr
