"""The default comparator: linear, drawn towards the hand index, and never lower for more load.

A class's profile and the sites' speeds are learned in turns. Each says how to read the other: a class that gains on
the sites where disk-heavy classes gain is disk-heavy too.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from apportion_models.arrays import Floats
from apportion_models.routing.index import LinearIndex, hand_index
from apportion_models.routing.inputs import FILTER_WINDOWS, FINISHED, INDEX_INPUTS, PROFILE, RUNNING, UNSEEN, load_input
from apportion_models.training.routing.runs import Runs

ROUNDS = 12
# How far each kind of number is expected to lie from its first guess.
WEIGHT_SPREAD = 0.22
SITE_SPREAD = 0.12
SITE_RESOURCE_SPREAD = 0.3
PROFILE_SPREAD = 0.2
# Residuals beyond this many deviations, as of a Job that hung, count for less.
OUTLIER_DEVIATIONS = 3
# Far below any real site's offset. It lets one solver serve both the signed numbers and the free ones.
_LOWEST_OFFSET = -10.0


def fit_constrained(runs: Runs) -> tuple[LinearIndex, Floats]:
    """The index, and each class's profile."""
    basis, prior, spreads, lowest = _parameters(len(runs.site_names))
    inputs = np.hstack([runs.inputs[:, 0, :INDEX_INPUTS], np.eye(len(runs.site_names))[runs.sites[:, 0]]])
    hand = np.hstack([hand_index().weights, np.zeros((len(PROFILE), len(runs.site_names)))])
    hand -= (basis @ prior).reshape(hand.shape)  # What is left of it has no parameter, and stays.
    members = np.split(np.argsort(runs.classes, kind="stable"), np.cumsum(np.bincount(runs.classes))[:-1])

    profiles, doubts = runs.requested_profiles, _prior_doubts(runs.requested_profiles)
    lines, trust = hand + (basis @ prior).reshape(hand.shape), np.ones(len(inputs))
    for _ in range(ROUNDS):
        seen, target = runs.centred(inputs, trust), runs.centred(runs.log_seconds, trust)
        residuals = target - ((seen @ lines.T) * profiles[runs.classes]).sum(axis=1)
        variance = max(float(trust @ residuals**2) / max(trust.sum() - len(members), 1), 1e-3)
        trust = np.minimum(OUTLIER_DEVIATIONS * np.sqrt(variance) / np.maximum(np.abs(residuals), 1e-9), 1) ** 2
        weighted = seen * (trust / variance)[:, None]
        grams = np.array([weighted[rows].T @ seen[rows] for rows in members])
        moments = np.array([weighted[rows].T @ target[rows] for rows in members])

        # Doubt about a profile counts too, or the sites' speeds would be fitted to its noise.
        squares = profiles[:, :, None] * profiles[:, None, :] + doubts
        gram = np.einsum("crs,cij->risj", squares, grams, optimize=True).reshape(hand.size, hand.size)
        moment = (profiles.T @ moments).ravel() - gram @ hand.ravel()
        normal = basis.T @ (basis.T @ gram).T + np.diag(spreads**-2)
        solved = _bounded_solution(normal, basis.T @ moment + prior / spreads**2, lowest)
        lines = hand + (basis @ solved).reshape(hand.shape)
        profiles, doubts = _profiles(runs.requested_profiles, lines @ grams @ lines.T, moments @ lines.T)

    offsets = lines[:, INDEX_INPUTS:].T
    return LinearIndex(lines[:, :INDEX_INPUTS], np.vstack([offsets, offsets.mean(axis=0)])), profiles


def _parameters(sites: int) -> tuple[sparse.csr_array, Floats, Floats, Floats]:
    """How each parameter adds to the [resource, input and site] table, its first guess, its spread and its floor."""
    everywhere, width, hand = range(len(PROFILE)), INDEX_INPUTS + sites, hand_index().weights
    found: list[tuple[list[int], float, float, float, float]] = []

    def add(resources: range | list[int], column: int, guess: float, spread: float, lowest: float = 0) -> None:
        sign = -1.0 if column == FINISHED else 1.0
        found.append(([resource * width + column for resource in resources], sign, sign * guess, spread, lowest))

    for column in range(INDEX_INPUTS):
        add(everywhere, column, hand[0, column], WEIGHT_SPREAD)
    for resource, name in enumerate(PROFILE):
        for column in [*(load_input(name, windows) for windows in FILTER_WINDOWS), RUNNING, UNSEEN]:
            add([resource], column, hand[resource, column] - hand[0, column], WEIGHT_SPREAD)
    for site in range(INDEX_INPUTS, width):
        add(everywhere, site, 0, SITE_SPREAD, _LOWEST_OFFSET)
        for resource in everywhere:
            add([resource], site, 0, SITE_RESOURCE_SPREAD, _LOWEST_OFFSET)

    basis = sparse.lil_array((len(PROFILE) * width, len(found)))
    for parameter, (cells, sign, *_) in enumerate(found):
        basis[cells, parameter] = sign
    guesses, spreads, lowest = np.array([entry[2:] for entry in found]).T
    return sparse.csr_array(basis), guesses, spreads, lowest


def _bounded_solution(normal: Floats, moment: Floats, lowest: Floats) -> Floats:
    root = cholesky(normal)
    above, _ = nnls(root, solve_triangular(root, moment - normal @ lowest, trans="T"), maxiter=30 * len(lowest))
    return np.asarray(lowest + above)


def _prior_doubts(requested: Floats) -> Floats:
    """[class, resource, resource]. Shares sum to 1, and a class with no GPU spends no time on one."""
    used = (requested > 0).astype(float)
    shared = used[:, :, None] * used[:, None, :] / used.sum(axis=1)[:, None, None]
    return np.asarray(PROFILE_SPREAD**2 * (used[:, :, None] * np.eye(len(PROFILE)) - shared))


def _profiles(requested: Floats, grams: Floats, moments: Floats) -> tuple[Floats, Floats]:
    """Each class's likeliest profile, given its requests and its runs, and the doubt that is left."""
    before = _prior_doubts(requested)
    doubts = np.linalg.solve(np.eye(len(PROFILE)) + before @ grams, before)
    surprise = moments[..., None] - grams @ requested[..., None]
    profiles = np.maximum(requested + (doubts @ surprise)[..., 0], 0)
    return profiles / profiles.sum(axis=1, keepdims=True), np.asarray(doubts, float)
