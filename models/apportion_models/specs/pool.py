"""CapacityPool: what there is to share, what it costs, and who may join."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field

from apportion_models.specs.base import (
    LabelSelector,
    ObjectName,
    Price,
    Quantities,
    Reference,
    Rule,
    Seconds,
    SecondsOrZero,
    Spec,
    exactly_one_of,
)

_HEADER_NAME = "^[A-Za-z0-9_-]+$"
DEFAULT_PRICES_PER_HOUR: dict[str, float] = {"cpu": 0.04, "memory": 0.005, "nvidia.com/gpu": 2}


class PrometheusSpec(Spec):
    url: str = Field(max_length=2048, pattern=r"^https?://[^\s/?#@]+(/[^\s?#]*)?$")
    """The server's address, with any path prefix and without credentials."""
    window_seconds: Seconds = Field("60s", alias="window", validate_default=True)
    """The range over which every rate is computed. Make it at least four scrape intervals."""
    timeout_seconds: Seconds | None = Field(None, alias="timeout")
    """How long one round of decisions waits for its queries. The default is two thirds of the pool's interval."""
    query_delay_seconds: SecondsOrZero | None = Field(None, alias="queryDelay")
    """Moves all queries this far back in time, for samples that arrive late. With or without it, the operator measures
    each app's remaining delay, and allows for up to one window of it."""
    namespace_label: str = Field("namespace", max_length=128, pattern=r"^([a-zA-Z_][a-zA-Z0-9_]*)?$")
    """The label that holds a series' namespace. An app reads only series of its own namespace, unless this is ""."""
    secret_ref: Reference | None = None
    """A Secret in the operator's namespace with which to log in. Its keys may be token, username, password, ca.crt,
    tls.crt, tls.key and header.NAME."""
    headers: dict[str, Annotated[str, Field(max_length=1024, pattern=r"^[!-~]([ -~]*[!-~])?$")]] | None = Field(
        None, max_length=16
    )
    """HTTP headers to send that need not be kept secret, such as X-Scope-OrgID."""

    rules = (
        Rule(
            "must be at most 1h",
            "!has(self.queryDelay) || duration(self.queryDelay) <= duration('1h')",
            lambda spec: (spec.query_delay_seconds or 0) <= 3600,
            "queryDelay",
        ),
        Rule(
            "keys must be header names, and Authorization belongs in the Secret",
            f"!has(self.headers) || self.headers.all(k, k.matches('{_HEADER_NAME}')"
            " && !k.matches('(?i)^authorization$'))",
            lambda spec: all(
                re.fullmatch(_HEADER_NAME, k) and k.lower() != "authorization" for k in spec.headers or ()
            ),
            "headers",
        ),
    )


class Tenant(Spec):
    namespace_selector: LabelSelector
    """The namespaces that this entry admits. An empty selector admits all."""
    max_value_per_hour: Price | None = None
    """Keeps a team from winning capacity by inflating its penalties. If the most that a namespace's apps can lose per
    hour adds up to more than this, their SLACurves are scaled down to fit."""
    max_resources: Quantities | None = None
    """The most resources that the apps and routed Jobs of each namespace are given, even if their
    minReplicas ask for more."""
    allow_raw_queries: bool = True
    """With false, an app may not have PromQL of its own, with which it could read other namespaces' series."""


class BurstTier(Spec):
    capacity: Quantities
    """The most resources that the node autoscaler may add at this price."""
    price_per_hour: dict[str, Price] = Field(default_factory=dict, max_length=16)
    """The full prices of these nodes per core, GiB and device. A resource that is not listed has the pool's price."""
    startup_seconds: Seconds = Field("3m", alias="startupTime", validate_default=True)
    """How long a Pending pod waits until the node autoscaler has added one of these nodes."""


class CapacityPoolSpec(Spec):
    """Capacity that applications share, and the Prometheus that measures them."""

    capacity: Quantities | None = None
    """The resources to share, such as cpu, memory or nvidia.com/gpu."""
    node_selector: LabelSelector | None = None
    """Selects nodes, in place of a fixed capacity. The pool shares what other pods leave free on them."""
    price_per_hour: dict[str, Price] = Field(DEFAULT_PRICES_PER_HOUR, max_length=16)
    """Prices per core, per GiB and per device. A resource that is not listed is free."""
    burst: list[BurstTier] | None = Field(None, max_length=8)
    """The capacity that a node autoscaler may add beyond the pool's own, in tiers of one price each. List the cheapest
    tier first."""
    policy: Literal["Hybrid", "Queueing"] = "Hybrid"
    """With Hybrid, a trained model decides once it has been promoted, that is, put in charge. With Queueing, only the
    built-in models ever scale apps and route Jobs."""
    promotion: Literal["Automatic", "Manual"] = "Automatic"
    """With Automatic, the trainer puts a model in charge once it has proved better. With Manual, the model waits for
    `apportion models promote`."""
    interval_seconds: Seconds = Field("15s", alias="interval", validate_default=True)
    """The time from one round of decisions to the next."""
    suspend: bool = False
    """With true, the operator scales no workload and routes no Job in this pool. It still makes recommendations."""
    prometheus: PrometheusSpec
    """Where the apps' metrics are read."""
    tenants: list[Tenant] | None = Field(None, min_length=1, max_length=64)
    """The namespaces that may use the pool, and their caps. A namespace gets the first entry that matches it. Without
    this list, every namespace may use the pool, with no cap."""
    pinned_routing_model: ObjectName | None = None
    """The trained RoutingModel that routes Jobs, even if another is promoted. With "hand-index", the built-in formula
    routes them. While this is set, no new model is tried on live Jobs."""

    rules = (
        exactly_one_of("capacity", "node_selector"),
        Rule(
            "must be at least 1s",
            "duration(self.interval) >= duration('1s')",
            lambda spec: spec.interval_seconds >= 1,
            "interval",
        ),
        Rule(
            "must be at least as long as interval, or traffic between ticks goes unseen",
            "duration(self.prometheus.window) >= duration(self.interval)",
            lambda spec: spec.prometheus.window_seconds >= spec.interval_seconds,
            "prometheus.window",
        ),
    )

    @property
    def timeout_seconds(self) -> float:
        return self.prometheus.timeout_seconds or self.interval_seconds * 2 / 3

    @property
    def node_patience_seconds(self) -> float:
        """How long a pod may wait for a rented node before none is expected. It is 0 without `burst`."""
        slowest = max((tier.startup_seconds for tier in self.burst or ()), default=0)
        return slowest and 2 * slowest + self.prometheus.window_seconds

    @property
    def routes_by_rule(self) -> bool:
        return self.policy == "Queueing"

    def repriced(self, factor: float) -> Self:
        def prices(part: Self | BurstTier) -> dict[str, object]:
            return {"price_per_hour": {resource: factor * price for resource, price in part.price_per_hour.items()}}

        burst = self.burst and [tier.model_copy(update=prices(tier)) for tier in self.burst]
        return self.model_copy(update=prices(self) | {"burst": burst})

    def tenant_for(self, namespace_labels: Mapping[str, str]) -> Tenant | None:
        """The entry that admits a namespace, or None when it may not join."""
        if self.tenants is None:
            return UNCAPPED
        return next((t for t in self.tenants if t.namespace_selector.matches(namespace_labels)), None)


UNCAPPED = Tenant.model_validate({"namespaceSelector": {}})
