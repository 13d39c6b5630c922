"""The tuned constants of the queue policy. An experiment can pass other values to `QueueValuer`."""

from typing import NamedTuple


class QueueTuning(NamedTuple):
    """Each was chosen on the tuning scenarios of `benchmarks/work.py`, and none depends on the unit of time."""

    horizon_deadlines: float = 0.25
    """A count is judged as if it stood for this share of the deadline, and at least for the next field."""
    horizon_reactions: float = 1.5
    """In multiples of the time that it takes to notice a change and start workers for it."""
    steepness: float = 6.0
    """The power with which the risk of being late grows, as a planned wait nears the deadline."""
    even_odds_share: float = 0.9
    """A message that is planned to wait this share of its deadline is as likely to be late as not."""
    slack_factor: float = 2.0
    """A queue counts on catching up after the horizon by this many times the share of its deadline that is left."""
    stands_horizons: float = 3.0
    """The cost of a change is spread over this many horizons."""
    usual_rate_horizons: float = 1.0
    """The usual rate of arrivals is an average over about this many horizons."""
    peak_horizons: float = 5.0
    """The recent peak of arrivals fades over this many horizons."""
    latest_weight: float = 0.3
    peak_weight: float = 0.5
    """How likely the rate since the last sample and the recent peak are, beside the present and the usual rate."""
    worst_message_share: float = 0.0
    """The risk is this share of the worst message's, and for the rest the mean over all."""
    running_factor: float = 1.5
    """The risk that a running worker averts counts this many times."""
    stop_cost_startups: float = 0.5
    """Stopping a worker costs this share of a start, since it may soon be needed again."""
    start_cost_startups: float = 1.0
    rebalance_windows: float = 0.5
    """With partitions, a change of the count is taken to pause all workers for this long."""


DEFAULT_QUEUE_TUNING = QueueTuning()
