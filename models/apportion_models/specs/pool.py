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
    """The range of every rate. Make it at least four scrape intervals."""
    timeout_seconds: Seconds | None = Field(None, alias="timeout")
    """How long a tick waits for its queries. The default is two thirds of the pool's interval."""
    query_delay_seconds: SecondsOrZero | None = Field(None, alias="queryDelay")
    """How late samples arrive. Without it, each app's delay is measured, up to one window. With it, any further one."""
    namespace_label: str = Field("namespace", max_length=128, pattern=r"^([a-zA-Z_][a-zA-Z0-9_]*)?$")
    """The label that is matched against each app's namespace, so that namespaces never mix. "" is none."""
    secret_ref: Reference | None = None
    """A Secret beside the operator, with token, username, password, ca.crt, tls.crt, tls.key or header.NAME."""
    headers: dict[str, Annotated[str, Field(max_length=1024, pattern=r"^[!-~]([ -~]*[!-~])?$")]] | None = Field(
        None, max_length=16
    )
    """Headers that are no secret, such as X-Scope-OrgID."""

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
    """A cap, for each namespace, on the sum of its apps' value ranges (best less worst)."""
    max_resources: Quantities | None = None
    """A cap, for each namespace, on what its apps are given. It binds their minReplicas too."""
    allow_raw_queries: bool = True
    """False refuses apps with PromQL of their own, which could read any namespace's series."""


class BurstTier(Spec):
    capacity: Quantities
    """The most that this tier adds."""
    price_per_hour: dict[str, Price] = Field(default_factory=dict, max_length=16)
    """Its full prices per core, per GiB and per device. A resource that is not listed has the pool's price."""
    startup_seconds: Seconds = Field("3m", alias="startupTime", validate_default=True)
    """How long a pod waits for one of its nodes."""


class CapacityPoolSpec(Spec):
    """Capacity that applications share, and the Prometheus that measures them."""

    capacity: Quantities | None = None
    """The resources to share, such as cpu, memory or nvidia.com/gpu."""
    node_selector: LabelSelector | None = None
    """Instead of capacity: share what these nodes have left after other pods."""
    price_per_hour: dict[str, Price] = Field(DEFAULT_PRICES_PER_HOUR, max_length=16)
    """Prices per core, per GiB and per device. A resource that is not listed is free."""
    burst: list[BurstTier] | None = Field(None, max_length=8)
    """What a node autoscaler may add beyond capacity or today's nodes, cheapest first."""
    policy: Literal["Hybrid", "Queueing"] = "Hybrid"
    """Queueing always uses the queueing models and the hand index. Hybrid uses them until a model is promoted."""
    promotion: Literal["Automatic", "Manual"] = "Automatic"
    """Whether a model that proves better is promoted by the trainer, or waits for `apportion models promote`."""
    interval_seconds: Seconds = Field("15s", alias="interval", validate_default=True)
    """The time between decisions."""
    suspend: bool = False
    """True stops every write to workloads. Recommendations go on."""
    prometheus: PrometheusSpec
    """Where the apps' metrics are read."""
    tenants: list[Tenant] | None = Field(None, min_length=1, max_length=64)
    """Who may join; a namespace takes the first entry that matches. Without it all may join, uncapped."""
    pinned_routing_model: ObjectName | None = None
    """The RoutingModel that routes Jobs, whichever is promoted, or "hand-index" for none. A pin also stops trials."""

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
