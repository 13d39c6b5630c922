"""Value curves as what each further replica adds.

The first axis is the row. Worth is in prices of one replica, and entry k is what the replica after the k-th adds.
"""

import numpy as np

from apportion_models.arrays import Floats, Ints

# In prices, these are just enough for a replica to be bought, and just too little.
_BARELY_WORTH_IT, _BARELY_NOT_WORTH_IT = 1.01, 0.99


def net_values(worth: Floats) -> Floats:
    """Give the sum of worth less price over the first n replicas, as [row, count]."""
    totals = np.zeros((len(worth), worth.shape[1] + 1))
    (worth - 1).cumsum(axis=1, out=totals[:, 1:])
    return totals


def best_count(worth: Floats) -> Ints:
    """Give the count of each row whose replicas are worth most beyond their price."""
    return np.asarray(net_values(worth).argmax(axis=1))


def steered(worth: Floats, fewest: Ints, most: Ints) -> Floats:
    """Change worth as little as it takes for the best count to lie between these. A neighbour can still outbid it."""
    replica = np.arange(worth.shape[1])
    worth = np.where(replica < fewest[:, None], np.maximum(worth, _BARELY_WORTH_IT), worth)
    return np.where(replica >= most[:, None], np.minimum(worth, _BARELY_NOT_WORTH_IT), worth)


def curves_through(values: Floats, baseline: Ints, worth_per_hour: Floats) -> Floats:
    """Sum worth into curves, [row, count], that meet `values` at each row's baseline count."""
    curves = np.zeros(values.shape)
    worth_per_hour.cumsum(axis=1, out=curves[:, 1:])
    anchor = np.arange(len(values)), np.minimum(baseline, worth_per_hour.shape[1])
    return np.asarray(curves + (values[anchor] - curves[anchor])[:, None])
