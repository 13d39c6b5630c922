"""What a pool's routing loops have to say in the pool's status, which only the tick writes."""

from dataclasses import dataclass

from apportion_models.domain.problems import Problem
from apportion_models.specs.status import Condition


@dataclass
class RoutingReport:
    """It needs no lock, since each field is set by one thread and is replaced whole."""

    store_failure: Problem | None = None
    """Set by the Job log's writer."""
    model_condition: Condition | None = None
    """RoutingModelActive, set by the site monitor."""
