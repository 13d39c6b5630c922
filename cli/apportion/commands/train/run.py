"""`apportion train`: learn from the store, and store each candidate as a model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from apportion.commands.models.scaling import gain_share
from apportion.commands.train.history import Origin, past_transitions
from apportion.commands.train.neighbours import Neighbours
from apportion.commands.train.routing import RoutingOptions, train_routers
from apportion.inputs.cluster_view import ClusterView
from apportion.inputs.resources import (
    ModelsByApp,
    StoredModel,
    find_resource,
    key_of,
    list_models,
    list_resources,
    no_such_pool,
)
from apportion.terminal import console, print_json, show, table
from apportion_controller.kube.client import Json, Kube
from apportion_controller.kube.model_store import ModelStore
from apportion_controller.kube.objects import Custom
from apportion_controller.runtime.lease import pool_selector
from apportion_controller.store.log import Store
from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain import model_lifecycle
from apportion_models.domain.samples import Unusable
from apportion_models.domain.sla import Sla, curves_digest
from apportion_models.domain.timing import timing_of
from apportion_models.errors import InputError
from apportion_models.kinds.registry import kind_of
from apportion_models.scaling.transitions import Transition
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.model import Evidence
from apportion_models.specs.pool import CapacityPoolSpec
from apportion_models.training.logs import AppLog, Subject, read_log
from apportion_models.training.publish import spec_of
from apportion_models.training.sufficiency import needs_no_model, unfit
from apportion_models.training.trainer import ModelCandidate, Options, Refusal, train_pool

Reader = Callable[[Subject], Iterable[Transition]]
# An app may be missing for a while, as during a restore. Its models are deleted once they are this old.
ORPHAN_AGE = timedelta(days=7)


@dataclass(frozen=True)
class Selection:
    pool: str | None
    pool_selector: str
    namespace: str | None
    app: str | None
    may_be_empty: bool


def run_training(
    kubeconfig: Path | None,
    origin: str | Origin,
    selection: Selection,
    options: Options,
    routing: RoutingOptions,
    as_json: bool,
) -> None:
    """`origin` is the URL of the store, or else a stretch of history."""
    errors, dry_run = console(stderr=True), routing.dry_run
    selector = pool_selector(selection.pool_selector)
    with ExitStack() as stack:
        store = (
            stack.enter_context(closing(Store(origin, create=False, copy=True))) if isinstance(origin, str) else None
        )
        kube = Kube(kubeconfig)
        resources = {
            found["metadata"]["name"]: Custom.parse(CapacityPoolSpec, found)
            for found in list_resources(kube, "capacitypools")
            if selector.matches(found["metadata"].get("labels") or {})
        }
        pools = {name: resource.spec for name, resource in resources.items()}
        subjects, outcomes = _subjects(kube, selection, pools)
        neighbours = Neighbours(kube, selection.namespace)
        if isinstance(origin, Origin):
            cluster = ClusterView(kube, [], selection.namespace, origin.prometheus_url)
            read: Reader = partial(past_transitions, cluster, origin.seconds)
        else:
            assert store is not None
            read = partial(_stored_transitions, store)
        for name, members in sorted(subjects.items()):
            pool = pools[name]
            assert pool is not None
            logs = _logs(kube, read, members, list_models(kube, selection.namespace), outcomes.append)
            shared = neighbours.in_pool(resources[name], partial(_stored_rows, store))
            results = train_pool(logs, options, lambda step: errors.print(f"{step}."), shared)
            outcomes += _stored(None if dry_run else kube, selection.namespace, results, pool.promotion == "Automatic")
        whole_pools = not (selection.namespace or selection.app)
        chosen = {name: pool for name, pool in pools.items() if pool and selection.pool in (None, name)}
        routers = train_routers(kube, store, chosen, routing) if store and whole_pools else []
    if not dry_run:
        _prune(kube, selection)

    outcomes.sort(key=lambda outcome: (outcome["namespace"], outcome["app"]))
    named = {f"{outcome['namespace']}/{outcome['app']}": outcome for outcome in outcomes}
    named |= {f"Jobs of {outcome['pool']}": outcome for outcome in routers}
    trained = any(outcome["outcome"] != "Skipped" for outcome in named.values())
    # Queues and demand need no model, so it is no failure if they are all that there is, beside batch work.
    kinds = {outcome.get("workKind") for outcome in named.values()} - {"Batch"}
    succeeded = trained or selection.may_be_empty or (bool(kinds) and None not in kinds)
    if as_json:
        print_json({"apps": outcomes, "routers": routers})
    elif succeeded:
        rows = table("For", "Outcome", "Model", "Why")
        for name, outcome in named.items():
            rows.add_row(name, outcome["outcome"], outcome["model"] or "-", outcome["message"])
        show(rows)
    if not succeeded:
        causes = "".join(f"\n{name}: {outcome['message']}" for name, outcome in named.items())
        raise InputError(f"No model was trained.{causes or ' No ManagedApp or PlacementSite matches.'}")


def _outcome(key: str, outcome: str, message: str, **facts: object) -> Json:
    namespace, _, app = key.partition("/")
    return {
        "namespace": namespace,
        "app": app,
        "outcome": outcome,
        "model": None,
        "message": message,
        "evidence": None,
        "workKind": None,
    } | facts


def _subjects(
    kube: Kube, selection: Selection, pools: dict[str, CapacityPoolSpec | None]
) -> tuple[dict[str, list[Subject]], list[Json]]:
    """The apps to train for, by pool, and the outcomes of those that cannot be."""
    if selection.pool is not None and selection.pool not in pools:
        raise no_such_pool(selection.pool, pools)
    if selection.app:
        bodies = [find_resource(kube, "ManagedApp", selection.app, selection.namespace)]
    else:
        bodies = list_resources(kube, "managedapps", selection.namespace)
    found = [Custom.parse(SLACurveSpec, body) for body in list_resources(kube, "slacurves", selection.namespace)]
    slas = {sla.key: Sla(sla.spec) for sla in found if sla.spec}
    subjects, skipped = defaultdict(list), []
    for app in (Custom.parse(ManagedAppSpec, body) for body in bodies):
        if selection.pool not in (None, app.pool) or (selection.pool_selector and app.pool not in pools):
            continue
        if app.spec is None:
            cause = f"Its spec is invalid: {app.spec_error}."
        elif (pool := pools.get(app.spec.pool_ref.name)) is None:
            cause = f"CapacityPool {app.pool} does not exist."
        elif missing := [name for name in app.spec.sla_names if f"{app.namespace}/{name}" not in slas]:
            cause = f"SLACurve {missing[0]} does not exist."
        else:
            objectives = tuple(slas[f"{app.namespace}/{name}"] for name in app.spec.sla_names)
            if message := needs_no_model(app.spec, objectives):
                skipped.append(_outcome(app.key, "Skipped", message, workKind=kind_of(app.spec, objectives).name))
                continue
            if not (cause := unfit(app.spec, objectives) or ""):
                subjects[app.spec.pool_ref.name].append(Subject(app.key, app.spec, objectives, timing_of(pool)))
                continue
        skipped.append(_outcome(app.key, "Skipped", cause))
    return subjects, skipped


def _stored_transitions(store: Store, subject: Subject) -> Iterable[Transition]:
    return _stored_rows(store, subject.key)


def _stored_rows(store: Store | None, key: str) -> Iterable[Transition]:
    namespace, _, name = key.partition("/")
    return store.read(namespace=namespace, app=name) if store else ()


def _logs(
    kube: Kube, read: Reader, subjects: list[Subject], models: ModelsByApp, skip: Callable[[Json], None]
) -> Iterator[AppLog]:
    for subject in subjects:
        try:
            log = read_log(subject, read(subject))
        except Unusable as error:
            skip(_outcome(subject.key, "Skipped", error.problem.message))
            continue
        yield replace(log, subject=replace(subject, incumbent=_incumbent(kube, models[subject.key], log)))


def _incumbent(kube: Kube, models: list[StoredModel], log: AppLog) -> ServedModel | None:
    subject = log.subject
    leader = model_lifecycle.in_charge([model.entry for model in models], subject.spec.pinned_model)
    curves = curves_digest(subject.objectives)
    if leader is None or model_lifecycle.staleness(leader, log.revision, curves, subject.timing):
        return None
    served = ModelStore(kube).load(subject.key.partition("/")[0], leader.name)
    if not isinstance(served, ServedModel):
        return None
    return replace(served, other_images=model_lifecycle.has_other_images(leader, log.revision))


def _stored(
    kube: Kube | None, namespace: str | None, results: list[ModelCandidate | Refusal], automatic: bool
) -> Iterator[Json]:
    """With no `kube`, nothing is written."""
    models = list_models(kube, namespace) if kube else {}
    for result in results:
        key = result.subject.key
        if isinstance(result, Refusal):
            yield _outcome(key, "Skipped", result.message)
            continue
        spec, name, promote = spec_of(result), None, result.passed and automatic and kube is not None
        if kube:
            others = [model.entry for model in models[key]]
            name = ModelStore(kube).create(key.partition("/")[0], spec.app_ref.name, spec, others, promote=promote).name
        yield _outcome(
            key,
            "Promoted" if promote else "Candidate" if result.passed else "Rejected",
            _in_words(spec.evidence),
            model=name,
            evidence=spec.evidence.model_dump(by_alias=True),
        )


def _in_words(evidence: Evidence) -> str:
    gain, to_pool = gain_share(evidence), (evidence.cost_to_pool_per_hour or 0) / evidence.incumbent.cost_per_hour
    text = f"In the twin it costs {abs(gain):.1%} {'less' if gain > 0 else 'more'} than {evidence.incumbent_name}"
    if 0 < gain <= to_pool:
        text += ", but the capacity that it takes costs the rest of the pool more"
    elif gain > 0 and to_pool >= 0.0005:
        text += f", or {gain - to_pool:.1%} after what it costs the rest of the pool"
    text += ", which may be chance." if gain > to_pool and not evidence.passed else "."
    if evidence.value_network and not evidence.value_network.kept:
        text += " Its value network did not help, and is left out."
    return text


def _prune(kube: Kube, selection: Selection) -> None:
    by_app, model_store = list_models(kube, selection.namespace), ModelStore(kube)
    apps = {key_of(app): app["spec"] for app in list_resources(kube, "managedapps", selection.namespace)}
    for key, models in by_app.items():
        entries = [model.entry for model in models]
        if key in apps:
            doomed = model_lifecycle.expendable(entries, apps[key].get("pinnedModel"))
        else:
            doomed = [entry for entry in entries if entry.trained[0] < datetime.now(UTC) - ORPHAN_AGE]
        for model in models:
            if model.entry in doomed:
                model_store.delete(model.resource.namespace, model.resource.name, model.resource_version)
