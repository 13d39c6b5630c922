"""Load and write ScalingModels. The operator only loads. Each change is one API call, so none can half happen."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from pydantic import ValidationError

from apportion_controller.cache import api_path
from apportion_controller.kube import ApiError, Json, Kube
from apportion_controller.status import timestamp
from apportion_models.errors import InputError
from apportion_models.learned.codec import decode
from apportion_models.learned.model import ServedModel
from apportion_models.learned.succession import Entry
from apportion_models.observation import Problem
from apportion_models.specs import API_VERSION, GROUP
from apportion_models.specs.model import ScalingModelSpec

APP_LABEL = f"{GROUP}/app"
_MAX_LABEL_CHARACTERS = 63


def _promotion_time(entries: Sequence[Entry]) -> str:
    """After every earlier promotion, even if this machine's clock is behind the one that made it."""
    earlier = [datetime.fromisoformat(entry.spec.promoted_at) for entry in entries if entry.spec.promoted_at]
    moment = max([datetime.now(UTC), *(time + timedelta(seconds=1) for time in earlier)])
    return timestamp(moment.timestamp())


class Registry:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    def load(self, namespace: str, name: str) -> ServedModel | Problem:
        try:
            body = self._kube.get(api_path(API_VERSION, "scalingmodels", namespace, name))
            return decode(name, ScalingModelSpec.model_validate(body["spec"]))
        except (ApiError, ValidationError) as error:
            return Problem("ModelUnreadable", f"Cannot read ScalingModel {name}: {error}.")

    def create(self, namespace: str, spec: ScalingModelSpec, others: Sequence[Entry], *, promote: bool) -> Entry:
        """It has no owner reference: after a restore from backup, that would have it deleted."""
        app = spec.app_ref.name
        if promote:
            spec = spec.model_copy(update={"promoted_at": _promotion_time(others)})
        name = f"{app[:220].rstrip('.-')}-{datetime.now(UTC):%Y%m%d-%H%M}-{secrets.token_hex(2)}"
        body = {
            "apiVersion": API_VERSION,
            "kind": "ScalingModel",
            "metadata": {"name": name, "labels": {APP_LABEL: app[:_MAX_LABEL_CHARACTERS].rstrip(".-")}},
            "spec": spec.model_dump(mode="json", by_alias=True, exclude_none=True),
        }
        try:
            self._kube.create(api_path(API_VERSION, "scalingmodels", namespace), body)
        except ApiError as error:
            raise InputError(f"Cannot create a ScalingModel for {namespace}/{app}: {error}.") from error
        return Entry(name, spec)

    def promote(self, namespace: str, name: str, others: Sequence[Entry]) -> None:
        self._change("scalingmodels", namespace, name, {"promotedAt": _promotion_time(others), "rolledBack": False})

    def roll_back(self, namespace: str, name: str) -> None:
        self._change("scalingmodels", namespace, name, {"rolledBack": True})

    def pin(self, namespace: str, app: str, name: str | None) -> None:
        self._change("managedapps", namespace, app, {"pinnedModel": name})

    def delete(self, namespace: str, name: str, resource_version: str) -> None:
        """Unless it has changed since it was listed, as by a promotion."""
        try:
            self._kube.delete(api_path(API_VERSION, "scalingmodels", namespace, name), resource_version)
        except ApiError as error:
            if error.status not in (404, 409):
                raise InputError(f"Cannot delete the old ScalingModel {namespace}/{name}: {error}.") from error

    def _change(self, plural: str, namespace: str, name: str, spec: Json) -> None:
        try:
            self._kube.patch(api_path(API_VERSION, plural, namespace, name), {"spec": spec})
        except ApiError as error:
            raise InputError(f"Cannot change {plural} {namespace}/{name}: {error}.") from error
