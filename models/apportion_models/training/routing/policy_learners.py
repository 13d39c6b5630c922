"""The paper's three ways to tune the score's weights over a fixed index."""

import numpy as np

from apportion_models.arrays import Floats
from apportion_models.routing import inputs as column
from apportion_models.routing.index import LinearIndex
from apportion_models.routing.policy import LEARNED_SCORE_WEIGHTS, score_terms
from apportion_models.training.routing.credit import STEEPNESS, assign_credit, goodness
from apportion_models.training.routing.runs import Runs

TEMPERATURE = 0.1
RATE = 0.1
BATCHES = 20
SURVIVORS, CHILDREN, GENERATIONS = 4, 8, 10
MUTATION_WIDTH, ANNEALING = 0.5, 0.8
REPLAYED_JOBS = 3000


class PolicyLearner:
    """Tunes the weights of a router's score, by one of the paper's three methods."""

    def __init__(self, runs: Runs, index: LinearIndex, profiles: Floats) -> None:
        self._runs, own = runs, profiles[runs.classes]
        self._weights = own @ index.weights
        """[job, input]"""
        self._index = np.einsum("jci,ji->jc", runs.inputs[..., : column.INDEX_INPUTS], self._weights)
        self._index += np.einsum("jcr,jr->jc", index.site_offsets[runs.sites], own)
        # The time at the origin cannot be known, so speed-up is taken against the class's typical time.
        self._log_slowdown = runs.centred(np.log(np.maximum(runs.ended - runs.released, 0.1)))

    def sign_based(self) -> Floats:
        return self._reinforced(np.sign(self._credit()))

    def s_model(self) -> Floats:
        """Reward-inaction: the step grows with the feedback, which must be bounded, and bad feedback moves nothing."""
        best = 1 - np.exp(-STEEPNESS)
        return self._reinforced((np.clip(self._credit(), -1, best) + 1) / (best + 1))

    def _credit(self) -> Floats:
        runs = self._runs
        return assign_credit(runs.sites[:, 0], runs.released, runs.ended, goodness(np.exp(-self._log_slowdown)))

    def _reinforced(self, feedback: Floats) -> Floats:
        """Move each logged choice's probability, under a softmax of the scores, in the direction of its feedback."""
        weights, terms = LEARNED_SCORE_WEIGHTS.copy(), score_terms(self._index, self._runs.inputs)
        for batch in np.array_split(np.arange(len(feedback)), BATCHES):
            logits = np.where(self._runs.offered[batch], -terms[batch] @ weights / TEMPERATURE, -np.inf)
            chances = np.exp(logits - logits.max(axis=1, keepdims=True))
            expected = np.einsum("jc,jct->jt", chances / chances.sum(axis=1, keepdims=True), terms[batch])
            step = feedback[batch] @ (expected - terms[batch, 0]) / TEMPERATURE / max(len(batch), 1)
            weights[1:] = np.maximum(weights[1:] + RATE * step[1:], 0)  # The index sets the scale.
        return weights

    def genetic(self, seed: int) -> Floats:
        """Breed on one half of the log. A child survives only if it also holds on the other."""
        random = np.random.default_rng(seed)
        bred, held_out = np.array_split(np.arange(len(self._index))[-REPLAYED_JOBS:], 2)
        population = np.tile(LEARNED_SCORE_WEIGHTS, (SURVIVORS, 1))
        for generation in range(GENERATIONS):
            parents = population[random.integers(SURVIVORS, size=(2, CHILDREN))]
            children = np.where(random.random(parents[0].shape) < 0.5, *parents)
            children[:, 1:] += random.normal(0, MUTATION_WIDTH * ANNEALING**generation, children[:, 1:].shape)
            population = np.vstack([population, np.maximum(children, 0)])
            gains, checks = self._replay(population, bred.tolist()), self._replay(population, held_out.tolist())
            holds = checks >= checks[:SURVIVORS].min()
            population = population[np.argsort(np.where(holds, -gains, np.inf), kind="stable")[:SURVIVORS]]
        return np.asarray(population[0])

    def _replay(self, population: Floats, jobs: list[int]) -> Floats:
        """Each policy's mean G, with the index as the world: logged arrivals and loads, and a ledger of its own."""
        runs, members = self._runs, np.arange(len(population))
        ends, sites = np.zeros((2, len(population), len(jobs)))
        shares, log_slowdowns = np.zeros_like(ends), np.zeros_like(ends)
        for place, job in enumerate(jobs):
            live = np.flatnonzero((ends[:, :place] > runs.released[job]).any(axis=0))
            beside = (sites[:, live, None] == runs.sites[job]) & (ends[:, live, None] > runs.released[job])
            running = (beside * shares[:, live, None]).sum(axis=1)
            inputs = np.repeat(runs.inputs[job][None], len(population), axis=0)
            # A Job more or fewer than the log had is one that the logged load does not show.
            more = running - inputs[..., column.RUNNING]
            inputs[..., [column.RUNNING, column.UNSEEN]] += more[..., None]
            crowding = self._weights[job, column.RUNNING] + self._weights[job, column.UNSEEN]
            index = self._index[job] + crowding * more
            scores = np.einsum("pct,pt->pc", score_terms(index, inputs), population)
            choice = np.where(runs.offered[job], scores, np.inf).argmin(axis=1)

            log_times = index + inputs[..., column.TRANSFER]
            change = log_times[members, choice] - self._index[job, 0] - runs.inputs[job, 0, column.TRANSFER]
            ends[:, place] = runs.released[job] + (runs.ended[job] - runs.released[job]) * np.exp(change)
            sites[:, place], shares[:, place] = runs.sites[job, choice], runs.inputs[job, choice, column.OWN_SHARE]
            log_slowdowns[:, place] = self._log_slowdown[job] + change
            # It slows its neighbours as they slow it, for about half of their lives.
            log_slowdowns[:, live] += beside[members, :, choice] * (crowding * shares[:, place, None] / 2)
        return np.asarray(goodness(np.exp(-log_slowdowns)).mean(axis=1))
