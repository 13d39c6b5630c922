"""From one pool's logs to a judged candidate for each app. The command and the simulator both call this."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from apportion_models.arrays import Floats, map_arrays
from apportion_models.curves.learned import marginal_value
from apportion_models.curves.learned.model import DelayAware, ServedModel, Weights
from apportion_models.curves.learned.twin import Twin
from apportion_models.curves.queueing.adaptive import NEGLIGIBLE_LOAD
from apportion_models.training import gate
from apportion_models.training.belief_replay import Inputs, Survey, survey_inputs, survey_logs, width_of
from apportion_models.training.forecast_fit import fit_forecasts, unseen_outputs
from apportion_models.training.logs import AppLog, Subject
from apportion_models.training.replay import Demand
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
    subject: Subject
    message: str


@dataclass(frozen=True)
class Candidate:
    subject: Subject
    model: ServedModel
    revision: str
    first_time: float
    last_time: float
    transitions: int
    held_out_seconds: float
    knee_requests_per_second: float
    twin: Twin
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
) -> list[Candidate | Refusal]:
    """`logs` is read as it is needed, so memory does not grow with the pool."""
    torch.set_num_threads(1)  # The networks are so small that more threads only wait for each other.
    results: list[Candidate | Refusal] = []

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
    pool_gains = np.sum([result.gains for result in results if isinstance(result, Candidate)], axis=0)
    for place, result in enumerate(results):
        if isinstance(result, Candidate):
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


def _train_batch(logs: list[AppLog], options: Options, progress: Callable[[str], None]) -> list[Candidate | Refusal]:
    apps = logs[0].subject.key + (f" and {len(logs) - 1} more" if logs[1:] else "")
    progress(f"Fitting twins for {apps}")
    results: list[Candidate | Refusal] = []
    surveys, fits = [], []
    for survey in survey_logs(logs):
        fit = fit_twin(survey)
        if message := too_narrow(survey.log, fit):
            results.append(Refusal(survey.log.subject, message))
        else:
            surveys.append(survey)
            fits.append(fit)
    if not surveys:
        return results

    twins = [fit.twin for fit in fits]
    floors = [_usual_log_knee(survey) + math.log(NEGLIGIBLE_LOAD) for survey in surveys]
    inputs = survey_inputs(surveys, twins, floors)
    trained: Sequence[Weights]
    if options.learner == "Sarsa":
        progress(f"Training Sarsa networks for {apps}")
        trained = [_sarsa(survey, options.seed) for survey in surveys]
    else:
        trained = _delay_aware(surveys, twins, floors, inputs, options, lambda step: progress(f"{step} for {apps}"))
    progress(f"Replaying held-out time for {apps}")
    return results + _judged(surveys, fits, inputs, trained)


def _usual_log_knee(survey: Survey) -> float:
    return float(np.median(survey.basis.log_knee[survey.log.measured]))


def _sarsa(survey: Survey, seed: int) -> Weights:
    log, now, after = survey.log, slice(survey.log.split), slice(1, survey.log.split + 1)
    rewards = -survey.price_per_hour * (survey.range_in_prices * log.loss_shares[after] + log.replicas[after])
    continues = log.valid[now] & log.valid[after]
    columns = (log.signals.requests_per_second[now], log.replicas[now], log.actions[now], rewards, continues)
    return train_sarsa(*columns, seed=seed)


def _delay_aware(
    surveys: list[Survey],
    twins: list[Twin],
    floors: list[float],
    inputs: list[Inputs],
    options: Options,
    progress: Callable[[str], None],
) -> list[DelayAware]:
    progress("Learning the load ahead")
    forecasts = fit_forecasts(surveys, twins, inputs, options.seed)
    progress("Running paired rollouts")
    models, examples = [], []
    for survey, twin, floor, own, forecast in zip(surveys, twins, floors, inputs, forecasts, strict=True):
        training, interval = slice(survey.log.split), survey.log.subject.timing.interval_seconds
        basis = map_arrays(lambda series, part=training: series[part], survey.basis)
        outputs = unseen_outputs(forecast, own.features[training])
        losses = marginal_value.expected_losses(outputs, own.log_load[training], basis, twin, interval)
        demand = Demand.of(survey, twin)
        base = tune(survey, twin, demand, losses, QUEUEING_SHARE if options.forecast else 1.0)
        models.append(
            DelayAware(twin, np.array([floor]), own.at_end, forecast, base.tuning, DelayAware.blank().advantage)
        )
        if options.rollouts:
            examples.append(paired_rollouts(survey, twin, demand, base, options.seed))
    if not examples:
        return models
    advantages = fit_advantages(examples, options.seed)
    return [model._replace(advantage=advantage) for model, advantage in zip(models, advantages, strict=True)]


def _judged(
    surveys: list[Survey], fits: list[TwinFit], inputs: list[Inputs], trained: Sequence[Weights]
) -> list[Candidate | Refusal]:
    contenders, models = [], []
    for survey, fit, own, weights in zip(surveys, fits, inputs, trained, strict=True):
        models.append(ServedModel("candidate", weights, fit.covered_load, 0.0))
        rivals = [models[-1], *filter(None, [survey.log.subject.incumbent])]
        contenders.append([gate.Contender(survey, fit.twin, _as_of_split(model, own)) for model in rivals])
        contenders[-1].append(gate.Contender(survey, fit.twin, None))
    replays = iter(gate.replay_held_out([contender for own in contenders for contender in own]))

    results: list[Candidate | Refusal] = []
    for survey, fit, model, (_, *others) in zip(surveys, fits, models, contenders, strict=True):
        log, replay = survey.log, next(replays)
        # A promoted model may have fallen behind the queueing model, so the better of the two is the one to beat.
        rival, best = min(((rival.model, next(replays)) for rival in others), key=lambda pair: pair[1].cost_per_hour)
        results.append(
            Candidate(
                subject=log.subject,
                model=replace(model, predicted_loss_share=replay.reading_loss_share),
                revision=log.revision,
                first_time=float(log.time[0]),
                last_time=float(log.time[-1]),
                transitions=int(log.valid.sum()),
                held_out_seconds=log.valid[survey.log.split :].sum() * log.subject.timing.interval_seconds,
                knee_requests_per_second=math.exp(_usual_log_knee(survey) + fit.twin.knee_offset.item()),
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
