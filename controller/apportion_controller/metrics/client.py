"""Instant queries, with every way of failing turned into a Problem that can go into status."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import requests
from prometheus_api_client.prometheus_connect import PrometheusConnect
from requests.adapters import HTTPAdapter

from apportion_controller.kube import root_cause
from apportion_models.observation import Problem

PARALLEL_QUERIES = 16
MAX_ERROR_CHARACTERS = 400


@dataclass(frozen=True, slots=True)
class Sample:
    labels: Mapping[str, str]
    value: float


Answer = list[Sample] | Problem


class _Refused(Exception):
    pass


def _inspect(reply: requests.Response, **_: object) -> None:
    """The library drops warnings, so a partial answer would look complete, and garbles the error text."""
    if reply.is_redirect or (reply.ok and b'"warnings"' not in reply.content):
        return
    try:
        body = dict(reply.json())
    except (ValueError, TypeError):
        body = {}
    if not reply.ok:
        raise _Refused(f"HTTP {reply.status_code}: {body.get('error') or reply.reason}")
    # Remarks on the style of a query start with "PromQL". Any other warning means that data is missing.
    if warnings := [text for text in body.get("warnings") or () if not text.startswith("PromQL")]:
        raise _Refused(f"a partial result: {warnings[0]}")


class PrometheusClient:
    def __init__(self, url: str) -> None:
        self.url = url
        session = requests.Session()
        session.hooks["response"].append(_inspect)
        self._api = PrometheusConnect(url.rstrip("/"), session=session)
        # Replaces the library's adapter, whose retries would take longer than a tick.
        session.mount(self._api.url, HTTPAdapter(pool_maxsize=PARALLEL_QUERIES, max_retries=0))
        self._threads = ThreadPoolExecutor(PARALLEL_QUERIES, "query")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._api.close()

    def timed_out(self, timeout_seconds: float) -> Problem:
        return Problem("QueryTimedOut", f"Prometheus at {self.url} did not answer within {timeout_seconds:.3g}s.")

    def ask(self, queries: Iterable[str], now: float, timeout_seconds: float) -> dict[str, Answer]:
        """All at one timestamp, and within one deadline."""
        pending = {q: self._threads.submit(self.query, q, now, timeout_seconds) for q in dict.fromkeys(queries)}
        done, late = wait(pending.values(), timeout_seconds)
        for future in late:
            future.cancel()
        return {query: f.result() if f in done else self.timed_out(timeout_seconds) for query, f in pending.items()}

    def query(self, promql: str, now: float, timeout_seconds: float) -> Answer:
        options = {"time": f"{now:.3f}", "timeout": f"{timeout_seconds:.3f}", "partial_response": "false"}
        try:
            return _samples(self._api.custom_query(promql, options, timeout_seconds))  # type: ignore[arg-type]
        except _Refused as error:
            return Problem("QueryFailed", f"Prometheus at {self.url} answered {str(error)[:MAX_ERROR_CHARACTERS]}.")
        except requests.ReadTimeout:
            return self.timed_out(timeout_seconds)
        except (KeyError, IndexError, TypeError, ValueError):
            return Problem("QueryFailed", f"The answer from {self.url} is not a Prometheus number or instant vector.")
        except requests.RequestException as error:
            return Problem("PrometheusUnreachable", f"Prometheus at {self.url} cannot be reached: {root_cause(error)}.")


def _samples(result: list[Any]) -> list[Sample]:
    if result and not isinstance(result[0], dict):  # A scalar is [time, "value"].
        return [Sample({}, float(result[1]))]
    return [Sample(series["metric"], float(series["value"][1])) for series in result]
