"""Read a scenario from its documents and traces, and refuse one that cannot be simulated."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml
from pydantic import ValidationError

from apportion_loadgen.simulator.scenario import (
    GPU,
    Scenario,
    ScenarioSpec,
    SimulatedApp,
    TokensSpec,
    TraceSpec,
    WorkloadSpec,
)
from apportion_loadgen.traces.load import read_load
from apportion_loadgen.traces.token_tables import read_token_table
from apportion_loadgen.traces.trace import Trace
from apportion_models.arrays import Ints
from apportion_models.domain.sla import Sla
from apportion_models.errors import InputError
from apportion_models.file_limits import MAX_SETTINGS_BYTES, Allowance, LimitError
from apportion_models.kinds.registry import kind_of
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.base import Spec, describe_errors
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import CapacityPoolSpec

SpecType = TypeVar("SpecType", bound=Spec)
# Ticks times apps. A run keeps about 200 bytes for each.
MAX_APP_TICKS = 10_000_000
MAX_NODES = 100_000
# Ticks times partitions, and the messages of one queue. Each message takes about 50 ns to simulate.
MAX_PARTITION_TICKS = 100_000_000
MAX_MESSAGES = 10_000_000_000
# For model servers: ticks times apps, at about 800 bytes each; requests that may wait at once; places in all batches.
MAX_SERVER_TICKS = 2_000_000
MAX_WAITING_REQUESTS = 10_000_000
MAX_BATCH_PLACES = 10_000_000


def read_scenario(path: Path) -> Scenario:
    allowance = Allowance(MAX_SETTINGS_BYTES)
    try:
        with path.open("rb") as file:
            content = allowance.read(file)
        allowance.count_yaml(content)
        documents = [document for document in yaml.safe_load_all(content) if document is not None]
    except LimitError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"Cannot read the scenario {path}: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    try:
        return build_scenario(
            documents,
            lambda trace: read_load(path.parent / trace.file, trace.column),
            lambda tokens: read_token_table(path.parent / tokens.file),
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def build_scenario(
    documents: Sequence[Any],
    load_trace: Callable[[TraceSpec], Trace],
    load_tokens: Callable[[TokensSpec], Ints] = lambda tokens: read_token_table(Path(tokens.file)),
) -> Scenario:
    if not all(isinstance(d, dict) and "kind" in d and isinstance(d.get("metadata", {}), dict) for d in documents):
        raise InputError("every document must be a resource, with kind, metadata and spec.")
    name, spec = _only(_specs(documents, ScenarioSpec), "Scenario")
    pool_name, pool = _only(_specs(documents, CapacityPoolSpec), "CapacityPool")
    if any(workload.engine for workload in spec.workloads):
        _check_gpu_pool(spec, pool)
    elif list(pool.capacity or ()) != ["cpu"]:
        raise InputError("the pool's capacity must be cpu alone, since that is all that a simulated pod requests.")
    if any(list(tier.capacity) != ["cpu"] for tier in pool.burst or ()):
        raise InputError("each burst tier's capacity must be cpu alone, like the pool's.")
    if "nodes" in spec.model_fields_set and not pool.burst:
        raise InputError("spec.nodes describes rented nodes, but the pool has no burst. Add a tier, or remove it.")
    slas, managed = _specs(documents, SLACurveSpec), _specs(documents, ManagedAppSpec)
    labels = {d["metadata"].get("name"): d["metadata"].get("labels") for d in documents if d["kind"] == "Namespace"}

    apps = []
    for workload in spec.workloads:
        keys = [key for key in managed if workload.app in (key, key.partition("/")[2])]
        if len(keys) != 1:
            raise InputError(f"workload {workload.app} must name exactly one of the ManagedApps, once.")
        app, namespace = managed.pop(keys[0]), keys[0].partition("/")[0]
        if app.pool_ref.name != pool_name:
            raise InputError(f"ManagedApp {keys[0]} names the pool {app.pool_ref.name}, not {pool_name}.")
        if (tenant := pool.tenant_for(labels.get(namespace) or {})) is None:
            raise InputError(f"the pool does not admit namespace {namespace}. Add a Namespace with its labels.")
        load = _cut(load_trace(workload.trace), workload, spec.train_seconds + spec.test_seconds)
        _check_kind(keys[0], app, workload, load)
        tokens = load_tokens(workload.tokens) if workload.tokens else None
        apps.append(
            SimulatedApp(keys[0], app, _objectives(keys[0], app, workload, slas), tenant, workload, load, tokens)
        )
    if managed:
        raise InputError(f"ManagedApp {min(managed)} has no entry in spec.workloads.")

    scenario = Scenario(name, spec, pool, sorted(apps, key=lambda app: app.key))
    if sum(app.spec.min_replicas * app.workload.pod.millicores for app in apps) > scenario.millicores:
        raise InputError("the apps' minReplicas do not fit into the pool. Raise its capacity.")
    if scenario.ticks * len(apps) > MAX_APP_TICKS:
        raise InputError(f"intervals times apps is over {MAX_APP_TICKS:,}. Shorten train and test.")
    if scenario.ticks * sum(w.worker.partitions or 1 for w in spec.workloads if w.worker) > MAX_PARTITION_TICKS:
        raise InputError(f"intervals times partitions is over {MAX_PARTITION_TICKS:,}. Shorten train and test.")
    if sum(scenario.rentable_millicores) > MAX_NODES * spec.nodes.millicores:
        raise InputError(f"the burst tiers come to over {MAX_NODES:,} nodes. Raise spec.nodes.cpu.")
    if scenario.has_engines:
        _check_engines(scenario)
    return scenario


def _check_gpu_pool(spec: ScenarioSpec, pool: CapacityPoolSpec) -> None:
    if not all(workload.engine for workload in spec.workloads):
        raise InputError("model servers share GPUs and other workloads share cpu, so give each a scenario of its own.")
    if list(pool.capacity or ()) != [GPU]:
        raise InputError(f"the pool's capacity must be {GPU} alone, since that is all that an engine requests.")
    if pool.burst:
        raise InputError("rented GPUs are not simulated. Remove the pool's burst.")


def _check_engines(scenario: Scenario) -> None:
    if scenario.ticks * len(scenario.apps) > MAX_SERVER_TICKS:
        raise InputError(f"intervals times model servers is over {MAX_SERVER_TICKS:,}. Shorten train and test.")
    waiting = places = 0.0
    for app in scenario.apps:
        engine, name = app.workload.engine, app.workload.app
        assert engine
        assert app.tokens is not None
        if (largest := app.tokens.sum(axis=1).max()) > engine.kv_tokens:
            raise InputError(f"workload {name} has a request of {largest:,} tokens. Raise engine.kvTokens to hold it.")
        if app.load.held().sum() * app.load.step_seconds > MAX_MESSAGES:
            raise InputError(f"workload {name} has over {MAX_MESSAGES:,} requests. Lower trace.scale.")
        waiting = max(waiting, app.load.held().max() * (engine.timeout_seconds + 2 * scenario.pool.interval_seconds))
        places = max(places, engine.max_batch * max(other.spec.max_replicas for other in scenario.apps))
    if waiting * len(scenario.apps) > MAX_WAITING_REQUESTS:
        raise InputError(f"over {MAX_WAITING_REQUESTS:,} requests could wait. Lower trace.scale or engine.timeout.")
    if places * len(scenario.apps) > MAX_BATCH_PLACES:
        raise InputError(f"the batches have over {MAX_BATCH_PLACES:,} places. Lower maxReplicas or engine.maxBatch.")


def _specs(documents: Sequence[Any], spec_type: type[SpecType]) -> dict[str, SpecType]:
    """By namespace/name."""
    kind, found = spec_type.__name__.removesuffix("Spec"), {}
    for document in documents:
        if document["kind"] == kind:
            metadata = document.get("metadata", {})
            key = f"{metadata.get('namespace', 'default')}/{metadata.get('name', '')}"
            if key in found:
                raise InputError(f"{kind} {key} appears twice.")
            try:
                found[key] = spec_type.model_validate(document.get("spec"))
            except ValidationError as error:
                raise InputError(f"{kind} {metadata.get('name', '')}: {describe_errors(error)}") from error
    return found


def _only(found: dict[str, SpecType], kind: str) -> tuple[str, SpecType]:
    if len(found) != 1:
        raise InputError(f"there must be exactly one {kind} document, and there are {len(found)}.")
    ((key, spec),) = found.items()
    return key.partition("/")[2], spec


def _check_kind(key: str, app: ManagedAppSpec, workload: WorkloadSpec, load: Trace) -> None:
    queue, worker = app.metrics.queue if app.metrics else None, workload.worker
    if app.metrics and app.metrics.demand:
        raise InputError(f"ManagedApp {key}: metrics.demand is not simulated. Give it a histogram or a queue.")
    if queue and not worker:
        raise InputError(f"ManagedApp {key} has metrics.queue, so its workload needs worker in place of pod.")
    if worker and not queue:
        raise InputError(f"workload {workload.app} has a worker, so its ManagedApp needs metrics.queue.")
    if queue and worker and queue.preset == "kafka" and not worker.partitions:
        raise InputError(f"workload {workload.app} reads from Kafka, so it needs worker.partitions.")
    if worker and load.held().sum() * load.step_seconds > MAX_MESSAGES:
        raise InputError(f"workload {workload.app} has over {MAX_MESSAGES:,} messages. Lower trace.scale.")


def _objectives(
    key: str, app: ManagedAppSpec, workload: WorkloadSpec, slas: dict[str, SLACurveSpec]
) -> tuple[Sla, ...]:
    objectives = []
    for name in app.sla_names:
        if (found := slas.get(f"{key.partition('/')[0]}/{name}")) is None:
            raise InputError(f"ManagedApp {key} names the SLACurve {name}, which is not in its namespace.")
        objectives.append(Sla(found))
    if any(sla.is_batch for sla in objectives) or (app.queueing and app.queueing.model == "MVA"):
        raise InputError(f"ManagedApp {key}: simulated traffic is open-loop, so batch curves and MVA do not apply.")
    if problem := kind_of(app, objectives).misfit(app, objectives):
        raise InputError(f"ManagedApp {key}: {problem.message}")
    judges_tokens = any(sla.judges_tokens for sla in objectives)
    if workload.engine and not judges_tokens:
        signals = "TimeToFirstToken or InterTokenLatency"
        raise InputError(f"workload {workload.app} has an engine, so it needs an SLACurve whose signal is {signals}.")
    if judges_tokens and not workload.engine:
        raise InputError(f"ManagedApp {key} is judged on tokens, so its workload needs engine and tokens.")
    if len(objectives) > 1 and not workload.engine:
        raise InputError(f"ManagedApp {key}: several SLACurves are simulated only for an engine. Name one.")
    return tuple(objectives)


def _cut(trace: Trace, workload: WorkloadSpec, seconds: float) -> Trace:
    skip_seconds = workload.trace.skip_seconds
    if trace.seconds < skip_seconds + seconds - 1e-6:
        raise InputError(
            f"the trace of {workload.app} lasts {trace.seconds / 3600:.4g}h, but skip, train and test "
            f"need {(skip_seconds + seconds) / 3600:.4g}h."
        )
    first = int(skip_seconds // trace.step_seconds)
    values = trace.values[first : first + int(np.ceil(seconds / trace.step_seconds))].copy()
    values[0] = trace.held()[first]
    return Trace(trace.step_seconds, values * workload.trace.scale)
