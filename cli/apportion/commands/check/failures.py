"""Find where an app's failures show: in a label of its histogram, or in a counter of the same requests."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from apportion.commands.check.browser import Browser, Labels, TriedBlock
from apportion_models.kinds.promql import selector
from apportion_models.kinds.requests.presets import GRPC_FAILURE_NAMES, GRPC_FAILURE_NUMBERS, HTTP_FAILURES

# A counter counts the histogram's requests if their totals differ by no more than this share.
SAME_TOTAL = 0.1
MAX_COUNTERS = 40
_STATUS_WORDS = re.compile("status|code|outcome|result")
# For each way of writing outcomes: a value that it is known by, and the values that are the server's failures.
_OUTCOMES = (
    (r"[1-5](\d\d|xx|XX)", HTTP_FAILURES),
    ("OK", GRPC_FAILURE_NAMES),
    ("(?i:success|ok)", "(?i:error|failure|failed|server_error)"),
)


class FoundFailures(NamedTuple):
    fields: dict[str, str]
    """For `metrics.failures`."""
    failed_share: float


def find_failures(
    browser: Browser, trial: TriedBlock, series: Sequence[Labels], requests: float
) -> FoundFailures | None:
    """`requests` is the histogram's total."""
    family = trial.source.family
    names = sorted(browser.names(".+_total|.+requests", trial.matchers), key=lambda name: "request" not in name)
    for counter in (None, *names[:MAX_COUNTERS]):
        counts = selector(counter, trial.matchers) if counter else family.series("count", trial.matchers)
        fields, part = {"counter": counter} if counter else {}, "count" if family.native and not counter else ""
        for label, regex in _status_labels(browser.series(counts) if counter else series):
            totals = {sample.labels.get(label, ""): sample.value for sample in browser.totals(counts, label, part=part)}
            if requests and math.isclose(total := sum(totals.values()), requests, rel_tol=SAME_TOTAL):
                failed = sum(count for value, count in totals.items() if re.fullmatch(regex, value))
                return FoundFailures(fields | {"label": label, "regex": regex}, failed / total)
    return None


def _status_labels(series: Sequence[Labels]) -> Iterator[tuple[str, str]]:
    """Each label that holds outcomes, with a regular expression for the failures among them."""
    labels = sorted({label for labels in series for label in labels if _STATUS_WORDS.search(label)})
    values = {label: {labels.get(label, "") for labels in series} for label in labels}
    yield from ((label, GRPC_FAILURE_NUMBERS) for label in labels if "grpc" in label and "0" in values[label])
    for known_by, failures in _OUTCOMES:
        yield from (
            (label, failures) for label in labels if any(re.fullmatch(known_by, value) for value in values[label])
        )
