"""Queries, with every way of failing turned into a Problem that can go into status."""

import math
import ssl
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import urljoin

import requests
import urllib3
from prometheus_api_client.prometheus_connect import PrometheusConnect
from requests.adapters import HTTPAdapter

from apportion_controller.kube.client import root_cause
from apportion_controller.prometheus.credentials import Credentials
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answer, Sample

PARALLEL_QUERIES = 96
MAX_ERROR_CHARACTERS = 400
# A batch of 100 apps with 100 pods each answers with about 2 MB.
MAX_REPLY_BYTES = 16_000_000


_Result = TypeVar("_Result")


class _Refused(Exception):
    def __init__(self, what: str, reason: Reason = Reason.QUERY_FAILED) -> None:
        super().__init__(what)
        self.reason = reason


class _Adapter(HTTPAdapter):
    """Without the library's retries, which would take longer than a tick, and with our own trust."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        super().__init__(pool_maxsize=PARALLEL_QUERIES, max_retries=0)

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {"ssl_context": self._tls, "cert_reqs": "CERT_REQUIRED"} if self._tls else pool

    def cert_verify(self, *arguments: Any, **options: Any) -> None:
        if self._tls is None:  # Else it would add the public authorities to the one that we were given.
            super().cert_verify(*arguments, **options)  # type: ignore[no-untyped-call]


def _download(reply: requests.Response, timeout_seconds: float) -> None:
    """A socket's time-out starts again with every byte, and nothing else bounds the size."""
    content, deadline = bytearray(), time.monotonic() + timeout_seconds
    try:
        while chunk := reply.raw.read1(2**16, decode_content=True):
            content += chunk
            if len(content) > MAX_REPLY_BYTES:
                raise _Refused(
                    f"with more than {MAX_REPLY_BYTES // 10**6} MB. Select fewer series", Reason.REPLY_TOO_LARGE
                )
            if time.monotonic() > deadline:
                raise requests.ReadTimeout
    except BaseException:
        reply.close()
        raise
    reply._content, reply._content_consumed = bytes(content), True  # type: ignore[attr-defined]
    reply.raw.release_conn()


class PrometheusClient:
    """Sends single queries to one server, each with a time-out and a limit on the size of its reply."""

    def __init__(
        self, url: str, headers: Mapping[str, str] | None = None, credentials: Credentials | None = None
    ) -> None:
        self.url, self._credentials = url, credentials or Credentials()
        session = requests.Session()
        # Read once. The library would search the environment for each query, and let .netrc replace our login.
        found = session.merge_environment_settings(url, {}, None, None, None)
        session.proxies, session.verify = dict(found["proxies"]), found["verify"]
        session.trust_env, session.stream = (
            not self._credentials.headers and bool(requests.utils.get_netrc_auth(url)),
            True,
        )
        session.headers.update({**(headers or {}), **self._credentials.headers})
        session.hooks["response"].append(self._inspect)  # type: ignore[arg-type]
        self._api = PrometheusConnect(url.rstrip("/"), session=session)
        adapter = _Adapter(self._credentials.tls)
        for prefix in (self._api.url, "http://", "https://"):
            session.mount(prefix, adapter)

    def close(self) -> None:
        self._api.close()

    def timed_out(self, timeout_seconds: float) -> Problem:
        return Problem(
            Reason.QUERY_TIMED_OUT, f"Prometheus at {self.url} did not answer within {timeout_seconds:.3g}s."
        )

    def query(self, promql: str, now: float, timeout_seconds: float) -> Answer:
        options = {"time": f"{now:.3f}", **_options(timeout_seconds)}
        return self._guarded(
            lambda: _samples(self._api.custom_query(promql, options, timeout_seconds)),  # type: ignore[arg-type]
            timeout_seconds,
        )

    def query_range(
        self, promql: str, start: float, step_seconds: float, steps: int, timeout_seconds: float
    ) -> list[list[Sample]] | Problem:
        """The samples at each step."""
        end = start + (steps - 1) * step_seconds
        # The library rounds both ends to seconds.
        options = {"start": f"{start:.3f}", "end": f"{end:.3f}", **_options(timeout_seconds)}
        span = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC), f"{step_seconds:.3f}"

        def ask() -> list[list[Sample]]:
            found: list[list[Sample]] = [[] for _ in range(steps)]
            for series in self._api.custom_query_range(promql, *span, options, timeout_seconds):  # type: ignore[arg-type]
                labels = series["metric"]
                for moment, value in series.get("values", ()):
                    found[round((moment - start) / step_seconds)].append(Sample(labels, float(value)))
                for moment, histogram in series.get("histograms", ()):
                    found[round((moment - start) / step_seconds)] += _buckets(labels, histogram)
            return found

        return self._guarded(ask, timeout_seconds)

    def _guarded(self, ask: Callable[[], _Result], timeout_seconds: float) -> _Result | Problem:
        try:
            return ask()
        except _Refused as error:
            what = self._credentials.redacted(str(error))[:MAX_ERROR_CHARACTERS]
            return Problem(error.reason, f"Prometheus at {self.url} answered {what}.")
        except (requests.ReadTimeout, urllib3.exceptions.ReadTimeoutError):
            return self.timed_out(timeout_seconds)
        except (KeyError, IndexError, TypeError, ValueError):
            return Problem(
                Reason.QUERY_FAILED, f"The answer from {self.url} is not a Prometheus number or instant vector."
            )
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause = self._credentials.redacted(root_cause(error))[:MAX_ERROR_CHARACTERS]
            return Problem(Reason.PROMETHEUS_UNREACHABLE, f"Prometheus at {self.url} cannot be reached: {cause}.")

    def _inspect(self, reply: requests.Response, timeout: float, **_: object) -> None:
        """The library drops warnings, so a partial answer would look complete, and garbles the error text."""
        _download(reply, timeout)
        if reply.is_redirect:
            elsewhere = not urljoin(reply.url, reply.headers["Location"]).startswith(urljoin(self.url, "/"))
            if elsewhere and (self._credentials.headers or self._credentials.tls):
                raise _Refused("with a redirect to another server, which is not given the credentials")
            return
        if reply.status_code in (401, 403):
            # Not its text, which may quote the credentials in some form that we would not recognise.
            raise _Refused(f"HTTP {reply.status_code}. Check the pool's prometheus.secretRef", Reason.UNAUTHORIZED)
        if reply.ok and b'"warnings"' not in reply.content:
            return
        try:
            body = dict(reply.json())
        except (ValueError, TypeError):
            body = {}
        if not reply.ok:
            slow = body.get("errorType") == "timeout"
            raise (
                requests.ReadTimeout
                if slow
                else _Refused(f"HTTP {reply.status_code}: {body.get('error') or reply.reason}")
            )
        # Remarks on the style of a query start with "PromQL". Any other warning means that data is missing.
        if warnings := [text for text in body.get("warnings") or () if not str(text).startswith("PromQL")]:
            raise _Refused(f"a partial result: {warnings[0]}")


def _options(timeout_seconds: float) -> dict[str, str]:
    return {"timeout": f"{timeout_seconds:.3f}", "partial_response": "false"}


def _samples(result: list[Any]) -> list[Sample]:
    if result and not isinstance(result[0], dict):  # A scalar is [time, "value"].
        return [Sample({}, float(result[1]))]
    samples = []
    for series in result:
        if "histogram" in series:
            samples += _buckets(series["metric"], series["histogram"][1])
        else:
            samples.append(Sample(series["metric"], float(series["value"][1])))
    return samples


def _buckets(labels: Mapping[str, str], native: Mapping[str, Any]) -> list[Sample]:
    """A native histogram as a classic one. It leaves empty buckets out, so lower edges count too."""
    within, below = {}, 0.0
    for _, lower, upper, count in native.get("buckets", ()):
        within[float(lower)] = below
        within[float(upper)] = below = below + float(count)
    within[math.inf] = float(native["count"])
    return [Sample({**labels, "le": repr(edge)}, count) for edge, count in within.items() if edge > 0]
