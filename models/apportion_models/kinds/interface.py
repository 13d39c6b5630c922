"""What a kind of work must provide.

A kind owns five things: its queries, its reading, its rule for trusting data, its value curve and its reward. The
arbiter, the guards, status and the store reach a kind only through this file.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, Protocol, Self

import numpy as np

from apportion_models.arrays import Flags, Floats, Ints, NamedArrays, widened
from apportion_models.curves.learned.model import ServedModel
from apportion_models.domain.observation import App, DataQuality, PodStatus, Reading
from apportion_models.domain.problems import Problem
from apportion_models.domain.samples import Answers
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import Timing
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.pool import PrometheusSpec

# An app is asked again at most this often in one tick: for its labels, twice, its scrape interval and its delay.
MAX_REVIEWS = 4


class QueryFamily(Protocol):
    """Queries that differ between apps only in label values, so that one set of them can read many apps."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that tell the apps apart in an answer."""

    def queries(self, apps: Sequence[Mapping[str, str]], window_seconds: float) -> dict[str, str]:
        """PromQL by role, for the apps that have these label values."""

    def cadence(self, app: Mapping[str, str]) -> str:
        """PromQL for the seconds between the samples of one app's series."""

    def owner(self, labels: Mapping[str, str]) -> tuple[str, ...]:
        """The values of `labels` for a series of an answer that does not carry them as they are."""


class AppAnswers(NamedTuple):
    """One app's part of the answers to its family's queries."""

    labels: Mapping[str, str]
    answers: Answers


class Shortcut(ABC):
    """Cheaper queries for one batch of apps, which leave out what its last answers showed to be redundant."""

    queries: dict[str, str]
    """PromQL for those of the family's roles that are still needed."""

    @abstractmethod
    def completed(self, position: int, answers: Answers) -> Answers | None:
        """Answers that give this app the reading that the full queries would. None if those must be asked."""


class Review(NamedTuple):
    """What answers show about how their app should be asked."""

    source: "MetricSource"
    """The source to use from now on."""
    ask_again: bool = False
    """These answers would mislead, so that source is asked within the same tick."""


@dataclass(frozen=True, kw_only=True)
class MetricSource(ABC):
    """What to ask Prometheus about one app, and how to read the answers. A role is a kind's own name for a query."""

    queries: Mapping[str, str]
    """PromQL by role, as it would be for this app alone. Messages quote these, and never a neighbour's labels."""
    family: QueryFamily | None = None
    """Asks in place of the queries that have `shared_roles`, for this app and its like together."""
    shared_roles: frozenset[str] = frozenset()
    labels: Mapping[str, str] = field(default_factory=dict)
    """This app's values of the family's labels, in the family's order."""
    refusal: Problem | None = None
    """Why the app's tenant may not have these queries asked. Whoever would ask them reports this instead."""

    def delay_seconds(self, role: str = "") -> float:
        """How much earlier than the pool's other queries this role's is asked, because the app's samples are late."""
        return 0.0

    def gives_one_value(self, role: str) -> bool:
        """For a role that the family lacks. If so, its answer is cut down to what `samples.single` needs."""
        return True

    def reviewed(self, answers: Answers, pods: Sequence[PodStatus]) -> Review:
        """The first step with a tick's answers."""
        return Review(self)

    def further_queries(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> Mapping[str, str]:
        """The second step: PromQL by role, for what these answers leave open. `read` gets their answers too."""
        return {}

    def shortcut(self, apps: Sequence[AppAnswers]) -> Shortcut | None:
        """For a batch of this source's family that has just been read in full."""
        return None

    @abstractmethod
    def read(self, answers: Answers, pods: Sequence[PodStatus], now: float) -> Reading:
        """Raises `Unusable` if the answers make no reading. The app is then held."""


class TrustRule:
    """Says when one app's reading is believable but may be too low. This one never doubts."""

    def assess(self, app: App) -> Problem | None:
        """It is called once in each tick in which the app has a reading, so it may remember earlier ones."""
        return None


class AssessedApp(NamedTuple):
    """An app, with what the decider remembers of it and makes of its data."""

    app: App
    kind: "WorkKind"
    quality: DataQuality
    recent_ready: Sequence[int]
    """The number of Ready pods in each recent tick, oldest first."""
    baseline_replicas: int
    """The count that stays unless this tick changes it. In Shadow mode, that is our own last advice.
    See also `WorkKind.defends_awaited_replicas`."""
    startup_seconds: float
    model: ServedModel | None
    demotion: str | None
    """Why that model is no longer trusted."""


class ValueCurves(NamedTuple):
    """What apps are worth with each number of replicas, before the price of the replicas."""

    values_per_hour: Floats
    """[app, count]"""
    knee_requests_per_second: Floats
    """[app]: the load per replica at which half of the value is lost, or NaN."""
    replicas_do_not_help: Flags
    learned_rows: Ints
    """The apps whose trained model is ready to decide."""
    learned_values_per_hour: Floats
    """[entry of learned_rows, count]: those models' curves."""
    readings: Mapping[int, Reading] = MappingProxyType({})
    """By app: its reading with estimates of what its metrics do not show, for status, the reward and the log."""
    by_objective: Mapping[int, Floats] = MappingProxyType({})
    """By app, where there are several objectives: [objective, count], what each is worth before hysteresis."""

    @classmethod
    def of(cls, values_per_hour: Floats) -> Self:
        """For a kind that has nothing to tell but the values."""
        apps, width = values_per_hour.shape
        no_rows, no_values = np.zeros(0, np.int64), np.zeros((0, width))
        return cls(values_per_hour, np.full(apps, np.nan), np.zeros(apps, dtype=bool), no_rows, no_values)

    @classmethod
    def joined(cls, parts: Sequence[tuple[Sequence[int], Self]], apps: int, width: int) -> Self:
        """Each part has its rows in the whole. A narrower one is flat beyond its end, and an app in none is worth 0."""
        if len(parts) == 1 and parts[0][1].values_per_hour.shape == (apps, width):
            return parts[0][1]
        whole = cls.of(np.zeros((apps, width)))
        learned_rows, learned = [whole.learned_rows], [whole.learned_values_per_hour]
        readings = {listed[row]: reading for listed, part in parts for row, reading in part.readings.items()}
        by_objective = {listed[row]: own for listed, part in parts for row, own in part.by_objective.items()}
        for listed, part in parts:
            rows = np.array(listed)
            whole.values_per_hour[rows] = widened(part.values_per_hour, width)
            whole.knee_requests_per_second[rows] = part.knee_requests_per_second
            whole.replicas_do_not_help[rows] = part.replicas_do_not_help
            learned_rows.append(rows[part.learned_rows])
            learned.append(widened(part.learned_values_per_hour, width))
        return whole._replace(
            learned_rows=np.concatenate(learned_rows),
            learned_values_per_hour=np.concatenate(learned),
            readings=readings,
            by_objective=by_objective,
        )


Learned = Mapping[str, NamedArrays]
"""What has been learned about apps, by `App.identity`. It is only named arrays, so safetensors can store it."""


class Valuer(ABC):
    """Draws the value curves of one pool's apps of one kind, and keeps what it learns between ticks."""

    @abstractmethod
    def appraise(self, apps: Sequence[AssessedApp], prices_per_hour: Floats, width: int, now: float) -> ValueCurves:
        """Learn from this tick, and value the counts from 0 to `width` - 1. Apps that are held are included."""

    def save(self, identities: Collection[str] | None = None) -> Learned:
        """A copy of what it has learned about these apps, or about all, from which another valuer can carry on."""
        return {}

    def restore(self, learned: Learned) -> None:  # noqa: B027
        """From the next tick on, these apps go on from what `save` returned, in place of what is known of them."""

    def take_refusals(self) -> Mapping[str, str]:
        """By identity: a clause that says why what was saved of an app has been dropped since the last call."""
        return {}


class WorkKind(ABC):
    """One kind of work. It keeps no state, which belongs in the trust rules and the valuers that it makes."""

    name: str
    grows_in_steps = True
    """Whether the default limit on growth applies. It guards against a need that is inferred from one wild reading."""
    times_whole_windows = False
    """Whether its objectives judge all that happened in the last window, and not the present moment."""
    defends_awaited_replicas = False
    """Whether a replica counts as running once a neighbour has given way to it. If the room went back while the
    neighbour's pods were ending, a whole start would have been paid for nothing."""

    @abstractmethod
    def claims(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> bool:
        """Whether an app is of this kind. `objectives` is empty while its SLACurve cannot be read."""

    def misfit(self, spec: ManagedAppSpec, objectives: Sequence[Sla]) -> Problem | None:
        """What the app lacks for its objectives. The API server cannot check this, since it spans two resources."""
        return None

    def source(self, app: App, prometheus: PrometheusSpec) -> MetricSource | None:
        """Its queries and its reading, or None if it needs no metrics."""
        return None

    def new_trust_rule(self, timing: Timing) -> TrustRule:
        return TrustRule()

    @abstractmethod
    def new_valuer(self, timing: Timing, learned: Learned) -> Valuer: ...

    @abstractmethod
    def earned_per_hour(self, objectives: Sequence[Sla], seen: App) -> float:
        """The reward: what the window that `seen` shows was worth under these objectives, before the price."""

    def model_name(self, app: App) -> str:
        """What status and the log say drew the curve, while no trained model does."""
        return self.name

    def serves_trained_models(self, spec: ManagedAppSpec) -> bool:
        """Whether such an app is valued by a policy that a ScalingModel can build on."""
        return False

    @abstractmethod
    def describe_need(self, app: App, wanted: int) -> str:
        """A clause that tells users why the app wants this many replicas."""

    def warnings(self, app: App) -> Mapping[str, Problem]:
        """By type, the conditions that the app's status shows as False. They hold nothing back."""
        return {}
