"""A candidate as a ScalingModel's spec."""

from apportion_models.curves.learned.codec import FORMAT_VERSION, encode
from apportion_models.domain.sla import curves_digest
from apportion_models.specs.model import ScalingModelSpec
from apportion_models.training.gate import Replay, lower_bound
from apportion_models.training.trainer import ModelCandidate
from apportion_models.units import timestamp


def _short(value: float) -> float:
    return float(f"{value:.5g}")


def _result(replay: Replay) -> dict[str, float]:
    figures = {
        "costPerHour": replay.cost_per_hour,
        "meanReplicas": replay.mean_replicas,
        "lossShare": replay.loss_share,
    }
    return {name: _short(value) for name, value in figures.items()}


def spec_of(candidate: ModelCandidate) -> ScalingModelSpec:
    subject, model, verdict = candidate.subject, candidate.model, candidate.verdict
    trial = verdict.network
    weights, checksum = encode(model.weights)
    return ScalingModelSpec.model_validate(
        {
            "appRef": {"name": subject.key.partition("/")[2]},
            "learner": model.learner,
            "formatVersion": FORMAT_VERSION,
            "weights": weights,
            "checksum": checksum,
            "trainedOn": {
                "start": timestamp(candidate.first_time),
                "end": timestamp(candidate.last_time),
                "transitions": candidate.transitions,
                "revision": candidate.revision,
                "curve": curves_digest(subject.objectives),
                "intervalSeconds": subject.timing.interval_seconds,
                "windowSeconds": subject.timing.window_seconds,
                "coveredRequestsPerSecond": _short(model.covered_load),
                "kneeRequestsPerSecond": _short(candidate.knee_requests_per_second),
                "startupSeconds": _short(candidate.twin.startup_ticks.item() * subject.timing.interval_seconds),
            },
            "evidence": {
                "passed": candidate.passed,
                "heldOutSeconds": candidate.held_out_seconds,
                "incumbentName": verdict.rival,
                "incumbent": _result(verdict.rival_replay),
                "candidate": _result(verdict.replay),
                "leastGainPerHour": _short(lower_bound(candidate.gains)),
                "predictedLossShare": _short(model.predicted_loss_share),
                "costToPoolPerHour": _short(verdict.cost_to_pool.mean()) or None,
                "valueNetwork": trial and {"kept": trial.kept, "gainPerHour": _short(trial.gain_per_hour)},
            },
        }
    )
