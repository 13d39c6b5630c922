"""What the decider remembers about one app from tick to tick, apart from what its policy learns."""

import numpy as np

from apportion_models.curves.learned.demotion import DemotionWatch
from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain.observation import App, startup_seconds
from apportion_models.domain.timing import Timing
from apportion_models.kinds.interface import AssessedApp
from apportion_models.kinds.registry import kind_of_app
from apportion_models.scaling.data_quality import DataQualityWatch
from apportion_models.scaling.decision import Decision, Limit, Share
from apportion_models.scaling.guards.collapse import CollapseWatch
from apportion_models.scaling.guards.rate_limits import ScaleHistory
from apportion_models.scaling.guards.stuck_pods import serving_replicas

# An app under one of these does not get what its trained model would give it, however good the model is.
_NOT_THE_MODELS_DOING = (
    Limit.MAX_REPLICAS,
    Limit.REPLICAS_DO_NOT_HELP,
    Limit.PINNED,
    Limit.PODS_REFUSED,
    Limit.PODS_STUCK,
)


class AppMemory:
    """One app's recent past. None of it is saved, so after a restart the app is not shrunk until it has refilled."""

    __slots__ = ("_awaited", "_demotion", "_quality", "_recommended", "_timing", "collapse", "paid", "scale_history")

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._quality = DataQualityWatch(timing)
        self._recommended: int | None = None
        self._awaited = 0
        """The count that it is to have once a neighbour's pods have ended, or 0."""
        self._demotion: DemotionWatch | None = None
        self.scale_history, self.collapse = ScaleHistory(), CollapseWatch()
        self.paid: tuple[Share, ...] = ()
        """Who made room for growth that is still to be granted."""

    def assess(self, app: App, model: ServedModel | None, now: float) -> AssessedApp:
        """Take in this tick's view of the app."""
        kind, watch = kind_of_app(app), self._demotion
        quality = self._quality.assess(app, kind, now)
        advised = None if app.spec.mode == "Active" else self._recommended
        baseline = max(app.workload.replicas, self._awaited) if advised is None else advised
        if app.workload.stuck:  # Curves are drawn for replicas that serve, and hysteresis defends only those.
            baseline = int(serving_replicas(app.workload, np.array(app.workload.holding(baseline))))
        return AssessedApp(
            app=app,
            kind=kind,
            quality=quality,
            recent_ready=self._quality.recent_ready,
            baseline_replicas=baseline,
            startup_seconds=startup_seconds(app, self._timing),
            model=model,
            demotion=watch.demotion if model and watch and watch.demotion and watch.follows(model) else None,
        )

    def remember(self, decision: Decision, model: ServedModel | None, now: float) -> None:
        self._recommended, self.paid = decision.recommended, decision.paid
        waits = decision.kind.defends_awaited_replicas and decision.paid and decision.granted < decision.desired
        self._awaited = decision.desired if waits else 0
        if model and model.bounded:
            self._judge_model(decision, model, now)

    def _judge_model(self, decision: Decision, model: ServedModel, now: float) -> None:
        """Hold the app's results against the model, in the ticks in which they are the model's doing."""
        drove = decision.policy == "Hybrid"
        if drove and (self._demotion is None or not self._demotion.follows(model)):
            self._demotion = DemotionWatch(model)
        if self._demotion is None:
            return
        hindered = decision.granted < decision.wanted or decision.limit in _NOT_THE_MODELS_DOING
        if not drove or not decision.controlled or hindered:
            self._demotion.excuse(now, decision.startup_seconds, self._timing)
        elif decision.quality.settled and (app := decision.app).reading:
            best = sum([sla.worst_and_best[1] for sla in app.objectives])
            lost = best - decision.kind.earned_per_hour(app.objectives, app)
            self._demotion.observe(lost / app.range_per_hour, now, self._timing)
