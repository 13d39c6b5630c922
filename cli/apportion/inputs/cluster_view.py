"""The pools and apps as the operator would see them, with a user's manifests laid over the cluster. Read-only."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from apportion.inputs.resources import items_of
from apportion.inputs.validation import Declared
from apportion_controller.capacity.jobs import JobHoldings, job_holdings
from apportion_controller.kube.cache import Cache, Table, api_path
from apportion_controller.kube.client import ApiError, Json, Kube, own_namespace
from apportion_controller.kube.objects import Custom
from apportion_controller.kube.targets import Targets
from apportion_controller.prometheus.client import PrometheusClient
from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.prometheus.credentials import Credentials
from apportion_controller.scaling.observe import Observer, PoolView
from apportion_models.domain.problems import Problem, invalid_spec
from apportion_models.domain.reasons import Reason
from apportion_models.errors import InputError
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import CapacityPoolSpec, PrometheusSpec

TOKEN_VARIABLE = "APPORTION_PROMETHEUS_TOKEN"
# A pool that nobody has declared yet has room for all.
_UNLIMITED = {"cpu": "1M", "memory": "1Pi"}
_AS_NEW = {"uid": "", "generation": 1, "creationTimestamp": "9999-01-01T00:00:00Z"}


@dataclass(frozen=True)
class PoolState:
    """One pool and its apps, as a tick would observe them."""

    name: str
    spec: CapacityPoolSpec
    view: PoolView
    jobs: JobHoldings
    assumed: bool
    """No such pool is declared."""


class ClusterView:
    """Fills the operator's own cache from lists instead of watches, so that a command sees what a tick would."""

    def __init__(self, kube: Kube, manifests: Sequence[Declared], namespace: str | None, url: str | None) -> None:
        """With `url`, every pool reads that Prometheus, as through a port-forward."""
        self.kube, self._cache, self._url = kube, Cache(), url
        self.targets = Targets(kube, self._cache)
        self._assumed_pool = _assumed_pool(url) if url else None
        self._observed: dict[str, PoolState | Problem] = {}
        cache = self._cache
        for table in (cache.pools, cache.slas, cache.apps):
            self._load(table, "" if table is cache.pools else namespace or "", optional=bool(manifests or url))
        for found in manifests:
            self._lay_over(found, namespace)
        self._named = {app.key: app.spec.pool_ref.name for app in manifests if isinstance(app.spec, ManagedAppSpec)}
        if not cache.apps.snapshot():
            where = f" in namespace {namespace}" if namespace else ""
            raise InputError(f"There is no ManagedApp{where}. Name a file of them, as `apportion import` writes.")

        by_nodes = any(pool.spec and pool.spec.node_selector for pool in cache.pools.snapshot().values())
        for cluster_wide in (
            cache.namespace_labels,
            cache.priority_classes,
            cache.device_classes,
            cache.device_slices,
            cache.sites,
            cache.jobs,
        ):
            self._load(cluster_wide, "", optional=True)
        if by_nodes:
            self._load(cache.nodes, "")
            self._load(cache.pods, "")
        for own in {namespace for namespace, _ in (*cache.apps.snapshot(), *cache.jobs.snapshot())}:
            needed: list[Table[Any]] = [*cache.workloads.values(), *[cache.pods] * (not by_nodes)]
            for table in needed:
                self._load(table, own)
            for extra in (
                cache.autoscalers,
                cache.scaled_objects,
                cache.quotas,
                cache.replica_set_owners,
                cache.claims,
                cache.claim_templates,
            ):
                self._load(extra, own, optional=True)

    def _load(self, table: Table[Any], namespace: str, *, optional: bool = False) -> None:
        for body in items_of(self.kube, table.api_version, table.plural, namespace, optional, table.label):
            table.observe(body)

    def _lay_over(self, found: Declared, namespace: str | None) -> None:
        tables: dict[str, Table[Any]] = {
            "CapacityPool": self._cache.pools,
            "SLACurve": self._cache.slas,
            "ManagedApp": self._cache.apps,
        }
        if (table := tables.get(found.kind)) and (not namespace or found.namespace in ("", namespace)):
            identity = _AS_NEW | {"uid": f"{found.kind} {found.key}", "namespace": found.namespace}
            resource = Custom.parse(type(found.spec), found.body | {"metadata": found.body["metadata"] | identity})
            if stored := table.get(found.namespace, found.name):
                resource = replace(resource, created=stored.created, status=stored.status)
            table.put((found.namespace, found.name), 2**63, resource)

    def was_asked_about(self, key: str) -> bool:
        """Manifests that hold apps are about those. Their neighbours in the cluster only take their share."""
        return not self._named or key in self._named

    def pools(self, only: str | None = None) -> Iterator[tuple[str, PoolState | Problem]]:
        """Those that the manifests' apps name. If there are none of these, those that the cluster's name."""
        names = sorted(set(self._named.values()) or {app.pool or "" for app in self._cache.apps.snapshot().values()})
        if only is not None and only not in names:
            raise InputError(f"No ManagedApp names the pool {only}. They name: {', '.join(names)}.")
        for name in [only] if only else names:
            if name not in self._observed:
                self._observed[name] = self._pool(name)
            yield name, self._observed[name]

    def _pool(self, name: str) -> PoolState | Problem:
        pool = known = self._cache.pools.get("", name)
        if pool is None and self._assumed_pool is None:
            return Problem(
                Reason.POOL_NOT_FOUND,
                f"CapacityPool {name} is neither in the files nor to be seen in the cluster. Add it, or name a "
                "Prometheus with --prometheus.",
            )
        pool = pool or Custom.parse(
            CapacityPoolSpec, {"metadata": _AS_NEW | {"name": name}, "spec": self._assumed_pool}
        )
        if (spec := pool.spec) is None:
            return invalid_spec(pool.kind, name, pool.spec_error)
        if self._url:
            # The pool's Secret is for the pool's server, and is not sent to another.
            source = spec.prometheus.model_copy(update={"url": self._url, "secret_ref": None})
            spec = spec.model_copy(update={"prometheus": source})
        view = Observer(self._cache, self.targets).observe(pool, spec, time.time())
        return PoolState(
            name, spec, view, job_holdings(self._cache, name, spec, {}, 0, view.top_priority), known is None
        )

    @cached_property
    def operators(self) -> list[Json] | None:
        """The Deployments of the chart. None if we may not look for them."""
        try:
            pages = self.kube.pages(
                api_path("apps/v1", "deployments"), {"labelSelector": "app.kubernetes.io/name=apportion"}
            )
            return [found for page in pages for found in page["items"]]
        except ApiError:
            return None

    def connection(self, source: PrometheusSpec) -> PrometheusConnection:
        if source.secret_ref:
            namespaces = [found["metadata"]["namespace"] for found in self.operators or ()]
            return PrometheusConnection(self.kube, namespaces[0] if namespaces else own_namespace(self.kube.kubeconfig))
        token = os.environ.get(TOKEN_VARIABLE) if self._url else None
        login = Credentials.of(TOKEN_VARIABLE, {"token": token.encode()}) if token else Credentials()
        if isinstance(login, Problem):
            raise InputError(login.message)
        return PrometheusConnection(login=login)


def connected(connection: PrometheusConnection, source: PrometheusSpec, now: float) -> PrometheusClient | Problem:
    client = connection.connect(source)
    answer = client if isinstance(client, Problem) else client.query("vector(1)", now, 10)
    if not isinstance(answer, Problem):
        return client
    mend = f"forward its port and name it with --prometheus, with any token in {TOKEN_VARIABLE}"
    return Problem(answer.reason, f"{answer.message} From outside the cluster, {mend}.")


def _assumed_pool(url: str) -> Json:
    spec = {"capacity": _UNLIMITED, "prometheus": {"url": url}}
    try:
        CapacityPoolSpec.model_validate(spec)
    except ValidationError:
        raise InputError("--prometheus takes a URL without credentials, such as http://127.0.0.1:9090.") from None
    return spec
