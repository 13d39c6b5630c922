"""A trained routing policy as a RoutingModel's spec."""

from apportion_models.routing.codec import FORMAT_VERSION, encode
from apportion_models.routing.policy import RoutingPolicy
from apportion_models.specs.routing import RoutingModelSpec, Trial
from apportion_models.training.routing.runs import Runs
from apportion_models.units import timestamp


def routing_spec(
    pool: str, learner: str, policy: RoutingPolicy, runs: Runs, window_seconds: float, trial: Trial
) -> RoutingModelSpec:
    weights, checksum = encode(policy)
    return RoutingModelSpec.model_validate(
        {
            "poolRef": {"name": pool},
            "learner": learner,
            "formatVersion": FORMAT_VERSION,
            "weights": weights,
            "checksum": checksum,
            "trainedOn": {
                "start": timestamp(runs.released.min()),
                "end": timestamp(runs.released.max()),
                "jobs": len(runs.released),
                "windowSeconds": window_seconds,
                "sites": list(policy.sites),
                "classes": list(policy.classes),
            },
            "trial": trial,
        }
    )
