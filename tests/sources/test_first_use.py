"""From an HPA to a right reading, with nothing but `apportion import` and what `apportion check` suggests."""

import json
import re
import textwrap
import time
from contextlib import ExitStack

import numpy as np
import pytest
import yaml

from apportion_loadgen.cluster.prometheus import pods_job
from apportion_loadgen.workloads import PORT, web_container, workload
from apportion_models.units import parse_duration
from support.api import Api
from support.cluster import restricted_namespace
from support.command import apportion
from support.real.apps import uvicorn_options
from support.real.load import Call, http_caller, mixed, one_of_each, send, sending
from support.real.readings import job, only, percentile_bounds, sample_after
from support.real.traefik import ingress, service, traefik
from support.servers import query_server
from support.specs import resource
from support.waiting import until

pytestmark = pytest.mark.slow

NAMESPACE, WINDOW_SECONDS = "newcomer", 30
# Traefik serves the Ingresses of all namespaces, so no other test may use this host.
HOST = "web.newcomer"
EDGES_SECONDS = (0.1, 0.5, 1)
HPA_METRICS = {
    "cpu": {
        "type": "Resource",
        "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}},
    },
    "traefik": {
        "type": "External",
        "external": {
            "metric": {"name": "traefik_service_requests_per_second"},
            "target": {"type": "AverageValue", "averageValue": "20"},
        },
    },
}


@pytest.fixture(scope="module")
def shop(api, tmp_path_factory):
    """A Deployment behind Traefik, under load for over a window. Gives its Prometheus' URL and the sender's log."""
    folder, container = tmp_path_factory.mktemp("first-use"), web_container(startup_seconds=0)
    container["command"] = ["python", *uvicorn_options("with_instrumentator"), "--host=$(POD_IP)", f"--port={PORT}"]
    with ExitStack() as stack:
        api.apply([restricted_namespace(NAMESPACE), workload(NAMESPACE, "web", 1, container, cpu="500m")])
        stack.callback(api.kubectl, "delete", "namespace", NAMESPACE)
        ports = stack.enter_context(traefik(api, folder))
        jobs = [pods_job(api.api.admin), job(ports.metrics, "traefik", namespace="traefik", service="traefik-metrics")]
        server = stack.enter_context(query_server("prometheus-3", folder, jobs))
        api.kubectl("-n", NAMESPACE, "rollout", "status", "deploy/web", "--timeout=2m")
        address = Api(api.kubeconfig).items("pods", NAMESPACE)[0]["status"]["podIP"]
        api.apply([service(NAMESPACE, "web", PORT, address), ingress(NAMESPACE, "web", HOST, number=PORT)])
        user, kubelet = http_caller(ports.web, HOST), http_caller(PORT, address=address)
        until(lambda: user(Call("orders")) == "ok")

        def caller(call):
            """The local cluster stops probing a pod once it is Ready, so the probes are sent from here."""
            return (kubelet if call.route == "healthz" else user)(call)

        calls, scraped = mixed(200, slow=2, probes=2), f'up{{namespace="{NAMESPACE}"}}'
        send(caller, one_of_each(calls))
        log = stack.enter_context(sending(caller, calls))
        sample_after(server, sample_after(server, time.time(), scraped) + WINDOW_SECONDS, scraped)
        yield server.url, log


def suggestion_in(text):
    block = re.search(r"^  Use this as spec\.metrics:\n((?:    .*\n)+)", text, re.MULTILINE)
    return block and yaml.safe_load(textwrap.dedent(block[1]))["metrics"]


@pytest.mark.parametrize("scaled_on", HPA_METRICS)
def test_one_suggestion_leads_to_the_load_that_users_send(api, shop, tmp_path, scaled_on):
    (url, log), kubeconfig, file = shop, f"--kubeconfig={api.kubeconfig}", tmp_path / "apportion.yaml"
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    hpa = {"scaleTargetRef": target, "maxReplicas": 9, "metrics": [HPA_METRICS[scaled_on]]}
    api.apply([resource("HorizontalPodAutoscaler", "web", hpa, NAMESPACE) | {"apiVersion": "autoscaling/v2"}])

    guess = ["--preset=opentelemetry"] if scaled_on == "cpu" else []
    documents = list(yaml.safe_load_all(apportion("import", f"--namespace={NAMESPACE}", kubeconfig, *guess).stdout))
    (app,) = [document for document in documents if document["kind"] == "ManagedApp"]
    source = {"url": url, "window": f"{WINDOW_SECONDS}s"}
    documents.append(resource("CapacityPool", "default", {"capacity": {"cpu": 20}, "prometheus": source}))

    def check(*options, code=0):
        file.write_text(yaml.safe_dump_all(documents))
        output = apportion("check", file, kubeconfig, *options, code=code).stdout
        print(output)
        return output

    # An HPA on CPU names no histogram, and the user's guess matches nothing.
    code = 2 if scaled_on == "cpu" else 0
    suggested = suggestion_in(check(code=code))
    assert suggested
    assert json.loads(check("--json", code=code))["subjects"][-1]["suggestedMetrics"] == suggested

    app["spec"]["metrics"] = suggested
    began, text, ended = time.time(), check(), time.time()
    assert suggestion_in(text) is None
    rate, p95, failing = re.search(r"([\d.]+) requests/s, p95 (\S+), ([\d.]+)% failing\.", text).groups()

    # It read the window that ends at some moment of its run.
    orders = only(list(log), "orders")
    windows = [[s for s in orders if end - WINDOW_SECONDS < s.ended <= end] for end in np.linspace(began, ended)]
    rates = [len(window) / WINDOW_SECONDS for window in windows]
    shares = [100 * np.mean([sent.call.outcome == "failed" for sent in window]) for window in windows]
    print(f"Sent: {np.mean(rates):.1f} requests/s, {np.mean(shares):.1f}% failing.")
    assert 0.9 * min(rates) <= float(rate) <= 1.1 * max(rates)
    assert 0.9 * min(shares) <= float(failing) <= 1.1 * max(shares)
    lows, highs = zip(*(percentile_bounds(window, EDGES_SECONDS) for window in windows), strict=True)
    assert min(lows) <= parse_duration(p95) <= max(highs)
