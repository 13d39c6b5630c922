"""`apportion backtest`: what Apportion would have done with the traffic that Prometheus remembers."""

import gc
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from apportion.commands.backtest.summary import PoolResult, describe, show_summary
from apportion.inputs.cluster_view import ClusterView, PoolState, connected
from apportion.inputs.manifests import read_documents
from apportion.inputs.prometheus_history import Grid, HistoryReader
from apportion.inputs.validation import declared
from apportion.notation import Notation
from apportion.report.files import check_page_path, write_page
from apportion.terminal import console, print_json
from apportion_controller.kube.client import Kube, own_namespace
from apportion_models.backtest.history import History, PodHistory
from apportion_models.backtest.token_history import TokenHistory
from apportion_models.backtest.verdict import Declined, compare, fitted
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Unusable
from apportion_models.errors import InputError
from apportion_models.kinds.batch.kind import BatchKind
from apportion_models.kinds.registry import kind_of
from apportion_models.scaling.guards.schedules import schedule_problem

PROGRESS_SECONDS = 15


@dataclass(frozen=True)
class Scope:
    files: Sequence[str]
    pool: str | None
    namespace: str | None
    prometheus_url: str | None
    seconds: float
    end: float


def run_backtest(kubeconfig: Path | None, scope: Scope, report: Path | None, notation: Notation, as_json: bool) -> None:
    check_page_path(report)
    gc.set_threshold(200_000)  # Millions of samples come and go, and none is in a cycle.
    documents, kube = read_documents(scope.files), Kube(kubeconfig)
    manifests, faults = declared(documents, scope.namespace or own_namespace(kubeconfig))
    if faults:
        raise InputError("\n".join(f"{where}: {fault}" for where, fault in faults))
    cluster, results = ClusterView(kube, manifests, scope.namespace, scope.prometheus_url), []
    for _, pool in cluster.pools(scope.pool):
        if isinstance(pool, Problem):
            raise InputError(pool.message)
        results.append(_backtest(cluster, pool, scope))

    starts = [comparison.twin.history.start for result in results for comparison in result.comparisons]
    summary = describe(results, min(starts, default=scope.end - scope.seconds), scope.end)
    if as_json:
        print_json(summary)
    else:
        show_summary(summary)
    if report:
        from apportion.commands.backtest.page import backtest_page  # Only a page needs plotly and Jinja2.

        write_page(report, backtest_page(results, summary, notation))
    if not any(result.comparisons for result in results):
        raise InputError("No app could be replayed. `apportion check` tests each app's metrics.")


def _backtest(cluster: ClusterView, pool: PoolState, scope: Scope) -> PoolResult:
    spec, say = pool.spec, console(stderr=True).print
    stride = max(round(spec.prometheus.window_seconds / spec.interval_seconds), 1)
    grid = Grid.until(scope.end, scope.seconds, spec.interval_seconds, stride)
    unread = {resource.key: problem for resource, problem in pool.view.excluded}
    histories = []
    with closing(cluster.connection(spec.prometheus)) as connection:
        if isinstance(client := connected(connection, spec.prometheus, scope.end), Problem):
            raise InputError(client.message)
        for app, pods in ((member.app, member.pods) for member in pool.view.members):
            say(f"Reading the history of {app.key}.")
            try:
                history = HistoryReader(client, spec).of_any_kind(app, pods, grid, stride)
            except Unusable as error:
                history = HistoryReader(client, spec).unknown(replace(app, problem=error.problem), grid, stride)
            histories.append(replace(history, app=replace(history.app, problem=history.app.problem or _lack(history))))

    fits = [fitted(history) for history in _trimmed(histories)]
    say(f"Replaying pool {pool.name}.")
    with ProcessPoolExecutor(1, initializer=end_with_parent) as helper:
        comparisons = compare(spec, pool.view.capacity, fits, _progress(), helper)
    return PoolResult(pool, comparisons, [fit for fit in fits if isinstance(fit, Declined)], unread)


def end_with_parent() -> None:
    """Else the helper of a command that was killed would wait for more work for ever."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _lack(history: PodHistory) -> Problem | None:
    app = history.app
    kind = kind_of(app.spec, app.objectives)
    if isinstance(kind, BatchKind):
        return Problem(Reason.BATCH, "A batch app has no traffic to replay.")
    if flaw := kind.misfit(app.spec, app.objectives) or schedule_problem(app.spec):
        return flaw
    serves = isinstance(history, History | TokenHistory)
    if not history.has_readings:
        return Problem(Reason.NO_DATA, f"Prometheus has no {'request ' * serves}metrics for it in this period.")
    if not np.isfinite(history.ready).any():
        return Problem(
            Reason.NO_REPLICA_HISTORY,
            f"Prometheus has no count of the pods of {app.spec.scale_target_ref}. That needs kube-state-metrics"
            f"{', or request metrics that the pods report themselves' * serves}.",
        )
    return None


def _trimmed(histories: Sequence[PodHistory]) -> list[PodHistory]:
    """From the first window in which anything is known, since retention is often shorter than what was asked for."""
    first = min((int(history.known.argmax()) for history in histories if history.known.any()), default=0)
    return [history.since(first) for history in histories]


def _progress() -> Callable[[float], None]:
    due = time.monotonic() + PROGRESS_SECONDS

    def tell(share: float) -> None:
        nonlocal due
        if time.monotonic() > due:
            due += PROGRESS_SECONDS
            console(stderr=True).print(f"{share:.0%} replayed.")

    return tell
