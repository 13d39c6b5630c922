"""Load and write models. The operator only loads. Each change is one API call, so none can half happen."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pydantic import ValidationError

from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import ApiError, Json, Kube
from apportion_models.curves.learned.codec import decode
from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain.model_lifecycle import Model, ModelRecord
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.errors import InputError
from apportion_models.specs import API_VERSION, GROUP
from apportion_models.specs.model import ScalingModelSpec
from apportion_models.specs.routing import POOL_LABEL, RoutingModelSpec, Verdict
from apportion_models.units import timestamp

_MAX_LABEL_CHARACTERS = 63


class ModelResource(NamedTuple):
    """The names in which ScalingModels and RoutingModels differ."""

    kind: str
    owner_plural: str
    owner_label: str
    pin_field: str

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"


SCALING_MODELS = ModelResource("ScalingModel", "managedapps", f"{GROUP}/app", "pinnedModel")
ROUTING_MODELS = ModelResource("RoutingModel", "capacitypools", POOL_LABEL, "pinnedRoutingModel")


def _key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}".lstrip("/")


def _promotion_time(entries: Sequence[ModelRecord[Model]]) -> str:
    """After every earlier promotion, even if this machine's clock is behind the one that made it."""
    earlier: list[datetime] = [
        datetime.fromisoformat(entry.spec.promoted_at) for entry in entries if entry.spec.promoted_at
    ]
    moment = max([datetime.now(UTC), *(time + timedelta(seconds=1) for time in earlier)])
    return timestamp(moment.timestamp())


class ModelStore:
    """Reads and writes ScalingModels or RoutingModels, which live in the API server as resources."""

    def __init__(self, kube: Kube, resource: ModelResource = SCALING_MODELS) -> None:
        self._kube, self._resource = kube, resource

    def load(self, namespace: str, name: str) -> ServedModel | Problem:
        try:
            body = self._kube.get(api_path(API_VERSION, "scalingmodels", namespace, name))
            return decode(name, ScalingModelSpec.model_validate(body["spec"]))
        except (ApiError, ValidationError) as error:
            return Problem(Reason.MODEL_UNREADABLE, f"Cannot read ScalingModel {name}: {error}.")

    def create(
        self, namespace: str, owner: str, spec: Model, others: Sequence[ModelRecord[Model]], *, promote: bool = False
    ) -> ModelRecord[Model]:
        """It has no owner reference: after a restore from backup, that would have it deleted."""
        resource = self._resource
        if promote:
            spec = spec.model_copy(update={"promoted_at": _promotion_time(others)})
        name = f"{owner[:220].rstrip('.-')}-{datetime.now(UTC):%Y%m%d-%H%M}-{secrets.token_hex(2)}"
        body = {
            "apiVersion": API_VERSION,
            "kind": resource.kind,
            "metadata": {"name": name, "labels": {resource.owner_label: owner[:_MAX_LABEL_CHARACTERS].rstrip(".-")}},
            "spec": spec.model_dump(mode="json", by_alias=True, exclude_none=True),
        }
        try:
            self._kube.create(api_path(API_VERSION, resource.plural, namespace), body)
        except ApiError as error:
            raise InputError(f"Cannot create a {resource.kind} for {_key(namespace, owner)}: {error}.") from error
        return ModelRecord(name, spec)

    def promote(self, namespace: str, name: str, others: Sequence[ModelRecord[Model]]) -> None:
        self._change(
            self._resource.plural, namespace, name, {"promotedAt": _promotion_time(others), "rolledBack": False}
        )

    def record_verdict(
        self, name: str, verdict: Verdict, others: Sequence[ModelRecord[RoutingModelSpec]], *, promote: bool
    ) -> None:
        promotion = {"promotedAt": _promotion_time(others)} if promote else {}
        self._change(self._resource.plural, "", name, {"verdict": verdict.model_dump(by_alias=True), **promotion})

    def roll_back(self, namespace: str, name: str) -> None:
        self._change(self._resource.plural, namespace, name, {"rolledBack": True})

    def pin(self, namespace: str, owner: str, name: str | None) -> None:
        self._change(self._resource.owner_plural, namespace, owner, {self._resource.pin_field: name})

    def delete(self, namespace: str, name: str, resource_version: str) -> None:
        """Unless it has changed since it was listed, as by a promotion."""
        try:
            self._kube.delete(api_path(API_VERSION, self._resource.plural, namespace, name), resource_version)
        except ApiError as error:
            if error.status not in (404, 409):
                raise InputError(
                    f"Cannot delete the old {self._resource.kind} {_key(namespace, name)}: {error}."
                ) from error

    def _change(self, plural: str, namespace: str, name: str, spec: Json) -> None:
        try:
            self._kube.patch(api_path(API_VERSION, plural, namespace, name), {"spec": spec})
        except ApiError as error:
            raise InputError(f"Cannot change {plural} {_key(namespace, name)}: {error}.") from error
