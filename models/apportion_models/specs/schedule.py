"""An entry of `spec.schedules`: limits on an app's replicas that hold at certain times."""

from pydantic import Field

from apportion_models.specs.base import Replicas, Rule, Spec

MAX_SCHEDULES = 16
# The API server can check only the shape. An app whose schedule makes no sense is held, and its status says why.
_CRON = r"^\s*[-0-9A-Za-z*?,/#]+(\s+[-0-9A-Za-z*?,/#]+){4}\s*$"


class AppSchedule(Spec):
    start: str = Field(max_length=256, pattern=_CRON)
    """When the schedule begins, in cron's five fields, such as "45 8 * * 1-5"."""
    end: str = Field(max_length=256, pattern=_CRON)
    """When the schedule ends, in the same form."""
    time_zone: str = Field("UTC", max_length=64, pattern=r"^[A-Za-z][-+_A-Za-z0-9]*(/[-+_A-Za-z0-9]+)*$")
    """The zone of both times, such as Europe/London."""
    min_replicas: Replicas | None = None
    """The fewest replicas while the schedule applies. They are started early enough to be Ready when it begins."""
    max_replicas: Replicas | None = None
    """The most replicas while the schedule applies, even if that is below the app's minReplicas. 0 stops the app."""

    rules = (
        Rule(
            "set minReplicas, maxReplicas or both",
            "has(self.minReplicas) || has(self.maxReplicas)",
            lambda spec: spec.min_replicas is not None or spec.max_replicas is not None,
        ),
        Rule(
            "must not be above maxReplicas",
            "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
            lambda spec: None in (spec.min_replicas, spec.max_replicas) or spec.min_replicas <= spec.max_replicas,
            "minReplicas",
        ),
        Rule("must differ from start", "self.start != self.end", lambda spec: spec.start != spec.end, "end"),
    )
