"""The constants of the token policy. They were set on the tuning scenarios of `benchmarks/llm_scenarios.py`."""

from dataclasses import dataclass

from apportion_models.curves.queueing.adaptive_tuning import ForecastTuning, HysteresisTuning, ScalingRule

# The knees carry most of what chance does to an interval, so the forecast adds less of it than for request apps. A
# start-up of minutes also lets one surge take many forecasts by surprise, so more surges are forgiven.
_FORECAST = ForecastTuning(
    knee_blur=0.008,
    counting_blur=0.2,
    unseen_share=0.001,
    forgiven_surges=3,
    level_forgiven_surges=0.5,
    ridge=1,
    trust_horizons=20,
)
# A new replica of a model server is not slow, so no rule grows in few and large steps.
_HYSTERESIS = HysteresisTuning(
    rules=(
        ScalingRule(2.2, 1.1, 0.8, 0.7),
        ScalingRule(2.2, 1.8, 1.3, 0.8),
        ScalingRule(3.2, 2.6, 1.3, 0.8),
        ScalingRule(3.2, 2.6, 1.3, 0.3),
        ScalingRule(3.2, 1.6, 0.8, 0.3),
        ScalingRule(1.5, 0.8, 0.8, 0.3),
        ScalingRule(1.5, 0.8, 0.4, 0.3),
        ScalingRule(2.2, 0.8, 0.3, 1.5),
    )
)


@dataclass(frozen=True)
class StepTuning:
    """These say how `StepCosts` learns. Deviations are standard deviations of logs."""

    request_share: float = 0.011
    """Until more is known, a running request adds this share of an empty step, as measured for large models."""
    prompt_token_share: float = 0.004
    """The same for a prompt token."""
    prior_deviation: float = 0.8
    """Each of those two guesses is off by about this much."""
    prior_correlation: float = 0.6
    """They tend to be off in the same direction, since both are arithmetic and an empty step is reading weights."""
    reading_deviation: float = 0.02
    """A window strays from the model by this much, beyond counting."""
    counting_variance: float = 0.3
    """Counting adds this, over the requests in the window."""
    drift_per_window: float = 0.002
    """Each cost may wander by this much in a window."""


@dataclass(frozen=True)
class ResponseTuning:
    """These say how `Response` learns the way in which a latency rises with load."""

    level_deviation: float = 0.6
    """The first guess of a percentile, or of the time to a first token, is off by about this much in its log."""
    slope_deviation: float = 0.4
    least_slope: float = 0.5
    drift_per_window: float = 0.003
    first_deviation: float = 0.1
    """Until it is measured, a window's log latency is taken to stray from the model by this much."""
    deviation_windows: float = 120
    """That deviation is averaged over this many windows."""
    steady_requests: float = 300
    """A window with this many requests has twice the variance of one with very many."""
    nearness: float = 0.3
    """A window counts half if its log slowdown is this far from the knee's. The line need only be right there."""
    interval_factor: float = 1.6
    """One interval strays this many times as far as a window does."""


@dataclass(frozen=True)
class LimitTuning:
    """These say how `BatchLimits` finds the most requests that an engine holds, and how far to stay from that."""

    sightings: float = 6
    """A batch size is the limit once requests have been seen to wait this often at it, and it was never passed."""
    memory_windows: float = 720
    """Sightings fade over this many windows."""
    standing_queue_share: float = 0.5
    """Waiting requests that are this share of the running ones are no passing thing."""
    saturated_share: float = 0.85
    """An engine that is busier than this has a queue whatever its batch may hold."""
    kv_windows: float = 3
    """The KV cache that a request takes is averaged over this many windows."""
    kv_spread_factor: float = 1.4
    """The use of the cache swings this many times as far as the batch does, since requests differ in size."""
    kv_full_share: float = 0.6
    """For the same reason, the cache may be full with this share of the requests that it holds on average."""
    near_limit_share: float = 0.85
    """An engine whose batch a scrape finds at this share of the limit may have been full between scrapes."""
    swing_per_window: float = 0.02
    """Each window that waits make late against expectation adds this to the log of the batch's swing."""
    drain_windows: float = 5
    """After a standing queue, waits say nothing of the present load for this many windows."""
    rarity_deviation: float = 0.8
    """Long waits come in clumps, so the log of their share of an interval strays by this standard deviation."""


@dataclass(frozen=True)
class TokenTuning:
    """These say how `TokenPolicy` makes a value curve of what its parts have learned. It holds their tuning too."""

    chance_edges: tuple[float, ...] = (0, 0.002, 0.008, 0.025, 0.07, 0.18, 0.4, 0.7, 1)
    """Chance makes a knee a range. It is carried as one knee for each span of the chance of being late."""
    mix_requests: float = 300
    """The lengths of prompts and replies are averaged over about this many requests."""
    most_mix_windows: float = 20
    """However few requests come, they are averaged over at most this many windows."""
    first_look_windows: float = 5
    """Until this many windows with traffic are seen, an app does not shrink, and grows only if it is late."""
    unproven_factor: float = 1.5
    """An app shrinks no further than to this many times the busy share that its engines were seen to carry."""
    proof_windows: float = 3
    """A busy share counts as carried after about this many windows."""
    proof_memory_windows: float = 4000
    least_busy_share: float = 0.12
    """Lateness at less than this is not for want of replicas."""
    out_of_reach_share: float = 0.7
    """What cannot be kept even then is lost at this share of capacity, so that replies do not get slower still."""
    most_busy_share: float = 0.95
    """No engine serves more than this, since some of its time goes to the steps themselves."""
    load_requests: float = 400
    """Load is averaged over about this many requests."""
    most_load_windows: float = 5
    chance_deviations: float = 2
    """That average stays within this many standard deviations of counting from the window's load."""
    news_deviations: float = 3
    """The newest scrape replaces the window if its load is higher by this many standard deviations of counting."""
    negligible_share: float = 0.3
    """Load under this share of one replica's knee is not tracked."""
    late_price_share: float = 1.35
    """A late app takes the replicas that are worth this share of their price. Every rule then keeps them."""
    handover_factor: float = 3.5
    """In a full pool, a running replica is worth this many times one that must first start."""
    handover_startups: float = 2
    """Its worth is then averaged over this many start-up times."""

    steps: StepTuning = StepTuning()
    response: ResponseTuning = ResponseTuning()
    limits: LimitTuning = LimitTuning()
    forecast: ForecastTuning = _FORECAST
    hysteresis: HysteresisTuning = _HYSTERESIS


DEFAULT_TOKEN_TUNING = TokenTuning()
