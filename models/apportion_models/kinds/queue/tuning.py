"""The tuned constants of the queue policy. An experiment can pass other values to `QueueValuer`."""

from typing import NamedTuple


class QueueTuning(NamedTuple):
    """These were chosen on the first seven days of the traces. None depends on the unit of time."""

    horizon_deadlines: float = 0.25
    """A count is judged as if it stood for this share of the deadline, and at least for the next field."""
    horizon_reactions: float = 1.5
    """In multiples of the time that it takes to notice a change and start workers for it."""
    steepness: float = 9.0
    """The power with which the risk of being late grows, as a planned wait nears the deadline."""
    even_odds_share: float = 0.9
    """A message that is planned to wait this share of its deadline is as likely to be late as not."""
    slack_factor: float = 1.2
    """A queue counts on catching up after the horizon by this many times the share of its deadline that is left."""
    peak_horizons: float = 5.0
    """The recent peak of arrivals fades over this many horizons."""
    peak_weight: float = 0.3
    """How likely that peak is to return, where the present and the usual rate each have a weight of 1."""
    running_factor: float = 1.5
    """The risk that a running worker averts counts this many times."""
    stands_horizons: float = 1.5
    """The cost of a change is spread over this many horizons."""
    stop_cost_startups: float = 1.0
    """Stopping a worker costs as much as this many starts, since it may soon be needed again."""
    rebalance_windows: float = 0.5
    """With partitions, a change of the count is taken to pause all workers for this long."""


DEFAULT_QUEUE_TUNING = QueueTuning()
