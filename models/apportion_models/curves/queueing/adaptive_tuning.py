"""Every tuned constant of the Adaptive policy, of its parts, and of the hysteresis that is applied to its curves.

To vary one, pass a copy: `Adaptive(timing, tuning=AdaptiveTuning(probe=ProbeTuning(retry_windows=30)))`. Numerical
floors and the sizes of tables are not tuning, and stay beside the code that needs them.
"""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class PodTuning:
    """These say how `PodModel` weighs readings and hypotheses."""

    latency_noise: float = 0.06
    """The log of a window's mean latency has this standard deviation, beyond what counting explains."""
    load_noise: float = 0.02
    """The log of a window's load per pod has this standard deviation, beyond what counting explains."""
    max_load_change: float = 1.0
    """A change of log load within the window adds to the noise, but only up to this much."""
    drift_per_window: float = 0.005
    """Log capacity wanders with this standard deviation in a window."""
    first_reading_doubt: float = 0.1
    """An app's first reading leaves this standard deviation in log capacity, beyond its own noise."""
    degrees_of_freedom: float = 4.0
    """Errors follow Student's t with this many. It is low, since backlogs and pauses make outliers common."""
    cold_weight: float = 0.1
    """A reading counts this much while pods warm up, since they then say little about what warm ones can do."""
    worker_prior_power: float = -0.5
    """A hypothesis's prior is its workers to this power. Fewer workers mean an earlier knee, the safer mistake."""
    queue_prior_power: float = -1.5
    """An app that starts on time is seldom mostly queue, so the prior is also its latency in services to this power."""
    doubt_fading: float = 0.12
    """A quiet app shows little. While it does well, a hypothesis loses this much evidence times its utilisation."""
    shape_noise: float = 0.25
    """A hypothesis loses evidence, on this scale in logs, if it needs a service time that is too even or too long."""
    log_service_tolerance: float = 0.3
    """Its service time is too long from this far above the lowest mean latency."""
    noise_windows: float = 50
    """How noisy an app's readings are, as a factor on the variances above, is averaged over this many windows."""
    noise_factors: tuple[float, float] = (0.1, 10.0)
    """That factor stays between these."""
    most_wait_services: float = 3
    """However loose the objective, a pod is at its knee once the mean wait is this many service times."""
    usual_windows: float = 15
    """The usual load and latency are averaged over this many windows."""
    novel_changes: tuple[float, float] = (0.15, 0.5)
    """A reading is evidence in full if its log load or log latency is this far from the usual."""
    evidence_windows: float = 200
    """Evidence for a hypothesis fades over this many such windows."""
    max_log_odds: float = 10.0
    """No hypothesis falls further behind the best than this, so that a changed app is soon believed again."""
    proven_windows: float = 1440
    """The highest load that a pod was seen to carry fades over this many windows."""
    surprise_windows: float = 2
    """Errors are averaged over this many windows to tell a changed app from an outlier."""
    max_surprise_deviations: float = 5
    """One error enters that average as at most this many standard deviations."""
    changed_deviations: float = 2.5
    """Once that average passes this many standard deviations, the app is taken to have changed."""
    spread_gain: float = 0.2
    """A window moves the spread of service time at most this share of the way to what it shows."""
    max_spread_in_tail_factors: float = 10
    """The spread of service time is at most this many times that of an exponential distribution."""


@dataclass(frozen=True)
class EvidenceTuning:
    """These say how many requests `Evidence` wants to see."""

    load_requests: float = 100
    """Load is averaged over about twice this many requests."""
    latency_requests: float = 200
    """Latency and the load per pod are averaged over about this many."""
    most_windows: float = 20
    """However few requests come, the averages fade over this many windows."""
    latency_deviation: float = 1.5
    """The log of a percentile has this standard deviation, over the square root of its requests."""
    chance_deviations: float = 2.5
    """A reading that is further from the average than this many standard deviations drags it along."""


@dataclass(frozen=True)
class FirstLookTuning:
    """These say when `FirstLook` keeps a new app from growing."""

    windows: float = 10
    """It does so for this many windows."""
    latency_share: float = 0.85
    """The app's latency must not surely be over this share of its objective."""
    failed_share: float = 0.05
    """It must fail less than this share of its requests."""
    risen_factor: float = 1.2
    """Its load per pod must be under this many times what it was at first."""
    chance_deviations: float = 2.5
    """That factor is wider by this many standard deviations of the count of requests."""
    held_latencies: float = 15
    """No app shrinks until it has been seen for this many times its mean latency, and for as long as its objective."""


@dataclass(frozen=True)
class ServiceTimeTuning:
    """These say how `ServiceTime` follows the latency of a pod with no queue."""

    rise_per_window: float = 0.002
    """Its log rises by at most this much in a window, unless a lighter load shows that service is slower."""
    calm_factor: float = 1.5
    """Latency is near it up to this factor."""
    relief_share: float = 0.75
    """A load is lighter if it is under this share of the last at which latency was near it."""


@dataclass(frozen=True)
class ForecastTuning:
    """These say how `LoadForecast` follows load, and how much it makes of past surges."""

    extra_horizon_ticks: float = 3
    """It looks this far beyond start-up: the newest rate is an interval or two old, and a decision stands for one."""
    memory_windows: float = 1440
    """The regression and the overall record of growth fade over this many windows."""
    level_fading_power: float = 2
    """A level's record fades this many times as fast for each visit, since it is visited only now and then."""
    memory_days: float = 2.5
    """The daily profile is averaged over this many days."""
    trend_windows: tuple[float, float, float, float] = (0.5, 2.0, 8.0, 40.0)
    """The regression sees the averages of load over these many windows."""
    peak_windows: tuple[float, float, float] = (3.0, 15.0, 100.0)
    """It also sees the peaks of load, which fade over these many windows."""
    envelope_quantile: float = 0.93
    """Load stays under the envelope for this share of the time."""
    least_error_share: float = 0.05
    """A smaller error, as a share of the envelope, weighs as this one does, so that no example weighs without limit."""
    ridge: float = 5
    """This penalty on the squares of the regression's slopes keeps them near 0 while there are few examples."""
    trust_horizons: float = 0
    """The regression counts in full once it has seen this many horizons. Before that, one surge would be its rule."""
    refit_windows: float = 8
    """The regression is solved once in this many windows."""
    movement_windows: tuple[float, float] = (5, 288)
    """Recent and usual movement are averaged over these many windows."""
    reach_movements: float = 10.0
    """A change of load is taken for a swing up to this many of the app's usual movements. More than that is news."""
    least_envelope_share: float = 0.5
    """The envelope is never under this share of the present load."""
    level_width_log_load: float = 0.6
    """Each level of load that has a record of its own is this wide."""
    prior_spread: float = 0.04
    """Before anything is counted, growth in log load is taken to be logistic with this scale."""
    unseen_share: float = 0.003
    """However calm its record, an app's load is taken to surge past the envelope for this share of the time."""
    unseen_growth: float = 0.2
    """Such a surge is exponential in log load, with this mean."""
    prior_windows: float = 20
    """The overall record counts as much as that prior once it has this many windows."""
    level_prior_windows: float = 15
    """A level's record counts as much as the overall one once it has this many windows."""
    forgiven_surges: float = 1.5
    """The overall record leaves out this many surges. One that happened once is not worth keeping replicas for."""
    level_forgiven_surges: float = 0.25
    """A level's record leaves out this many surges, unless it is the lowest."""
    knee_blur: float = 0.012
    """Whether an interval near the knee is late is partly chance, which acts like this much spread in log load."""
    counting_blur: float = 0.5
    """Counting adds to that spread a variance of this over the requests that make one queue."""
    min_counted_requests: float = 10
    """For that variance, there are taken to be at least this many requests."""


@dataclass(frozen=True)
class ColdTuning:
    """These say how `ColdPods` learns what new pods cost."""

    strained_share: float = 0.95
    """Readings are left out from when load per pod passes this share of the knee, since it may then be the cause."""
    memory_windows: float = 2880
    """The counts fade over this many windows."""
    prior_arrivals: float = 1
    """New pods are taken to have come this many times, and done no harm, before any are seen."""
    interval_share: float = 0.7
    """One late interval spoils several readings, so late readings stand for this share as many intervals."""


@dataclass(frozen=True)
class TrackRecordTuning:
    """These say how `TrackRecord` remembers the loads that pods carried, and those that were too much."""

    proof_windows: float = 15
    """A load counts as carried after about this many windows."""
    carried_windows: float = 1440
    """That proof fades over this many windows."""
    chance_deviations: float = 3
    """Chance took the load this many standard deviations higher meanwhile, so that much is proven too."""
    harmful_late_share: float = 0.02
    """None of that is proven once this share of readings is late."""
    late_windows: float = 200
    """That share is averaged over this many windows."""
    record_share: float = 0.9
    """A queue is blamed on load only from this share of the highest load that the pods have lately given."""
    queued_factor: float = 1.5
    """There is a queue once the mean latency is this many times the service time, late or not."""
    least_knee_share: float = 0.7
    """The cause may have been another, so the ceiling is at least this share of the knee that was believed then."""
    relaxation_per_window: float = 0.0005
    """The log of the load that was too much rises by this much in a window."""


@dataclass(frozen=True)
class ProbeTuning:
    """These say how `Probe` tries more replicas on a late app, and when it gives up."""

    step_load_share: float = 0.9
    """A step puts the knee at this share of the load per pod, so with headroom it adds a third to two thirds."""
    unimproved_share: float = 0.8
    """A step has not helped if it leaves this share of the excess latency."""
    worsened_factor: float = 1.5
    """An excess latency this many times that at the start of the step is a new problem."""
    headroom_factor: float = 1.25
    """With the knee at this many times a load per pod, the usual headroom gives about that load."""
    retry_windows: float = 60
    """A step that did not help is tried again after this many windows."""
    verdict_latencies: float = 2
    """A step is judged only after this many times the latency, since until then the replies are to older requests."""
    lasting_windows: float = 3
    """Lateness that outlasts a start-up by this many windows is no passing burst."""


@dataclass(frozen=True)
class SheddingTuning:
    """These say how `Shedding` tells pods that refuse requests from an app's usual errors."""

    steady_load_share: float = 0.1
    """A reading counts only if the load per pod has moved by less than this share since the last tick."""
    recent_windows: float = 30
    """Failures are counted over this many windows, and the background share falls as slowly."""
    change_failures: float = 5
    """A window begins a new count if its failures are off by this many, plus `change_deviations`."""
    change_deviations: float = 4
    """This many standard deviations of the expected failures are added to `change_failures`."""
    doubt_deviations: float = 2
    """This many standard deviations are taken off a count of failures before it is judged."""
    noticeable_share: float = 0.02
    """Failures are a sign of overload from this share up, beyond what is tolerated of the background."""
    tail_share: float = 0.25
    """So are those that use up this much of the share of requests that the objective's percentile leaves out."""
    background_factor: float = 1.5
    """This many times the share of failures that replicas did not cure is tolerated."""
    outage_share: float = 0.95
    """Failing more than this share is never overload, since even a full pod serves some."""
    probe_load_share: float = 0.65
    """A probe cuts the load per pod to this share."""
    verdict_failures: float = 30
    """A probe is judged once this many requests would have failed without it."""
    uncured_share: float = 0.8
    """If a probe leaves this share of the failures, load is not their cause."""
    relaxation_per_window: float = 0.02
    """The ceiling on log load rises by this much in a window."""
    memory_windows: float = 120
    """The ceiling is forgotten after this many windows with no sign of overload."""


@dataclass(frozen=True)
class AdaptiveTuning:
    """These say how `Adaptive` makes a value curve of what its parts have learned. It holds their tuning too."""

    knee_weights: tuple[float, ...] = (0.004, 0.016, 0.08, 0.25, 0.65)
    """Chance and doubt make the knee a range. It is carried as a few rising knees, with these shares of the loss.

    They sum to 1, and are finest on the side where an error costs a penalty. The last knee is the one that is reported.
    """
    latency_blur: float = 0.03
    """The log of an interval's latency strays from the model by this standard deviation, beyond counting."""
    counting_spreads: float = 1.7
    """Counting adds this many times the log of the spread of service time, over the square root of the requests."""
    min_judged_requests: float = 25
    """For that, an interval is taken to hold at least this many requests."""
    log_latency_margin: float = 0.02
    """Latency is taken to be this much higher, in logs, since it rises faster with load than the hypotheses say."""
    log_knee_shift: float = -0.01
    """This is added to every knee, since real pods slow down as they fill, which the hypotheses leave out."""
    unproven_load_factor: float = 1.6
    """No knee is believed above this many times what pods were seen to carry, unless one worker would reach it."""
    unproven_deviations: float = 6
    """That factor is wider by this many standard deviations of an interval's count of requests."""
    partial_load_factor: float = 1.25
    """That factor is this, and holds always, for a histogram of only a part of a request's time."""
    out_of_reach_share: float = 0.6
    """A curve is out of reach if even an idle pod would miss its slowest latency for this share of the time."""
    short_queue_factor: float = 1.25
    """The knee of such a curve is where latency reaches this many times that of an idle pod."""
    doing_well_share: float = 0.7
    """An app is well within its objective while its latency is under this share of it."""
    swamped_factor: float = 2.0
    """At this many times the curve's slowest latency, a pod is taken to be overloaded until a probe shows otherwise."""
    urgent_windows: float = 10
    """The pod model learns from every tick until it has seen this many windows of an app."""
    full_share: float = 0.9
    """The pods of a late app are taken to be full from this share of their capacity up."""
    backlog_factor: float = 4
    """So are those of an app whose mean latency is this many times its service time."""
    hidden_demand_factor: float = 1.3
    """Completed requests level off when pods are full, so demand is then taken to be this many times them."""
    negligible_load_share: float = 0.3
    """Load under this share of one pod's knee is not tracked."""
    max_log_knee_below_capacity: float = 2
    """For that purpose, a knee is taken to lie at most this far below capacity, in logs."""
    idle_occupancy: float = 0.2
    """A nearly idle pod holds at most this many requests on average."""
    idle_requests_per_interval: float = 60
    """A nearly idle pod also gets at most this many requests in an interval."""

    pods: PodTuning = PodTuning()
    evidence: EvidenceTuning = EvidenceTuning()
    first_look: FirstLookTuning = FirstLookTuning()
    service_time: ServiceTimeTuning = ServiceTimeTuning()
    cold: ColdTuning = ColdTuning()
    forecast: ForecastTuning = ForecastTuning()
    track_record: TrackRecordTuning = TrackRecordTuning()
    probe: ProbeTuning = ProbeTuning()
    shedding: SheddingTuning = SheddingTuning()


class ScalingRule(NamedTuple):
    """This is one way to turn a value curve into a count. The shares are of a replica's price."""

    trigger_share: float
    """The app grows once a further replica is worth this much."""
    fill_share: float
    """It then takes every replica that is worth this much."""
    keep_share: float
    """A running replica is kept while it is worth this much."""
    memory_factor: float
    """The count to keep falls over this many times a start-up time plus a window."""


@dataclass(frozen=True)
class HysteresisTuning:
    """These say which rules `Hysteresis` chooses from, and how."""

    rules: tuple[ScalingRule, ...] = (
        ScalingRule(2.2, 2.2, 0.5, 0.5),
        ScalingRule(2.2, 2.2, 1.0, 0.3),
        ScalingRule(2.2, 1.0, 1.0, 0.3),
        ScalingRule(3.5, 1.5, 1.0, 0.3),
        ScalingRule(1.05, 1.05, 1.0, 1.0),
        ScalingRule(1.5, 1.5, 0.25, 1.0),
        ScalingRule(3.5, 0.5, 0.25, 0.3),
        ScalingRule(3.5, 0.1, 0.02, 4.0),
    )
    """The first is followed until another has done better. The last ones grow seldom and far, for cold pods."""
    handicap: float = 0.005
    """Another rule must cost this share less than the first."""
    cost_windows: float = 2000
    """A rule's cost fades over this many windows."""
    lag_ticks: int = 1
    """The load that a rule is charged for is this many ticks older than the last interval."""


DEFAULT_TUNING = AdaptiveTuning()
DEFAULT_HYSTERESIS_TUNING = HysteresisTuning()
