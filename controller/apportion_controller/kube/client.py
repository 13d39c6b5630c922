"""The API server as plain JSON, with a time-out on every call and one kind of error."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import urllib3
import yaml
from kubernetes import client, config

from apportion_controller.kube.kubeconfig_files import within_limits
from apportion_controller.kube.transport import api_client
from apportion_models.errors import InputError
from apportion_models.file_limits import LimitError

Json = dict[str, Any]

FIELD_MANAGER = "apportion"
TIMEOUT_SECONDS = 10
PAGE_SIZE = 250
LOG_IN_AGAIN_SECONDS = 1
# A call is sent again only if it would have this long to be answered.
MIN_ATTEMPT_SECONDS = 1
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        """0 when there was no reply."""


class ApiBusy(ApiError):
    """The API server did not look at the request, and has said when to come back."""

    def __init__(self, pause_seconds: int) -> None:
        super().__init__(429, "the API server is too busy (HTTP 429)")
        self.pause_seconds = max(pause_seconds, 1)


def unreadable(plural: str, error: ApiError) -> InputError:
    """For a command that cannot go on without a list of these."""
    if error.status == 404:
        return InputError(f"The cluster does not know {plural}. Install the CRDs: kubectl apply -f crds/")
    mend = "Try again later" if isinstance(error, ApiBusy) else "Check the kubeconfig and its permissions"
    return InputError(f"Cannot list {plural}: {error}. {mend}.")


def root_cause(error: BaseException) -> str:
    """The innermost error's text. The outer ones add object addresses, which differ on every attempt."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _patiently(attempt: Callable[[float], Json], timeout_seconds: float) -> Json:
    """Wait as a busy API server asks, within the one time-out. Each attempt is given the time that is left."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            return attempt(timeout_seconds)
        except ApiBusy as busy:
            timeout_seconds = deadline - time.monotonic() - busy.pause_seconds
            if timeout_seconds < MIN_ATTEMPT_SECONDS:
                raise
            time.sleep(busy.pause_seconds)


def _find_kubeconfig(given: Path | None) -> str | None:
    """The given file, else $KUBECONFIG, else None for the pod's ServiceAccount, else ~/.kube/config."""
    if named := given or os.environ.get("KUBECONFIG"):
        return str(named)
    return None if "KUBERNETES_SERVICE_HOST" in os.environ else "~/.kube/config"


def load_configuration(kubeconfig: Path | None) -> client.Configuration:
    configuration, path = client.Configuration(), _find_kubeconfig(kubeconfig)
    try:
        if path is None:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
        else:
            with within_limits(path) as checked:
                config.load_kube_config(checked, client_configuration=configuration)  # type: ignore[no-untyped-call]
    except (
        config.ConfigException,
        OSError,
        LimitError,
        TypeError,
        AttributeError,
        ValueError,
        yaml.YAMLError,
    ) as error:
        # A YAML error quotes the file, which may hold a token.
        explained = isinstance(error, config.ConfigException | OSError | LimitError)
        cause = str(error) if explained else "it is not a kubeconfig."
        source = path or "the pod's ServiceAccount"
        raise InputError(f"Cannot log in with {source}: {cause} Name a working file with --kubeconfig.") from error
    configuration.retries = 0  # The next tick is the retry.
    return configuration


def own_namespace(kubeconfig: Path | None) -> str:
    """The pod's, or that of the kubeconfig's context."""
    if (path := _find_kubeconfig(kubeconfig)) is None:
        return _POD_NAMESPACE.read_text().strip() if _POD_NAMESPACE.exists() else "default"
    _, current = config.list_kube_config_contexts(path)  # type: ignore[no-untyped-call]
    return str(current["context"].get("namespace") or "default")


class Kube:
    """Sends requests to the API server. Every write of the operator goes through here."""

    def __init__(
        self, kubeconfig: Path | None, seconds_to_write: Callable[[], float] = lambda: TIMEOUT_SECONDS
    ) -> None:
        """`seconds_to_write` says for how long writing is still safe, so that no write can outlast the Lease."""
        self.kubeconfig, self._seconds_to_write = kubeconfig, seconds_to_write
        self._client, self._logged_in = api_client(load_configuration(kubeconfig)), time.monotonic()
        self.last_reply_date = ""
        """The Date header, which tells the API server's time."""

    def get(
        self, path: str, query: Mapping[str, object] | None = None, timeout_seconds: float = TIMEOUT_SECONDS
    ) -> Json:
        return _patiently(partial(self._call, "GET", path, query or {}, None, ""), timeout_seconds)

    def pages(self, path: str, selectors: Mapping[str, str] | None = None) -> Iterator[Json]:
        """A list in pieces, all from one moment."""
        query: dict[str, object] = {"limit": PAGE_SIZE, **(selectors or {})}
        while True:
            yield (page := self.get(path, query))
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def create(self, path: str, body: Json) -> Json:
        return self._write("POST", path, {}, body, "application/json")

    def patch(
        self, path: str, body: Json | list[Json], *, dry_run: bool = False, timeout_seconds: float = TIMEOUT_SECONDS
    ) -> Json:
        """A merge patch for a dict, a JSON Patch for a list."""
        media = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        query = {"fieldManager": FIELD_MANAGER} | ({"dryRun": "All"} if dry_run else {})
        return self._write("PATCH", path, query, body, media, timeout_seconds)

    def apply(self, path: str, body: Json) -> Json:
        """A server-side apply, which takes the fields over from whoever had them."""
        return self._write(
            "PATCH", path, {"fieldManager": FIELD_MANAGER, "force": "true"}, body, "application/apply-patch+yaml"
        )

    def delete(self, path: str, resource_version: str) -> None:
        self._write("DELETE", path, {}, {"preconditions": {"resourceVersion": resource_version}}, "application/json")

    def _write(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: object,
        media: str,
        timeout_seconds: float = TIMEOUT_SECONDS,
    ) -> Json:
        def attempt(seconds_left: float) -> Json:
            if (seconds := min(self._seconds_to_write(), seconds_left)) <= 0:
                raise ApiError(0, "this operator is not sure of its Lease")
            # The server is told too, or it would finish a write that we had stopped waiting for.
            return self._call(method, path, {**query, "timeout": f"{math.ceil(seconds)}s"}, body, media, seconds)

        return _patiently(attempt, timeout_seconds)

    def _log_in_again(self) -> None:
        """The file may hold a new token by now."""
        if time.monotonic() - self._logged_in > LOG_IN_AGAIN_SECONDS:
            self._logged_in = time.monotonic()
            with suppress(InputError):
                self._client = api_client(load_configuration(self.kubeconfig))

    def _call(
        self, method: str, path: str, query: Mapping[str, object], body: object, media: str, seconds: float
    ) -> Json:
        headers = {"Accept": "application/json"} | ({"Content-Type": media} if media else {})
        request = self._client.param_serialize(
            method, path, None, list(query.items()), headers, body, auth_settings=["BearerToken"]
        )
        try:
            reply = self._client.call_api(*request, _request_timeout=seconds)
            data = reply.read()  # type: ignore[no-untyped-call]
        except (urllib3.exceptions.HTTPError, client.ApiException) as error:
            host = self._client.configuration.host
            raise ApiError(0, f"the API server at {host} cannot be reached: {root_cause(error)}") from error
        self.last_reply_date = reply.response.headers.get("Date", "")
        if reply.status == 401:
            self._log_in_again()
        # Without the header, it is an admission webhook's answer to this one request.
        if reply.status == 429 and (pause := reply.response.headers.get("Retry-After", "")).isdecimal():
            raise ApiBusy(int(pause))
        try:
            document = dict(json.loads(data))
        except (ValueError, TypeError):
            raise ApiError(
                reply.status, f"HTTP {reply.status}: {data[:200].decode(errors='replace').strip()}"
            ) from None
        if reply.status >= 300:
            raise ApiError(reply.status, document.get("message", f"HTTP {reply.status}"))
        return document
