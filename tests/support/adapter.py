"""Serve external.metrics.k8s.io from a real Prometheus, by a rule written for prometheus-adapter."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import trustme

from apportion_loadgen.cluster.controlplane import direct_session
from apportion_models.units import timestamp

GROUP, VERSION = "external.metrics.k8s.io", "v1beta1"
API = f"{GROUP}/{VERSION}"
SERVICE = {"name": "external-metrics", "namespace": "default"}


def ask(url, path, **parameters):
    with direct_session() as session:
        reply = session.get(f"{url}/api/v1/{path}", params=parameters, timeout=30)
    assert reply.ok, reply.text
    return reply.json()["data"]


def instant(url, query):
    return ask(url, "query", query=query)["result"]


def query_of(rule, metric, namespace, labels):
    """What prometheus-adapter asks on behalf of an HPA in this namespace, whose selector has these labels."""
    (label,) = (name for name, meaning in rule["resources"]["overrides"].items() if meaning["resource"] == "namespace")
    matchers = ",".join(f'{name}="{value}"' for name, value in (labels | {label: namespace}).items())
    return rule["metricsQuery"].replace("<<.Series>>", metric).replace("<<.LabelMatchers>>", matchers)


def _answer(prometheus_url, rule, path):
    address = urlsplit(path)
    offered = {series["metric"]["__name__"] for series in instant(prometheus_url, rule["seriesQuery"])}
    match address.path.removeprefix(f"/apis/{API}").split("/"):
        case [""]:
            common = {"singularName": "", "namespaced": True, "kind": "ExternalMetricValueList", "verbs": ["get"]}
            resources = [common | {"name": name} for name in offered]
            return {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": API, "resources": resources}
        case ["", "namespaces", namespace, metric] if metric in offered:
            (selector,) = parse_qs(address.query)["labelSelector"]
            query = query_of(rule, metric, namespace, dict(pair.split("=") for pair in selector.split(",")))
            items = [
                {"metricName": metric, "metricLabels": series["metric"], "timestamp": timestamp(time), "value": value}
                for series in instant(prometheus_url, query)
                for time, value in [series["value"]]
            ]
            return {"kind": "ExternalMetricValueList", "apiVersion": API, "metadata": {}, "items": items}
    return None


@contextmanager
def external_metrics(cluster, rule):
    """For the local cluster, whose API server can reach loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = _answer(cluster.prometheus_url, rule, self.path)
            with suppress(OSError):
                self.send_response(200 if body else 404)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(body or {}).encode())

        def log_message(self, *_):
            pass

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("{name}.{namespace}.svc".format(**SERVICE)).configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        name, alias = f"{VERSION}.{GROUP}", {"type": "ExternalName", "externalName": "localhost"}
        spec = {"group": GROUP, "version": VERSION, "groupPriorityMinimum": 100, "versionPriority": 100}
        spec["service"] = SERVICE | {"port": server.server_port}
        spec["caBundle"] = base64.b64encode(authority.cert_pem.bytes()).decode()
        registration = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": name}}
        try:
            service = {"apiVersion": "v1", "kind": "Service", "metadata": SERVICE, "spec": alias}
            cluster.apply([service, registration | {"spec": spec}])
            cluster.kubectl("wait", "--for=condition=Available", f"apiservice/{name}", "--timeout=120s")
            yield
        finally:
            # First, since an API that is registered but dead keeps namespaces from being deleted.
            doomed = (f"apiservice/{name}", f"service/{SERVICE['name']}")
            cluster.kubectl("-n", SERVICE["namespace"], "delete", *doomed, "--ignore-not-found")
            server.shutdown()
