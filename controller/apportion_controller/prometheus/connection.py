"""One pool's way to its Prometheus: it follows the spec and the Secret, and asks many queries at once."""

import base64
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from apportion_controller.kube.cache import api_path
from apportion_controller.kube.client import ApiError, Kube
from apportion_controller.prometheus.client import PARALLEL_QUERIES, PrometheusClient
from apportion_controller.prometheus.credentials import Credentials
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answer
from apportion_models.specs.pool import CapacityPoolSpec, PrometheusSpec

# A query that hung last time gets this share of the time-out before the tick goes on without it.
SUSPECT_SHARE = 0.1
PARALLEL_SUSPECTS = 32


class PrometheusConnection:
    """Asks a round's queries side by side, so that one that hangs costs only its own app."""

    def __init__(self, kube: Kube | None = None, namespace: str = "", login: Credentials | None = None) -> None:
        """`login` is for a pool that names no Secret."""
        self._kube, self._namespace, self._login = kube, namespace, login or Credentials()
        self._source: tuple[PrometheusSpec, dict[str, str] | None] | None = None
        self._client: PrometheusClient | Problem = Problem(Reason.PROMETHEUS_UNREACHABLE, "")
        # Apart, so that queries that hang cannot take every thread.
        self._threads = ThreadPoolExecutor(PARALLEL_QUERIES, "query")
        self._spare_threads = ThreadPoolExecutor(PARALLEL_SUSPECTS, "suspect")
        self._suspects: dict[str, Future[Answer]] = {}
        self._starved: set[str] = set()

    def close(self) -> None:
        for threads in (self._threads, self._spare_threads):
            threads.shutdown(wait=False, cancel_futures=True)
        if isinstance(self._client, PrometheusClient):
            self._client.close()

    def ask(self, pool: CapacityPoolSpec, queries: Iterable[str], now: float) -> dict[str, Answer]:
        """All at one timestamp, and within one deadline."""
        if not (wanted := sorted(dict.fromkeys(queries), key=lambda query: query not in self._starved)):
            return {}
        if isinstance(client := self.connect(pool.prometheus), Problem):
            return dict.fromkeys(wanted, client)
        timeout = pool.timeout_seconds
        suspects = {query: last for query, last in self._suspects.items() if not _answered(last)}
        pending = {
            query: (self._spare_threads if query in suspects else self._threads).submit(
                client.query, query, now, timeout
            )
            for query in wanted
        }
        wait(pending.values(), timeout * SUSPECT_SHARE)
        wait([future for query, future in pending.items() if query not in suspects], timeout * (1 - SUSPECT_SHARE))

        # Those that never got a thread go first next time.
        self._starved = {query for query, future in pending.items() if future.cancel()}
        self._suspects = {
            query: future
            for query, future in pending.items()
            if not _answered(future) and (query in suspects or query not in self._starved)
        }
        late = client.timed_out(timeout)
        return {query: f.result() if f.done() and not f.cancelled() else late for query, f in pending.items()}

    def connect(self, spec: PrometheusSpec) -> PrometheusClient | Problem:
        """The Secret is read each time, so a token that has been rotated is used at once."""
        data, title = None, ""
        if spec.secret_ref:
            assert self._kube is not None
            title = f"Secret {self._namespace}/{spec.secret_ref.name}"
            try:
                data = (
                    self._kube.get(api_path("v1", "secrets", self._namespace, spec.secret_ref.name)).get("data") or {}
                )
            except ApiError as error:
                if error.status in (403, 404) or self._source is None or self._source[0] != spec:
                    cause = "It must be in the operator's namespace" if error.status == 404 else error
                    return Problem(Reason.SECRET_UNREADABLE, f"Cannot read {title}. {cause}.")
                data = self._source[1]
        if (spec, data) != self._source:
            if isinstance(self._client, PrometheusClient):
                self._client.close()
            found = (
                self._login
                if data is None
                else Credentials.of(title, {k: base64.b64decode(v) for k, v in data.items()})
            )
            self._client = found if isinstance(found, Problem) else PrometheusClient(spec.url, spec.headers, found)
            self._source = spec, data
        return self._client


def _answered(future: Future[Answer]) -> bool:
    if not future.done() or future.cancelled():
        return False
    answer = future.result()
    return not (isinstance(answer, Problem) and answer.reason == Reason.QUERY_TIMED_OUT)
