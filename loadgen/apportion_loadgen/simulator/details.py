"""A workload's `details`: the ways in which real pods, balancers and callers differ from a plain queue."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from apportion_models.specs.base import Seconds, Spec
from apportion_models.units import parse_amount

Millicores = Annotated[int, BeforeValidator(lambda cpu: parse_amount("cpu", cpu))]


class RouteSpec(Spec):
    share: float = Field(gt=0, lt=1)
    factor: float = Field(ge=0.001, le=1000)


class LongLivedSpec(Spec):
    share: float = Field(gt=0, le=1)
    seconds: Seconds = Field(alias="duration")


class DetailsSpec(Spec):
    limit_millicores: Millicores | None = Field(None, alias="cpuLimit", gt=0)
    busy_millicores: Millicores | None = Field(None, alias="busyCpu", gt=0)
    idle_millicores: Millicores = Field(0, alias="idleCpu", ge=0)
    max_in_flight: int | None = Field(None, ge=1)
    routes: tuple[RouteSpec, ...] = Field((), max_length=20)
    probes_per_second: float = Field(0.0, ge=0, le=1000)
    long_lived: LongLivedSpec | None = None
    imbalance: float = Field(0.0, ge=0, lt=1)
    sticky_seconds: Seconds | None = Field(None, alias="stickiness")
    retries: int = Field(0, ge=0, le=10)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.limit_millicores and self.busy_millicores:
            raise ValueError("set cpuLimit or busyCpu, not both: a busy pod uses its limit")
        if sum(route.share for route in self.routes) >= 1:
            raise ValueError("the shares of routes must add up to less than 1, since the main route has the rest")
        return self
