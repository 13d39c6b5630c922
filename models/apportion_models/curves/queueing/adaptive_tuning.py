"""Every tuned constant of the Adaptive policy, of its parts, and of the hysteresis that is applied to its curves.

To vary one, pass a copy: `Adaptive(timing, tuning=AdaptiveTuning(probe=ProbeTuning(retry_windows=30)))`. Numerical
floors and the sizes of tables are not tuning, and stay beside the code that needs them.
"""

from dataclasses import dataclass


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
    evidence_windows: float = 200
    """Evidence for a hypothesis fades over this many windows."""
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
class ForecastTuning:
    """These say how `LoadForecast` follows load, and how much it makes of past surges."""

    extra_horizon_ticks: float = 2
    """It looks this far beyond start-up: the newest rate is about an interval old, and a decision stands for one."""
    memory_windows: float = 2880
    """The regression and the overall record of growth fade over this many windows."""
    cell_fading_power: float = 4
    """A cell's record fades this many times as fast for each visit, since it is visited only now and then."""
    trend_windows: tuple[float, float, float, float] = (0.5, 2.0, 8.0, 40.0)
    """The regression sees the averages of load over these many windows."""
    ridge: float = 0.5
    """This penalty on the squares of the regression's slopes keeps them near 0 while there are few examples."""
    refit_windows: float = 4
    """The regression is solved once in this many windows."""
    damping_log_load: float = 1.0
    """The regression heeds swings less from this size up, so that a few bursts do not set its slopes."""
    max_reversion_movements: float = 6.0
    """It may explain away at most this many of the app's usual movements as a blip. More than that is news."""
    level_width_log_load: float = 0.5
    """Each level of load that has a record of its own is this wide."""
    movement_windows: tuple[float, float] = (5, 288)
    """Recent and usual movement are averaged over these many windows."""
    unrest_borders: tuple[float, float] = (0.6, 1.5)
    """These ratios of recent to usual movement part calm from normal, and normal from restless."""
    prior_spread: float = 0.045
    """Before anything is counted, growth in log load is taken to be logistic with this scale."""
    prior_windows: float = 20
    """The overall record counts as much as that prior once it has this many windows."""
    cell_prior_windows: float = 30
    """A cell's record counts as much as the overall one once it has this many windows."""
    forgiven_surges: float = 1.5
    """The overall record leaves out this many surges. One that happened once is not worth keeping replicas for."""
    cell_forgiven_surges: float = 0.25
    """A cell's record leaves out this many surges, unless it is at the lowest level of load."""
    knee_blur: float = 0.02
    """Whether an interval near the knee is late is partly chance, which acts like this much spread in log load."""
    counting_blur: float = 1.2
    """Counting adds to that spread a variance of this over the interval's requests."""
    min_counted_requests: float = 10
    """For that variance, an interval is taken to hold at least this many requests."""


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

    belief_quantiles: tuple[float, ...] = (0.03, 0.2, 0.6)
    """Doubt about the knee is carried as these quantiles, most of them on the side where an error costs a penalty.

    They rise. The first is the cautious knee, and the last is the one that is reported.
    """
    belief_weights: tuple[float, ...] = (0.08, 0.27, 0.65)
    """Each of those quantiles has this weight. They sum to 1."""
    log_knee_shift: float = -0.025
    """This is added to every knee, since real pods slow down as they fill, which the hypotheses leave out."""
    unproven_load_factor: float = 1.6
    """No knee is believed above this many times what pods were seen to carry, unless one worker would reach it."""
    out_of_reach_factor: float = 1.02
    """A curve is out of reach if its slowest latency is under this many times that of an idle pod."""
    short_queue_factor: float = 1.25
    """The knee of such a curve is where latency reaches this many times that of an idle pod."""
    swamped_factor: float = 2.0
    """At this many times the curve's slowest latency, a pod is taken to be overloaded until a probe shows otherwise."""
    urgent_windows: float = 10
    """The pod model learns from every tick until it has seen this many windows of an app."""
    full_share: float = 0.9
    """The pods of a late app are taken to be full from this share of their capacity up."""
    hidden_demand_factor: float = 1.3
    """Completed requests level off when pods are full, so demand is then taken to be this many times them."""
    chance_variances: float = 4
    """Half of the newest rate's change is believed when its square is this many times the variance of counting."""
    negligible_load_share: float = 0.3
    """Load under this share of one pod's knee is not tracked."""
    max_log_knee_below_capacity: float = 2
    """For that purpose, a knee is taken to lie at most this far below capacity, in logs."""
    idle_occupancy: float = 0.2
    """A nearly idle pod holds at most this many requests on average."""
    idle_requests_per_interval: float = 60
    """A nearly idle pod also gets at most this many requests in an interval."""

    pods: PodTuning = PodTuning()
    forecast: ForecastTuning = ForecastTuning()
    probe: ProbeTuning = ProbeTuning()
    shedding: SheddingTuning = SheddingTuning()


@dataclass(frozen=True)
class HysteresisTuning:
    """These say how much `Hysteresis` favours the replicas that already run."""

    memory_factor: float = 1.0
    """A replica's worth is averaged over this many times a start-up time plus a window."""
    running_factor: float = 1.1
    """A running replica is worth this many times one that must first start."""
    keep_price_share: float = 0.65
    """A running replica is kept if it is worth this share of its price."""
    start_price_share: float = 1.5
    """A new replica must be worth this many times its price, since it is paid for while it starts."""
    load_windows: float = 2
    """Load is averaged over this many windows before it is compared with that at the last growth."""
    same_load_share: float = 0.07
    """While load stays within this share of where the app last grew, only noise argues for shrinking again."""
    same_load_price_share: float = 0.1
    """A running replica is then kept if it is worth this share of its price."""
    same_load_windows: float = 90
    """That holds for this many windows after the growth."""


DEFAULT_TUNING = AdaptiveTuning()
DEFAULT_HYSTERESIS_TUNING = HysteresisTuning()
