"""What `apportion check` makes of an app's series, against the real API server and a real Prometheus."""

import json
import math
import textwrap
import time

import pytest
import yaml

from apportion_loadgen.workloads import web_container, workload
from apportion_testing.backfill import write
from support.command import apportion
from support.servers import query_server
from support.sources import growing, histogram, lines, series
from support.specs import resource

NAMESPACE, STEP, STEPS = "advice", 15, 100
COARSE, FINE = (0.1, 0.5, 1, math.inf), (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, math.inf)
PROBES = {"/alive": (1, 0.002, 0), "/metrics": (1 / STEP, 0.004, 0)}
EXPORT = "/export/{id}"


def instrumented(name, routes, **more):
    """As FastAPI's instrumentator has them. Each route has a rate, a mean latency and a share of failures."""
    own = {"namespace": NAMESPACE, "app": name, "pod": f"{name}-7d9f8b6c5d-x2x4z"} | more
    for handler, (rate, mean, failed) in routes.items():
        yield from histogram("http_request_duration_seconds", own | {"handler": handler}, rate, mean, edges=COARSE)
        for status, share in (("2xx", 1 - failed), ("5xx", failed)):
            yield series("http_requests_total", own | {"handler": handler, "status": status}, rate * share)
    total = sum(rate for rate, *_ in routes.values())
    mean = sum(rate * mean for rate, mean, _ in routes.values()) / total
    yield from histogram("http_request_duration_highr_seconds", own, total, mean, edges=FINE)


def behind_traefik(service, rate, mean):
    labels = {"namespace": "traefik", "service": "traefik", "exported_service": service, "code": "200"}
    return histogram("traefik_service_request_duration_seconds", labels, rate, mean, edges=(0.1, 0.5, 1.2, 5, math.inf))


def own(name):
    return {"histogram": "http_request_duration_seconds", "matchLabels": {"app": name}}


MIXED = {"/orders": (9, 0.04, 0.1), EXPORT: (1, 1.5, 0)} | PROBES
SOUND = {"/orders": (50, 0.06, 0)}
PUSHED = {"service_namespace": NAMESPACE, "service_name": "pushed", "http_response_status_code": "200"}
# By name: the app's series, and the block that it starts from.
APPS = {
    "mixed": ([*instrumented("mixed", MIXED)], own("mixed")),
    "proxied": (
        [*instrumented("proxied", MIXED), *behind_traefik("advice-proxied-80@kubernetes", 10, 0.188)],
        {"preset": "traefik"},
    ),
    "forked": (
        [*instrumented("forked", SOUND), *behind_traefik("advice-forked-80@kubernetes", 200, 0.06)],
        {"preset": "fastapi"},
    ),
    "guessed": ([*instrumented("guessed", MIXED)], {"preset": "opentelemetry"}),
    "idle": ([*instrumented("idle", PROBES)], own("idle")),
    "unrouted": (
        [*instrumented("unrouted", PROBES)],
        own("unrouted") | {"histogram": "http_request_duration_highr_seconds"},
    ),
    "slow": ([*instrumented("slow", {"/report": (40, 0.8, 0)} | PROBES)], {"preset": "fastapi"}),
    "overloaded": ([*instrumented("overloaded", {"/a": (40, 3, 0), "/b": (5, 0.02, 0)})], {"preset": "fastapi"}),
    "coarse": (
        [line for line in instrumented("coarse", {"/a": (40, 0.8, 0)}) if "highr" not in line],
        {"preset": "fastapi"},
    ),
    "popular": ([*instrumented("popular", {"/alive": (40, 0.06, 0)})], {"preset": "fastapi"}),
    "pair": ([line for n in "01" for line in instrumented("pair", SOUND, prometheus_replica=n)], {"preset": "fastapi"}),
    "twins": ([line for n in "ab" for line in instrumented("twins", SOUND, zone=n)], {"preset": "fastapi"}),
    "named": ([*behind_traefik("advice-named-http-web@kubernetes", 50, 0.04)], {"preset": "traefik"}),
    "routed": (
        [*behind_traefik("advice-front-door-aa40b8fe5bcc6c85a86f@kubernetescrd", 50, 0.04)],
        {"preset": "traefik"},
    ),
    "pushed": ([*histogram("http_server_request_duration_seconds", PUSHED, 50, 0.04)], {"preset": "opentelemetry"}),
    "unpromoted": (
        [*histogram("kn_serving_invocation_duration_seconds", {"job": "x"}, 5, 0.04)],
        {"preset": "knative"},
    ),
    "escaping": ([*instrumented("escaping", {"/a": (9, 0.04, 0), "/\x1b[2J(": (1, 2, 0)})], {"preset": "fastapi"}),
    "dashboard": (
        [*instrumented("dashboard", {"/api/v1/metrics": (300, 0.06, 0), "/a": (2, 0.06, 0)})],
        {"preset": "fastapi"},
    ),
    "narrowed": (
        [*instrumented("narrowed", {"/a": (10, 0.06, 0), "/poll": (90, 0.06, 0)})],
        {"preset": "opentelemetry", "whenEmpty": "Idle", "exclude": [{"label": "handler", "regex": "/poll"}]},
    ),
    "crowded": (
        [*instrumented("crowded", SOUND | {f"/export/{number:040}": (0.1, 3, 0) for number in range(30)})],
        {"preset": "fastapi"},
    ),
    "sound": ([*lines("istio", NAMESPACE, "sound", 50, 0.04, 1)], {"preset": "istio"}),
}


@pytest.fixture(scope="module")
def check(api, tmp_path_factory):
    api.kubectl("create", "namespace", NAMESPACE)
    container = web_container() | {"readinessProbe": {"httpGet": {"path": "/alive", "port": 80}, "periodSeconds": 1}}
    manifests = [workload(NAMESPACE, name, 1, container) for name in APPS]
    for manifest in manifests:
        manifest["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "none"}
    service = {"selector": {"app": "named"}, "ports": [{"name": "http-web", "port": 80}]}
    metadata = {"name": "named", "namespace": NAMESPACE}
    api.apply([*manifests, {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}])

    def run(blocks, *options, code=0):
        """Each run has a Prometheus of its own, since its samples must be new."""
        folder, exposition = tmp_path_factory.mktemp("advice"), [line for name in blocks for line in APPS[name][0]]
        with query_server("prometheus-2.34", folder) as server:
            write(server.url, growing(exposition, STEPS + 20, STEP), time.time() - STEPS * STEP, STEP, ended=False)
            curve = {"percentile": 95, "objective": {"latency": "500ms", "penaltyPerHour": 20}}
            documents = [resource("SLACurve", "c", curve, NAMESPACE)]
            for name, metrics in blocks.items():
                spec = {"poolRef": {"name": "p"}, "slaRef": {"name": "c"}, "maxReplicas": 9, "metrics": metrics}
                documents.append(
                    resource(
                        "ManagedApp", name, spec | {"scaleTargetRef": {"kind": "Deployment", "name": name}}, NAMESPACE
                    )
                )
            (folder / "apps.yaml").write_text(yaml.safe_dump_all(documents))
            options = [f"--kubeconfig={api.kubeconfig}", f"--prometheus={server.url}", *options]
            return apportion("check", folder / "apps.yaml", *options, code=code).stdout

    yield run
    api.kubectl("delete", "namespace", NAMESPACE, "--wait=false")


def by_app(output):
    subjects = json.loads(output)["subjects"][1:]
    for subject in subjects:
        subject["found"] = {}
        for finding in subject["findings"]:
            subject["found"][finding["reason"]] = f"{subject['found'].get(finding['reason'], '')}{finding['message']}"
    return {subject["name"].partition("/")[2]: subject for subject in subjects}


@pytest.fixture(scope="module")
def first(check):
    return by_app(check({name: metrics for name, (_, metrics) in APPS.items()}, "--json", code=2))


@pytest.fixture(scope="module")
def pasted(check, first):
    return by_app(
        check({name: app["suggestedMetrics"] for name, app in first.items() if app["suggestedMetrics"]}, "--json")
    )


@pytest.mark.slow
def test_routes_are_listed_and_the_block_leaves_out_probes_and_the_slow_route_and_names_the_failure_counter(first):
    app = first["mixed"]
    assert [(row["route"], row["kind"]) for row in app["routes"]] == [
        ("/orders", "load"),
        ("/alive", "probe"),
        (EXPORT, "slow"),
        ("/metrics", "probe"),
    ]
    assert (app["routes"][0]["share"], app["routes"][0]["meanLatencySeconds"]) == pytest.approx(
        (9 / 11.07, 0.04), rel=0.01
    )
    assert app["suggestedMetrics"] == own("mixed") | {
        "exclude": [{"label": "handler", "regex": r"/alive|/export/\{id\}|/metrics"}],
        "failures": {"counter": "http_requests_total", "label": "status", "regex": "5.."},
    }
    assert "NotConfigured" not in app["found"]
    assert "highr_seconds is finer, with 13 buckets, up to 10s. It cannot leave out" in app["found"]["BetterHistogram"]


@pytest.mark.parametrize("name", ["mixed", "proxied", "guessed"])
def test_the_pasted_block_reads_the_true_load(pasted, name):
    assert pasted[name]["found"]["Reading"] == "9.0 requests/s, p95 120ms, 10% failing."


def test_with_the_pasted_block_nothing_more_is_suggested(pasted):
    assert {"mixed", "pair", "named", "pushed", "slow"} <= pasted.keys()
    assert {name: app["suggestedMetrics"] for name, app in pasted.items() if app["suggestedMetrics"]} == {}


@pytest.mark.parametrize("name", ["idle", "unrouted"])
def test_no_objective_is_suggested_from_probes(first, name):
    assert first[name]["found"].keys() & {"TooLittleTraffic", "SuggestedObjective"} == {"TooLittleTraffic"}
    assert "samples 60s of traffic for every 5 minutes" in first[name]["found"]["TooLittleTraffic"]


def test_a_block_that_reads_a_neighbours_pods_too_is_warned_of(check):
    unlabelled = {"histogram": "http_request_duration_seconds"}
    alone = by_app(check({"mixed": unlabelled}, "--json"))
    assert "AmbiguousData" not in alone["mixed"]["found"]
    together = by_app(check({"mixed": unlabelled, "popular": own("popular")}, "--json"))
    assert "such as those of 'popular-7d9f8b6c5d-x2x4z'" in together["mixed"]["found"]["AmbiguousData"]
    assert "AmbiguousData" not in together["popular"]["found"]


def test_latency_beyond_the_last_bucket_gives_no_figure_and_the_finer_histogram_is_proposed(first):
    assert first["slow"]["suggestedMetrics"]["histogram"] == "http_request_duration_highr_seconds"
    assert first["slow"]["suggestedMetrics"]["failures"]["counter"] == "http_requests_total"
    assert (
        "usually over 1s, which misses its objective. The histogram has no"
        in first["coarse"]["found"]["ObjectiveMissed"]
    )


@pytest.mark.parametrize("name", ["overloaded", "popular", "dashboard", "sound"])
def test_the_bulk_of_the_traffic_is_never_excluded(first, name):
    assert "exclude" not in (first[name]["suggestedMetrics"] or {})
    assert "Reading" in first[name]["found"]


def test_one_copy_of_a_pair_is_picked_and_equal_series_under_an_unknown_label_are_warned_of(first, pasted):
    assert first["pair"]["suggestedMetrics"]["matchLabels"] == {"prometheus_replica": "0"}
    assert pasted["pair"]["found"]["Reading"].startswith("50.0 requests/s")
    assert "differ in zone" in first["twins"]["found"]["AmbiguousData"]


def test_the_users_own_settings_carry_over_and_no_histogram_is_proposed_that_would_lose_them(first):
    assert first["narrowed"]["suggestedMetrics"] == APPS["narrowed"][1] | {"preset": "fastapi"}


def test_more_slow_routes_than_one_regex_holds_are_all_excluded(pasted):
    assert pasted["crowded"]["found"]["Reading"].startswith("50.0 requests/s")


def test_pods_that_count_fewer_requests_than_their_proxy_sends_are_warned_of(first):
    assert "4.0 times as many requests" in first["forked"]["found"]["PartialData"]
    assert "PartialData" not in first["proxied"]["found"]


def test_series_under_other_names_get_the_exact_setting_or_the_nearest_names(first, pasted):
    assert first["named"]["suggestedMetrics"] == {"preset": "traefik", "reportedAs": "named-http"}
    assert pasted["pushed"]["found"]["Reading"].startswith("50.0 requests/s")
    assert "front-door" in first["routed"]["found"]["NoData"]
    assert "promote" in first["unpromoted"]["found"]["NoData"]
    assert first["routed"]["suggestedMetrics"] is None


def test_the_printed_block_is_yaml_to_paste_and_a_routes_escapes_stay_text(check, first):
    text = check({"escaping": APPS["escaping"][1]})
    assert "\x1b" not in text
    assert "(always slow)" in text
    block = text.partition("  Use this as spec.metrics:\n")[2].rpartition("The check found")[0]
    assert yaml.safe_load(textwrap.dedent(block)) == {"metrics": first["escaping"]["suggestedMetrics"]}
    assert "9.0 requests/s" in first["escaping"]["found"]["SuggestedMetrics"]
