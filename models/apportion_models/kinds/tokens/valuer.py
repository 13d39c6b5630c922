"""Value all of a pool's model servers, and keep what is learned about them as they come and go."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from apportion_models.arrays import Floats, Ints, NamedArrays, carry_over, copy_row, rows_of, set_row, widened
from apportion_models.curves.interface import Signals
from apportion_models.curves.learned.hybrid import Hybrid
from apportion_models.curves.queueing.hysteresis import Hysteresis
from apportion_models.curves.worth import best_count, curves_through, steered
from apportion_models.domain.observation import App, DataQuality, LearnedReplica, Reading
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import AssessedApp, Learned, ValueCurves, Valuer
from apportion_models.kinds.tokens.batch_limits import NO_LIMIT
from apportion_models.kinds.tokens.handover import Handover
from apportion_models.kinds.tokens.policy import TokenAppraisal, TokenPolicy
from apportion_models.kinds.tokens.reading import token_reading
from apportion_models.kinds.tokens.traffic import gather_traffic, token_row, token_table
from apportion_models.kinds.tokens.tuning import DEFAULT_TOKEN_TUNING, TokenTuning

_HYSTERESIS = "hysteresis."


class TokenValuer(Valuer):
    """Keeps the policy's rows lined up with the apps, and holds their counts still."""

    def __init__(self, timing: Timing, learned: Learned, tuning: TokenTuning = DEFAULT_TOKEN_TUNING) -> None:
        self._timing, self._tuning = timing, tuning
        self._policy, self._hybrid = TokenPolicy(timing, tuning), Hybrid(timing)
        self._hysteresis, self._handover = Hysteresis.unknown(0), Handover(timing, tuning)
        # What was learned at another pace must not be restored.
        self._prefix = f"Tokens/{timing.interval_seconds:g}s/{timing.window_seconds:g}s/"
        self._declared: list[object] = []
        self._rows: dict[str, int] = {}
        self._waiting = dict(learned)
        """What apps start from when they next get a row. An app has none while one of its SLACurves is missing."""
        self._refusals: dict[str, str] = {}

    def appraise(self, apps: Sequence[AssessedApp], prices_per_hour: Floats, width: int, now: float) -> ValueCurves:
        self._line_up(apps)
        if not (rows := [row for row, each in enumerate(apps) if each.app.objectives]):
            return ValueCurves.of(np.zeros((len(apps), width)))
        curves = self._draw([apps[row] for row in rows], prices_per_hour[rows], width, now)
        return ValueCurves.joined([(rows, curves)], len(apps), width)

    def save(self, identities: Collection[str] | None = None) -> Learned:
        wanted = [*self._rows, *self._waiting] if identities is None else identities
        return {identity: arrays for identity in wanted if (arrays := self._saved(identity))}

    def restore(self, learned: Learned) -> None:
        self._waiting |= learned

    def take_refusals(self) -> Mapping[str, str]:
        refusals, self._refusals = self._refusals, {}
        return refusals

    def _draw(self, apps: Sequence[AssessedApp], prices_per_hour: Floats, width: int, now: float) -> ValueCurves:
        table = token_table([token_row(each.app, each.quality, each.recent_ready, self._timing, now) for each in apps])
        traffic = gather_traffic(table, np.array([each.baseline_replicas for each in apps]), prices_per_hour)
        # One past the largest maximum shows whether that maximum binds.
        appraisal = self._policy.appraise(traffic, min(width, max(each.app.spec.max_replicas for each in apps) + 2))
        loss_per_hour = appraisal.basis.strain.loss_per_hour(self._policy.ranges_per_hour)
        plain, signals = appraisal.by_objective.sum(axis=1), appraisal.signals
        self._handover.learn(plain, signals)
        values = self._hysteresis.adjust(plain, signals, self._timing, loss_per_hour, self._tuning.hysteresis)
        learned_rows, learned = self._ask_trained_models(apps, appraisal, values)
        fewest = self._needed_if_late(apps, plain, appraisal)
        return ValueCurves(
            values_per_hour=self._bid(values, fewest, signals, np.arange(len(apps))),
            knee_requests_per_second=appraisal.knee_requests_per_second,
            replicas_do_not_help=appraisal.replicas_do_not_help,
            learned_rows=learned_rows,
            learned_values_per_hour=self._bid(learned, fewest, signals, learned_rows) if len(learned) else learned,
            readings=_with_replicas(apps, appraisal),
            by_objective={
                row: widened(appraisal.by_objective[row, : len(each.app.objectives)], width)
                for row, each in enumerate(apps)
                if len(each.app.objectives) > 1
            },
        )

    def _needed_if_late(self, apps: Sequence[AssessedApp], plain: Floats, appraisal: TokenAppraisal) -> Ints:
        """The fewest replicas that each app asks for, whatever its rule. `plain` are the curves before hysteresis.

        A rule grows only for a replica that is worth two or three times its price. A cheap model that had given way
        would then stay late for ever, beside free GPUs.
        """
        price = np.maximum(appraisal.signals.price_per_hour[:, None], 1e-12)
        needed = best_count(np.diff(plain, axis=1) / (self._tuning.late_price_share * price))
        # Beyond the maximum, each late window would only switch the condition Limited on, and the next one off.
        return np.asarray(appraisal.late * np.minimum(needed, [each.app.spec.max_replicas for each in apps]))

    def _bid(self, values: Floats, fewest: Ints, signals: Signals, rows: Ints) -> Floats:
        """`values` are the curves of these rows after hysteresis, and the other arrays have every row."""
        if fewest[rows].any():
            price = np.maximum(signals.price_per_hour[rows, None], 1e-12)
            worth = steered(np.diff(values, axis=1) / price, fewest[rows], np.full(len(rows), values.shape[1]))
            values = curves_through(values, signals.baseline_replicas[rows], worth * price)
        return self._handover.defended(values, signals, rows)

    def _ask_trained_models(
        self, apps: Sequence[AssessedApp], appraisal: TokenAppraisal, values: Floats
    ) -> tuple[Ints, Floats]:
        """The apps whose model is ready, and its curves."""
        models = {row: each.model for row, each in enumerate(apps) if each.model}
        self._hybrid.set_models(list(models.values()))
        rows = np.array(list(models), np.int64)
        if not models:
            return rows, values[rows]
        signals, basis = appraisal.signals.rows(rows), rows_of(appraisal.basis, rows)
        advice = self._hybrid.advise(signals, basis, values[rows], self._policy.ranges_per_hour[rows])
        return rows[advice.ready], advice.values_per_hour[advice.ready]

    def _saved(self, identity: str) -> NamedArrays:
        if identity in self._waiting or (row := self._rows.get(identity)) is None:
            return self._waiting.get(identity, {})
        arrays = {**self._policy.save(row), **copy_row(self._hysteresis, row, _HYSTERESIS)}
        return {self._prefix + name: array for name, array in arrays.items()}

    def _line_up(self, assessed: Sequence[AssessedApp]) -> None:
        apps = {each.app.identity: each.app for each in assessed}
        valued = {identity: app.objectives for identity, app in apps.items() if app.objectives}
        self._waiting = {identity: arrays for identity, arrays in self._waiting.items() if identity in apps}
        declared: list[object] = list(valued.items())
        if declared == self._declared and self._waiting.keys().isdisjoint(valued):
            return
        self._waiting |= {name: self._saved(name) for name in self._rows if name in apps and name not in valued}
        saved = {name: own for name in valued if (own := self._fitting(name, self._waiting.pop(name, {}), apps[name]))}
        old_rows = np.array([-1 if name in saved else self._rows.get(name, -1) for name in valued], np.int64)
        self._declared, self._rows = declared, {identity: row for row, identity in enumerate(valued)}
        self._policy.set_rows(list(valued.values()), old_rows)
        self._hysteresis = carry_over(self._hysteresis, Hysteresis.unknown(len(valued)), old_rows)
        self._handover.set_rows(old_rows)
        self._policy.restore({self._rows[identity]: arrays for identity, arrays in saved.items()})
        for identity, arrays in saved.items():
            set_row(self._hysteresis, self._rows[identity], _HYSTERESIS, arrays)

    def _fitting(self, identity: str, arrays: NamedArrays, app: App) -> NamedArrays:
        """This kind's part of what was saved, if a curve can be drawn from it. It is tried on a spare policy."""
        own = {
            name.removeprefix(self._prefix): array for name, array in arrays.items() if name.startswith(self._prefix)
        }
        if not own:
            return {}
        spare = TokenPolicy(self._timing, self._tuning)
        spare.set_rows([app.objectives], np.array([-1]))
        table = token_table([token_row(app, DataQuality(), (), self._timing, 0.0)])
        try:
            with np.errstate(all="raise", under="ignore"):
                spare.restore({0: own})
                set_row(Hysteresis.unknown(1), 0, _HYSTERESIS, own)
                spare.appraise(gather_traffic(table, np.ones(1, np.int64), np.ones(1)), 2)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            self._refusals[identity] = f"it does not fit the policy ({error})"
            return {}
        return own


def _with_replicas(apps: Sequence[AssessedApp], appraisal: TokenAppraisal) -> dict[int, Reading]:
    replica, readings = appraisal.replica, dict[int, Reading]()
    figures = np.array([*replica.costs, replica.places.fewest, replica.busy_share]).T.tolist()
    for row in np.flatnonzero(replica.known & appraisal.signals.usable).tolist():
        if reading := token_reading(apps[row].app):
            step, request, prompt_token, places, busy = figures[row]
            learned = LearnedReplica(step, request, prompt_token, places if places < NO_LIMIT / 2 else None, busy)
            readings[row] = replace(reading, replica=learned)
    return readings
