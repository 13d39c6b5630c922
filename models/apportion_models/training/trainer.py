"""From one pool's logs to a judged candidate for each app. The command and the simulator both call this."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from apportion_models.arrays import Floats, map_arrays
from apportion_models.curves.learned import marginal_value
from apportion_models.curves.learned.model import DelayAware, ServedModel, Weights
from apportion_models.curves.learned.twin import CostTwin
from apportion_models.curves.queueing.adaptive_tuning import DEFAULT_TUNING
from apportion_models.training import gate
from apportion_models.training.belief_replay import (
    BeliefReplay,
    Inputs,
    replay_beliefs,
    replay_forecast_inputs,
    width_of,
)
from apportion_models.training.forecast_fit import fit_forecasts, unseen_outputs
from apportion_models.training.logs import AppLog, Subject
from apportion_models.training.replay import LoggedDemand
from apportion_models.training.rollouts import fit_advantages, paired_rollouts
from apportion_models.training.sarsa import train_sarsa
from apportion_models.training.sufficiency import MIN_TICKS, MIN_WINDOWS, too_little, too_narrow
from apportion_models.training.tuning import tune
from apportion_models.training.twin_fit import TwinFit, fit_twin

# The queueing model's forecast keeps this weight, as a guard against load that the network has never seen.
QUEUEING_SHARE = 0.15
# Apps are trained together, which shares the cost of each step, until their ticks times counts reach this.
CELLS_AT_ONCE = 12_000_000
APPS_AT_ONCE = 12


@dataclass(frozen=True)
class Options:
    learner: str = "DelayAware"
    seed: int = 0
    min_history_seconds: float | None = None
    forecast: bool = True
    """False keeps the queueing model's forecast. This and the next are for ablations."""
    rollouts: bool = True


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
    first_time: float
    last_time: float
    transitions: int
    held_out_seconds: float
    knee_requests_per_second: float
    twin: CostTwin
    replay: gate.Replay
    incumbent: str
    """The name of the model to beat, or Queueing."""
    incumbent_replay: gate.Replay
    passed: bool = False

    @property
    def gains(self) -> Floats:
        return np.asarray(self.incumbent_replay.costs_per_hour - self.replay.costs_per_hour)


def train_pool(
    logs: Iterable[AppLog], options: Options, progress: Callable[[str], None] = lambda _: None
) -> list[ModelCandidate | Refusal]:
    """`logs` is read as it is needed, so memory does not grow with the pool."""
    torch.set_num_threads(1)  # The networks are so small that more threads only wait for each other.
    results: list[ModelCandidate | Refusal] = []

    def sufficient() -> Iterator[AppLog]:
        for log in logs:
            seconds = options.min_history_seconds or MIN_WINDOWS * log.subject.timing.window_seconds
            ticks = MIN_TICKS * (2 if options.learner == "Sarsa" else 1)
            if message := too_little(log, max(seconds, ticks * log.subject.timing.interval_seconds)):
                results.append(Refusal(log.subject, message))
            else:
                yield log

    for batch in _batches(sufficient()):
        results += _train_batch(batch, options, progress)
    pool_gains = np.sum([result.gains for result in results if isinstance(result, ModelCandidate)], axis=0)
    for place, result in enumerate(results):
        if isinstance(result, ModelCandidate):
            passed = gate.passes(result.gains, pool_gains, result.incumbent_replay.cost_per_hour)
            results[place] = replace(result, passed=passed)
    return sorted(results, key=lambda result: result.subject.key)


def _batches(logs: Iterable[AppLog]) -> Iterator[list[AppLog]]:
    batch: list[AppLog] = []
    for log in logs:
        larger = [*batch, log]
        cells = len(larger) * max(map(len, larger)) * max(map(width_of, larger))
        if batch and (cells > CELLS_AT_ONCE or len(larger) > APPS_AT_ONCE):
            yield batch
            larger = [log]
        batch = larger
    if batch:
        yield batch


def _train_batch(
    logs: list[AppLog], options: Options, progress: Callable[[str], None]
) -> list[ModelCandidate | Refusal]:
    apps = logs[0].subject.key + (f" and {len(logs) - 1} more" if logs[1:] else "")
    progress(f"Fitting twins for {apps}")
    results: list[ModelCandidate | Refusal] = []
    all_beliefs, fits = [], []
    for beliefs in replay_beliefs(logs):
        fit = fit_twin(beliefs)
        if message := too_narrow(beliefs.log, fit):
            results.append(Refusal(beliefs.log.subject, message))
        else:
            all_beliefs.append(beliefs)
            fits.append(fit)
    if not all_beliefs:
        return results

    twins = [fit.twin for fit in fits]
    log_negligible_share = math.log(DEFAULT_TUNING.negligible_load_share)
    floors = [_usual_log_knee(beliefs) + log_negligible_share for beliefs in all_beliefs]
    inputs = replay_forecast_inputs(all_beliefs, twins, floors)
    trained: Sequence[Weights]
    if options.learner == "Sarsa":
        progress(f"Training Sarsa networks for {apps}")
        trained = [_sarsa(beliefs, options.seed) for beliefs in all_beliefs]
    else:
        trained = _delay_aware(all_beliefs, twins, floors, inputs, options, lambda step: progress(f"{step} for {apps}"))
    progress(f"Replaying held-out time for {apps}")
    return results + _judged(all_beliefs, fits, inputs, trained)


def _usual_log_knee(beliefs: BeliefReplay) -> float:
    return float(np.median(beliefs.basis.log_knee[beliefs.log.measured]))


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
        training, interval = slice(beliefs.log.split), beliefs.log.subject.timing.interval_seconds
        basis = map_arrays(lambda series, part=training: series[part], beliefs.basis)
        outputs = unseen_outputs(forecast, own.features[training])
        losses = marginal_value.expected_losses(outputs, own.log_load[training], basis, twin, interval)
        demand = LoggedDemand.of(beliefs, twin)
        base = tune(beliefs, twin, demand, losses, QUEUEING_SHARE if options.forecast else 1.0)
        models.append(
            DelayAware(twin, np.array([floor]), own.at_end, forecast, base.tuning, DelayAware.blank().advantage)
        )
        if options.rollouts:
            examples.append(paired_rollouts(beliefs, twin, demand, base, options.seed))
    if not examples:
        return models
    advantages = fit_advantages(examples, options.seed)
    return [model._replace(advantage=advantage) for model, advantage in zip(models, advantages, strict=True)]


def _judged(
    all_beliefs: list[BeliefReplay], fits: list[TwinFit], inputs: list[Inputs], trained: Sequence[Weights]
) -> list[ModelCandidate | Refusal]:
    contenders, models = [], []
    for beliefs, fit, own, weights in zip(all_beliefs, fits, inputs, trained, strict=True):
        models.append(ServedModel("candidate", weights, fit.covered_load, 0.0))
        rivals = [models[-1], *filter(None, [beliefs.log.subject.incumbent])]
        contenders.append([gate.Contender(beliefs, fit.twin, _as_of_split(model, own)) for model in rivals])
        contenders[-1].append(gate.Contender(beliefs, fit.twin, None))
    replays = iter(gate.replay_held_out([contender for own in contenders for contender in own]))

    results: list[ModelCandidate | Refusal] = []
    for beliefs, fit, model, (_, *others) in zip(all_beliefs, fits, models, contenders, strict=True):
        log, replay = beliefs.log, next(replays)
        # A promoted model may have fallen behind the queueing model, so the better of the two is the one to beat.
        rival, best = min(((rival.model, next(replays)) for rival in others), key=lambda pair: pair[1].cost_per_hour)
        results.append(
            ModelCandidate(
                subject=log.subject,
                model=replace(model, predicted_loss_share=replay.reading_loss_share),
                revision=log.revision,
                first_time=float(log.time[0]),
                last_time=float(log.time[-1]),
                transitions=int(log.valid.sum()),
                held_out_seconds=log.valid[beliefs.log.split :].sum() * log.subject.timing.interval_seconds,
                knee_requests_per_second=math.exp(_usual_log_knee(beliefs) + fit.twin.knee_offset.item()),
                twin=fit.twin,
                replay=replay,
                incumbent=rival.name if rival else "Queueing",
                incumbent_replay=best,
            )
        )
    return results


def _as_of_split(model: ServedModel, inputs: Inputs) -> ServedModel:
    """A model's own history has seen the held-out time."""
    if isinstance(model.weights, DelayAware):
        return replace(model, weights=model.weights._replace(history=inputs.at_split))
    return replace(model)
