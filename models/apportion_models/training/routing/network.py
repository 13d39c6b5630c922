"""The paper's comparator: two networks with linked weights, whose difference is fitted to a difference in run time."""

import numpy as np
import torch

from apportion_models.routing.index import NetworkIndex, hand_index
from apportion_models.routing.inputs import FINISHED, INDEX_INPUTS
from apportion_models.training.routing.runs import Runs

UNITS = 8
STEPS = 1500
PAIRS_PER_STEP = 256


def fit_network(runs: Runs, seed: int) -> NetworkIndex:
    """One network is evaluated twice, so the halves are the same and swapping a pair negates the answer exactly."""
    random, sites = np.random.default_rng(seed), len(runs.site_names)
    start = NetworkIndex(
        random.normal(0, 0.3, (INDEX_INPUTS, UNITS)),
        np.zeros((sites + 1, UNITS)),
        np.zeros(UNITS),
        hand_index().weights[0],
        np.zeros(sites + 1),
    )
    weights = [torch.tensor(array, requires_grad=True) for array in start]
    hidden, site_hidden, output, bypass, site_offsets = weights
    inputs, where = torch.tensor(runs.inputs[:, 0, :INDEX_INPUTS]), torch.tensor(runs.sites[:, 0])
    # Production has no idle reference site, so the class's typical time stands in for the Job's time there.
    relative_times = torch.tensor(np.exp(np.minimum(runs.centred(runs.log_seconds), 2)))
    signs = torch.tensor(np.where(np.arange(INDEX_INPUTS) == FINISHED, -1.0, 1.0))

    by_class, counts = np.argsort(runs.classes, kind="stable"), np.bincount(runs.classes)
    firsts = np.cumsum(counts) - counts
    optimiser = torch.optim.AdamW(weights, lr=0.01, weight_decay=0.05)
    for step in range(STEPS):
        one = random.integers(len(runs.classes), size=PAIRS_PER_STEP)
        pair = torch.tensor(
            np.array([one, by_class[firsts[runs.classes[one]] + random.integers(counts[runs.classes[one]])]])
        )
        units = (inputs[pair] @ hidden + site_hidden[where[pair]]).tanh()
        errors = units @ output + inputs[pair] @ bypass + site_offsets[where[pair]] - relative_times[pair]
        optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / STEPS)
        optimiser.zero_grad()
        torch.autograd.backward((errors[0] - errors[1]).square().mean())
        optimiser.step()
        with torch.no_grad():
            # The units level off, so far beyond the log only the bypass speaks. If it fell with load, one site
            # would take every Job.
            bypass.copy_((bypass * signs).clamp(min=0) * signs)
    return NetworkIndex(*(weight.detach().numpy() for weight in weights))
