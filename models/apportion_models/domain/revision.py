"""What an app runs and how it is measured, in the form that the log and trained models record.

A revision is a digest of the images and the metrics together, a hyphen, and a digest of the metrics alone. Release
0.1.0 recorded only the first of these, which cannot show which of the two has changed.
"""

from apportion_models.domain.digest import digest
from apportion_models.specs.app import Metrics


def revision_of(images: str, metrics: Metrics | None) -> str:
    return f"{digest(images, metrics)}-{digest(metrics)}"


def identity(revision: str) -> str:
    """The part that is equal, in either form, when both the images and the metrics are."""
    return revision.partition("-")[0]


def names_metrics(revision: str) -> bool:
    return "-" in revision


def same_metrics(one: str, other: str) -> bool:
    """Whether load is known to mean the same under both."""
    return identity(one) == identity(other) or (names_metrics(one) and one.partition("-")[2] == other.partition("-")[2])
