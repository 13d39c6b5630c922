"""From one pool's logs to a judged candidate for each app. The command and the simulator both call this."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from apportion_models.arrays import Floats, in_row_chunks, rows_of
from apportion_models.curves.learned import marginal_value
from apportion_models.curves.learned.model import HORIZONS, DelayAware, ServedModel, Weights
from apportion_models.curves.learned.network import Ensemble
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.training import gate
from apportion_models.training.belief_replay import (
    BeliefReplay,
    Inputs,
    Shape,
    replay_beliefs,
    replay_forecast_inputs,
    shape_of,
    width_of,
)
from apportion_models.training.forecast_fit import fit_forecasts, unseen_outputs
from apportion_models.training.held_out import HeldOut
from apportion_models.training.logs import AppLog, Subject
from apportion_models.training.replay import LoggedDemand
from apportion_models.training.rollouts import fit_advantages, paired_rollouts
from apportion_models.training.sarsa import train_sarsa
from apportion_models.training.shared_pool import SharedPool
from apportion_models.training.sufficiency import (
    MIN_TICKS,
    MIN_WINDOWS,
    misplaced,
    needs_no_model,
    too_little,
    too_narrow,
    too_steady,
    unfit,
)
from apportion_models.training.tuning import tune
from apportion_models.training.twin_fit import TwinFit, fit_twin

# Apps are trained together, which shares the cost of each step, until their ticks times counts reach this.
CELLS_AT_ONCE = 12_000_000
APPS_AT_ONCE = 12


@dataclass(frozen=True)
class Options:
    learner: str = "DelayAware"
    seed: int = 0
    min_history_seconds: float | None = None
    forecast: bool = True
    """False keeps the queueing model's forecast, as an ablation."""


@dataclass(frozen=True)
class Refusal:
    """Why no model was trained for an app."""

    subject: Subject
    message: str


@dataclass(frozen=True)
class ModelCandidate:
    """A trained model, with the evidence on which it passed or failed the gate."""

    subject: Subject
    model: ServedModel
    revision: str
    """Of the pods that its covered load, knee and start-up time describe."""
    first_time: float
    last_time: float
    transitions: int
    held_out_seconds: float
    knee_requests_per_second: float
    twin: CostTwin
    verdict: gate.GateVerdict
    passed: bool = False

    @property
    def gains(self) -> Floats:
        return self.verdict.gains


class _Trained(NamedTuple):
    """A candidate that has been judged alone, and what the replay beside its neighbours needs."""

    candidate: ModelCandidate
    finalist: gate.Finalist


def train_pool(
    logs: Iterable[AppLog],
    options: Options,
    progress: Callable[[str], None] = lambda _: None,
    pool: SharedPool | None = None,
) -> list[ModelCandidate | Refusal]:
    """`logs` is read as it is needed, so memory does not grow with the pool. Without `pool`, capacity is unlimited.

    An app's weights depend on its own log, on its subject and on `options`, and on nothing else.
    """
    torch.set_num_threads(1)  # The networks are so small that more threads only wait for each other.
    refusals: list[Refusal] = []

    def sufficient() -> Iterator[AppLog]:
        for whole in logs:
            declared = whole.subject.spec, whole.subject.objectives
            if message := needs_no_model(*declared) or unfit(*declared):
                refusals.append(Refusal(whole.subject, message))
                continue
            log = whole.of_present_images() if options.learner == "Sarsa" else whole
            seconds = options.min_history_seconds or MIN_WINDOWS * log.subject.timing.window_seconds
            ticks = MIN_TICKS * (2 if options.learner == "Sarsa" else 1)
            if log.misplaced_rows:
                progress(f"{log.subject.key}: {misplaced(log)}, and those rows are left out")
            if message := too_little(log, max(seconds, ticks * log.subject.timing.interval_seconds), options.learner):
                refusals.append(Refusal(log.subject, message))
            else:
                yield log

    trained = (each for batch in _batches(sufficient()) for each in _train_batch(batch, options, progress, refusals))
    candidates: list[ModelCandidate] = []
    pool_gains = np.zeros(gate.STRETCHES)
    while bidders := list(islice(trained, gate.MAX_BIDDERS)):
        progress(f"Replaying the pool for {_named([each.candidate.subject for each in bidders])}")
        verdicts, gains = gate.judge_together([each.finalist for each in bidders], pool)
        candidates += [replace(each.candidate, verdict=new) for each, new in zip(bidders, verdicts, strict=True)]
        pool_gains += gains
    results: list[ModelCandidate | Refusal] = [
        replace(each, passed=gate.passes(each.gains, pool_gains, each.verdict.rival_replay.cost_per_hour))
        for each in candidates
    ]
    return sorted([*results, *refusals], key=lambda result: result.subject.key)


def _named(subjects: Sequence[Subject]) -> str:
    return subjects[0].key + (f" and {len(subjects) - 1} more" if subjects[1:] else "")


def _batches(logs: Iterable[AppLog]) -> Iterator[list[AppLog]]:
    batches: dict[Shape, list[AppLog]] = {}
    for log in logs:
        batch = batches.get(shape_of(log), [])
        larger = [*batch, log]
        cells = len(larger) * max(map(len, larger)) * max(map(width_of, larger))
        if batch and (cells > CELLS_AT_ONCE or len(larger) > APPS_AT_ONCE):
            yield batch
            larger = [log]
        batches[shape_of(log)] = larger
    yield from batches.values()


def _train_batch(
    logs: list[AppLog], options: Options, progress: Callable[[str], None], refusals: list[Refusal]
) -> list[_Trained]:
    """The apps whose twin cannot be trusted are added to `refusals`."""
    apps = _named([log.subject for log in logs])
    progress(f"Fitting twins for {apps}")
    all_beliefs, fits = [], []
    for beliefs in replay_beliefs(logs):
        if message := too_steady(beliefs.log) or too_narrow(beliefs.log, fit := fit_twin(beliefs)):
            refusals.append(Refusal(beliefs.log.subject, message))
        else:
            all_beliefs.append(beliefs)
            fits.append(fit)
    if not all_beliefs:
        return []

    twins = [fit.twin for fit in fits]
    log_negligible_share = math.log(logs[0].subject.kind.habits.negligible_load_share)
    floors = [beliefs.usual_log_knee + log_negligible_share for beliefs in all_beliefs]
    inputs = replay_forecast_inputs(all_beliefs, twins, floors)
    trained: Sequence[Weights]
    if options.learner == "Sarsa":
        progress(f"Training Sarsa networks for {apps}")
        trained = [_sarsa(beliefs, options.seed) for beliefs in all_beliefs]
    else:
        trained = _delay_aware(all_beliefs, twins, floors, inputs, options, lambda step: progress(f"{step} for {apps}"))
    progress(f"Replaying held-out time for {apps}")
    return _judged(all_beliefs, fits, inputs, trained)


def _sarsa(beliefs: BeliefReplay, seed: int) -> Weights:
    log, now, after = beliefs.log, slice(beliefs.log.split), slice(1, beliefs.log.split + 1)
    rewards = -beliefs.price_per_hour * (beliefs.range_in_prices * log.loss_shares[after] + log.replicas[after])
    continues = log.valid[now] & log.valid[after]
    columns = (log.signals.requests_per_second[now], log.replicas[now], log.actions[now], rewards, continues)
    return train_sarsa(*columns, seed=seed)


def _delay_aware(
    all_beliefs: list[BeliefReplay],
    twins: list[CostTwin],
    floors: list[float],
    inputs: list[Inputs],
    options: Options,
    progress: Callable[[str], None],
) -> list[DelayAware]:
    progress("Learning the load ahead")
    forecasts = fit_forecasts(all_beliefs, twins, inputs, options.seed)
    progress("Running paired rollouts")
    models, examples = [], []
    for beliefs, twin, floor, own, forecast in zip(all_beliefs, twins, floors, inputs, forecasts, strict=True):
        losses = _unseen_losses(beliefs, twin, own, forecast)
        demand = LoggedDemand.of(beliefs, twin)
        shares = beliefs.log.subject.kind.habits.queueing_shares if options.forecast else (1.0,)
        base = tune(beliefs, twin, demand, losses, shares)
        models.append(
            DelayAware(twin, np.array([floor]), own.at_end, forecast, base.tuning, DelayAware.blank().advantage)
        )
        examples.append(paired_rollouts(beliefs, twin, demand, base, options.seed))
    advantages = fit_advantages(examples, options.seed)
    return [model._replace(advantage=advantage) for model, advantage in zip(models, advantages, strict=True)]


def _unseen_losses(beliefs: BeliefReplay, twin: CostTwin, inputs: Inputs, forecast: Ensemble) -> Floats:
    """What the forecast expects each count to lose in the training ticks. A few at a time fit the processor's cache."""
    split, interval = beliefs.log.split, beliefs.log.subject.timing.interval_seconds
    outputs, basis = unseen_outputs(forecast, inputs.features[:split]), rows_of(beliefs.basis, slice(split))

    def losses(rows: slice) -> Floats:
        log_load = inputs.log_load[:split][rows]
        return marginal_value.expected_losses(outputs[rows], log_load, rows_of(basis, rows), twin, interval)

    return in_row_chunks(losses, split, HORIZONS * basis.lost.shape[1])


def _judged(
    all_beliefs: list[BeliefReplay],
    fits: list[TwinFit],
    inputs: list[Inputs],
    trained: Sequence[Weights],
) -> list[_Trained]:
    entries, variants = [], []
    for beliefs, fit, own, weights in zip(all_beliefs, fits, inputs, trained, strict=True):
        log, knee = beliefs.log, math.exp(beliefs.usual_log_knee + fit.twin.knee_offset.item())
        model, plain = ServedModel("candidate", weights, fit.covered_load, 0.0, usual_knee=knee), None
        if isinstance(weights, DelayAware):
            plain = replace(model, weights=weights._replace(advantage=DelayAware.blank().advantage))
        variants.append((model, plain))
        incumbent = log.subject.incumbent
        entries.append(
            gate.Entry(
                app=HeldOut.of(beliefs, fit.twin),
                candidate=_as_of_split(model, own, log, log.reference_revision),
                without_network=plain and _as_of_split(plain, own, log, log.reference_revision),
                incumbent=incumbent and _as_of_split(incumbent, own, log, log.revision),
            )
        )

    results = []
    finalists = gate.judge_alone(entries, shape_of(all_beliefs[0].log).width)
    for beliefs, fit, (model, plain), finalist in zip(all_beliefs, fits, variants, finalists, strict=True):
        log, verdict = beliefs.log, finalist.verdict
        chosen = plain if plain and verdict.network and not verdict.network.kept else model
        candidate = ModelCandidate(
            subject=log.subject,
            # From the replay alone, since ticks in which the pool is short never count towards a demotion.
            model=replace(chosen, predicted_loss_share=verdict.replay.reading_loss_share),
            revision=log.reference_revision,
            first_time=float(log.time[0]),
            last_time=float(log.time[-1]),
            transitions=int(log.valid.sum()),
            held_out_seconds=log.valid[log.split :].sum() * log.subject.timing.interval_seconds,
            knee_requests_per_second=model.usual_knee,
            twin=fit.twin,
            verdict=verdict,
        )
        results.append(_Trained(candidate, finalist))
    return results


def _as_of_split(model: ServedModel, inputs: Inputs, log: AppLog, revision: str) -> ServedModel:
    """A model's own history has seen the held-out time. That time may be of other images than `revision`."""
    if not isinstance(model.weights, DelayAware):
        return model
    other_images = model.other_images or not log.under(revision)[log.split :].all()
    return replace(model, weights=model.weights._replace(history=inputs.at_split), other_images=other_images)
