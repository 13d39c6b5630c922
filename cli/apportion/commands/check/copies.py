"""Series that are counted twice, or that come from elsewhere."""

import math
from collections import defaultdict
from collections.abc import Iterator

from apportion.commands.check.browser import Browser, TriedBlock, changed
from apportion_models.domain.problems import Problem
from apportion_models.domain.reasons import Reason
from apportion_models.kinds.requests.counters import copy_label
from apportion_models.kinds.requests.freshness import PROCESS_LABELS
from apportion_models.kinds.requests.scraped import ScrapedSource
from apportion_models.specs.app import Metrics

# Two copies are scraped at different moments, so their totals differ a little.
SAME_TOTAL = 0.02
# Smaller totals can be equal by chance.
MIN_TOTAL = 500
_CLUSTER_LABELS = ("cluster", "k8s_cluster_name")


def one_copy(browser: Browser, source: ScrapedSource) -> Metrics | None:
    """The same block with one copy picked, if there are duplicates and one copy has every process."""
    scrapes = browser.ask(source.queries["scrapes"])
    if (label := copy_label(scrapes, source.pod_label)) is None:
        return None
    processes: defaultdict[str, set[tuple[str | None, ...]]] = defaultdict(set)
    for sample in scrapes:
        processes[sample.labels.get(label, "")].add(tuple(map(sample.labels.get, (source.pod_label, *PROCESS_LABELS))))
    every = set().union(*processes.values())
    if not (whole := sorted(value for value, covered in processes.items() if covered == every)):
        return None
    return changed(source.metrics, matchLabels=(source.metrics.match_labels or {}) | {label: whole[0]})


def possible_copies(browser: Browser, trial: TriedBlock, route_label: str) -> Iterator[Problem]:
    """What the operator cannot tell from real traffic: a label that splits each pod's requests into equal parts."""
    family = trial.source.family
    samples = browser.ask(family.part("count", trial.source.counters))
    labels = sorted({label for sample in samples for label in sample.labels} - {family.pod_label, route_label})
    mend = "If so, pick one with spec.metrics.matchLabels."
    for label in labels:
        totals: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        for sample in samples:
            process = sample.labels.get(family.pod_label) or sample.labels.get("instance", "")
            totals[process][sample.labels.get(label, "")] += sample.value
        if label in _CLUSTER_LABELS and len({value for parts in totals.values() for value in parts}) > 1:
            yield Problem(
                Reason.AMBIGUOUS_DATA, f"The series differ in {label}, so some may be another cluster's. {mend}"
            )
            return
        if all(len(parts) > 1 and _equal(list(parts.values())) for parts in totals.values()):
            yield Problem(
                Reason.AMBIGUOUS_DATA,
                f"Series that differ in {label} have equal counts, so they may be duplicates. {mend}",
            )
            return


def neighbours_counted(browser: Browser, trial: TriedBlock) -> Problem | None:
    """A block with neither a preset nor labels reads every workload in the namespace that has its histogram."""
    if trial.metrics.preset or trial.metrics.match_labels:
        return None
    family, prefix = trial.source.family, f"{trial.app.spec.scale_target_ref.name}-"
    samples = browser.ask(family.part("count", trial.source.counters))
    pods = {pod for sample in samples if (pod := sample.labels.get(family.pod_label))}
    others = {pod for pod in pods if not pod.startswith(prefix)}
    # If none of the pods is the app's own, they are those of a proxy in front of it.
    if not others or others == pods:
        return None
    return Problem(
        Reason.AMBIGUOUS_DATA,
        f"The requests of another workload's pods are counted too, such as those of {min(others)!a}. "
        "Pick the app's own series with spec.metrics.matchLabels, or with a preset.",
    )


def _equal(totals: list[float]) -> bool:
    return min(totals) >= MIN_TOTAL and math.isclose(min(totals), max(totals), rel_tol=SAME_TOTAL)
