"""Tune KEDA for model servers on the training period: first each with the pool to itself, and then together."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product

import numpy as np

from apportion_loadgen.simulator.policies import server_rules as setting
from apportion_loadgen.simulator.policies.hpa_tuning import quota_splits
from apportion_loadgen.simulator.policies.keda_tuning import priority_orders, sharing_moves
from apportion_loadgen.simulator.policies.server_keda import trial
from apportion_loadgen.simulator.policies.server_rules import ServerRules
from apportion_loadgen.simulator.scenario import SimulatedApp
from apportion_loadgen.simulator.world import record
from apportion_loadgen.simulator.world.conditions import Conditions, alone
from apportion_loadgen.simulator.world.tokens import columns
from apportion_loadgen.simulator.world.tokens.steady import REPLICAS, knee_requests_per_second, steady_rows
from apportion_models.arrays import Floats

ServerMove = Callable[[ServerRules], ServerRules | None]
# A threshold has no grid. It moves by these factors, as far as it pays.
_COARSE, _FINE = 2**0.25, 2**0.0625
# Each ends with the most that the HPA allows, or with a value that turns the setting off.
GRIDS = {
    setting.DOWN_WINDOW_TICKS: (1, 4, 10, 20, 40, 80, 140, 240),
    setting.SMOOTHING_TICKS: (1, 2, 4, 8, 16, 32, 64, 128, 256),
    setting.DOWN_PERIOD_TICKS: (0, 4, 12, 30, 60, 120),
    setting.UP_PODS: (0, 8, 4, 2, 1),
    setting.LOWER_SHARE: (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0),
    setting.WAITING_THRESHOLD: (1 / 64, 1 / 16, 0.25, 1, 4, 16, 64, 1e6),
    setting.TOLERANCE: (0, 0.05, 0.1, 0.2, 0.3, 0.5),
    setting.UP_WINDOW_TICKS: (1, 2, 4, 8, 20, 60),
}
_ONLY_FOR = {setting.LOWER_SHARE: setting.BY_LATENCY, setting.WAITING_THRESHOLD: setting.BY_RUNNING}
# A rule whose first settings cost this many times the best rule's is not tuned further.
_CONTENDER_FACTOR = 1.25
_ROUNDS = 3


class Search:
    """Keeps the cheapest rules that it has been shown."""

    def __init__(self, apps: Sequence[SimulatedApp], conditions: Conditions, ticks: int, first: ServerRules) -> None:
        self._trial = partial(trial, apps, conditions, ticks)
        self._tried = {_key_of(first)}
        self.rules, self._costs = first, self._trial(first)[0]

    @property
    def cost(self) -> float:
        return float(self._costs[-1])

    def replicas(self) -> Floats:
        return self._trial(self.rules)[1][..., record.REPLICAS].copy()

    def gains_by(self, rules: ServerRules | None) -> bool:
        if rules is None or (key := _key_of(rules)) in self._tried:
            return False
        self._tried.add(key)
        costs = self._trial(rules, self._costs)[0]
        if gains := bool(costs[-1] < self.cost):
            self.rules, self._costs = rules, costs
        return gains

    def among(self, choices: Iterable[ServerRules]) -> "Search":
        for rules in choices:
            self.gains_by(rules)
        return self

    def descended(self, moves: Sequence[ServerMove], rounds: int) -> "Search":
        """Make each move for as long as it lowers the cost."""
        for move in list(moves) * rounds:
            while self.gains_by(move(self.rules)):
                pass
        return self


def _key_of(rules: ServerRules) -> bytes:
    return np.column_stack(rules).round(9).tobytes()


def tuned_rules(apps: Sequence[SimulatedApp], conditions: Conditions, ticks: int) -> ServerRules:
    by_app = [best_of_each_rule(app, alone(conditions, index), ticks) for index, app in enumerate(apps)]
    rules = _unshared(np.vstack([searches[0].rules.settings for searches in by_app]))
    if len(apps) == 1:
        return rules
    asked = np.column_stack([searches[0].replicas() for searches in by_app])
    ways = [
        [rules],
        [rules._replace(quota=quota) for quota in quota_splits(conditions, asked)],
        [rules._replace(priority=priority) for priority in priority_orders(conditions, asked)],
    ]
    # Thresholds that are best alone are cautious, and starve each other in a short pool.
    indices = range(len(apps))
    coarse = [move for index in indices for move in _rescalings(index, _COARSE)]
    searches = [Search(apps, conditions, ticks, first).among(others).descended(coarse, 1) for first, *others in ways]
    switches = [partial(_replaced, index, other.rules.settings[0]) for index in indices for other in by_app[index][1:]]
    windows = [partial(_stepped, index, setting.DOWN_WINDOW_TICKS, -1, 1.0) for index in indices]
    moves: list[ServerMove] = [
        *switches,
        *sharing_moves(conditions),
        *coarse,
        *windows,
        *(m for i in indices for m in _rescalings(i, _FINE)),
    ]
    return min(searches, key=lambda search: search.cost).descended(moves, 2).rules


def best_of_each_rule(app: SimulatedApp, own: Conditions, ticks: int) -> list[Search]:
    """For an app that is alone in its pool: the rules that come near the best, tuned, with the cheapest first."""
    searches = []
    for rule, thresholds in _first_thresholds(app, own).items():
        first, *others = (
            _unshared(_first_settings(rule, threshold, smoothing, window))
            for threshold, (smoothing, window) in product(thresholds, ((4, 80), (16, 20)))
        )
        searches.append(Search([app], own, ticks, first).among(others))
    # Running requests and the KV cache show nearly the same thing, so only the better of the two goes on.
    searches.remove(max(searches[setting.BY_RUNNING], searches[setting.BY_KV_CACHE], key=lambda search: search.cost))
    lowest = min(search.cost for search in searches)
    contenders = [
        search.descended(_moves(0), _ROUNDS) for search in searches if search.cost <= _CONTENDER_FACTOR * lowest
    ]
    return sorted(contenders, key=lambda search: search.cost)


def _first_thresholds(app: SimulatedApp, own: Conditions) -> dict[int, Floats]:
    """By rule. Those on a replica's load lie below what it shows when it just meets its objectives."""
    at_knee = steady_rows(app, own, knee_requests_per_second(app, own)).mean(axis=0) / REPLICAS
    shares = np.array([0.5, 0.35, 0.7, 0.25])
    return {
        setting.BY_WAITING: np.array([1, 5, 0.2, 0.04]),
        setting.BY_RUNNING: shares * max(at_knee[columns.RUNNING], 0.1),
        setting.BY_KV_CACHE: shares * max(at_knee[columns.KV_SHARES], 1e-6),
        setting.BY_LATENCY: np.array([0.8, 0.9, 0.67, 0.55]),
    }


def _first_settings(rule: int, threshold: float, smoothing_ticks: int, window_ticks: int) -> Floats:
    settings = np.zeros((1, setting.SETTINGS))
    settings[0, [setting.RULE, setting.THRESHOLD]] = rule, threshold
    settings[0, [setting.SMOOTHING_TICKS, setting.DOWN_WINDOW_TICKS]] = smoothing_ticks, window_ticks
    settings[0, [setting.WAITING_THRESHOLD, setting.LOWER_SHARE, setting.UP_WINDOW_TICKS]] = 16, 0.9, 1
    settings[0, setting.TOLERANCE] = 0.05 if rule == setting.BY_LATENCY else 0.1
    return settings


def _unshared(settings: Floats) -> ServerRules:
    return ServerRules(settings, np.zeros(len(settings), np.int64), np.zeros(len(settings), np.int64))


def _moves(index: int) -> list[ServerMove]:
    """Each setting goes a step up or down. The threshold may follow those that change how high the peaks count."""
    steps = [partial(_stepped, index, column, step, 1.0) for column, step in product(GRIDS, (1, -1))]
    together = [
        partial(_stepped, index, column, step, 2 ** (sign * step / 8))
        for (column, sign), step in product(((setting.DOWN_WINDOW_TICKS, 1), (setting.SMOOTHING_TICKS, -1)), (1, -1))
    ]
    return [*_rescalings(index, _COARSE), *steps, *together, *_rescalings(index, _FINE)]


def _rescalings(index: int, factor: float) -> list[ServerMove]:
    return [partial(scaled_threshold, index, factor), partial(scaled_threshold, index, 1 / factor)]


def scaled_threshold(index: int, factor: float, rules: ServerRules) -> ServerRules:
    own = rules.settings[index].copy()
    # Latency changes far less with load than a gauge does.
    own[setting.THRESHOLD] *= factor**0.5 if own[setting.RULE] == setting.BY_LATENCY else factor
    return _replaced(index, own, rules)


def _stepped(index: int, column: int, step: int, factor: float, rules: ServerRules) -> ServerRules | None:
    own, grid = rules.settings[index].copy(), GRIDS[column]
    place = grid.index(own[column]) + step
    if _ONLY_FOR.get(column, own[setting.RULE]) != own[setting.RULE] or not 0 <= place < len(grid):
        return None
    own[column] = grid[place]
    return scaled_threshold(index, factor, _replaced(index, own, rules))


def _replaced(index: int, own: Floats, rules: ServerRules) -> ServerRules:
    settings = rules.settings.copy()
    settings[index] = own
    return rules._replace(settings=settings)
