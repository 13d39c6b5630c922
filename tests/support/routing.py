"""A small simulated cluster's log of Jobs."""

from functools import cache

from apportion_models.routing.policy import HAND_POLICY
from apportion_models.training.routing.runs import Runs, usable
from apportion_models.training.routing.trainer import train_router
from apportion_testing.routing import policies
from apportion_testing.routing.cluster import JobCluster
from apportion_testing.routing.run import JobRun

CLUSTER = JobCluster.draw(102)


def run_log(episode, hours, incumbent=HAND_POLICY, trial=None):
    run = JobRun(CLUSTER, CLUSTER.episode(episode, hours * 3600))
    run.finish(policies.routed(incumbent, logged=True, trial=trial))
    return list(run.log.values())


@cache
def log():
    return run_log(0, 6)


@cache
def trained(learner="Constrained"):
    return train_router("candidate", Runs.of(usable(log())), learner)
