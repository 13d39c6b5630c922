"""Ways in which counters give a wrong rate while every sample looks sound: false resets, and copies."""

from collections.abc import Mapping, Sequence

from apportion_models.domain.observation import PodStatus
from apportion_models.domain.reasons import Reason
from apportion_models.domain.samples import Answers, Sample, Unusable
from apportion_models.kinds.promql import aggregated
from apportion_models.kinds.requests.freshness import PROCESS_LABELS, Grouping
from apportion_models.units import promql_duration

RESETS, COUNTED = "resets", "counted"
_CHECK_LABEL = "apportion_check"

# One window may by chance reach the same worker in every scrape, so resets are looked for further back.
RESET_WINDOWS = 10
# A process that restarts in more than this share of its scrapes loses too many requests to be read.
MAX_RESET_SHARE = 1 / 8
# A counter that restarts comes back from 0. One that falls, yet stays above this share of its height, did not.
RESTART_DEPTH = 1 / 4
# Nor did one whose rate grew this many times over as it fell.
JUMP_FACTOR = 3
# Counters below this are too small to show these.
MIN_TELLING_COUNT = 100

# What the servers of a high-availability pair add to tell their copies apart.
REPLICA_LABELS = ("prometheus_replica", "__replica__", "replica")
# An app may use this one itself, so it marks copies only if their counts are at least this much alike.
UNCERTAIN_LABEL, MIN_LIKENESS = "replica", 0.75
# These differ where one process is scraped twice, but also between sources that are no copies of each other.
_SCRAPE_LABELS = ("job", "prometheus")
COPY_KEY = (*PROCESS_LABELS, *REPLICA_LABELS, *_SCRAPE_LABELS)


def checks_query(checks: Mapping[str, str]) -> str:
    """One query for several that each give one number for an app."""
    return " or ".join(f'label_replace({query}, "{_CHECK_LABEL}", "{name}", "", "")' for name, query in checks.items())


def check_name(sample: Sample) -> str:
    """Which part of a `checks_query` it answers."""
    return sample.labels.get(_CHECK_LABEL, "")


def checked(answers: Answers, name: str) -> float | None:
    for sample in answers.get("checks", ()):
        if check_name(sample) == name:
            return sample.value
    return None


def resets_query(series: str, window_seconds: float, grouped: Grouping) -> str:
    return grouped("max", f"resets({series}[{promql_duration(RESET_WINDOWS * window_seconds)}]) > 0")


def false_resets_query(series: str, window_seconds: float, pod_label: str, *, native: bool) -> str:
    """By pod, the resets that are too many, too shallow or too sudden for restarts."""
    past = f"{series}[{promql_duration(RESET_WINDOWS * window_seconds)}]"
    odd = f"resets({past}) > clamp_min(count_over_time({past}) * {MAX_RESET_SHARE:g}, 2)"
    if not native:
        depth = f"clamp_min(max_over_time({past}) * {RESTART_DEPTH:g}, {MIN_TELLING_COUNT})"
        odd += f" or (resets({past}) > 0 and min_over_time({past}) > {depth})"
        window, two_windows = promql_duration(window_seconds), promql_duration(2 * window_seconds)
        usual = f"clamp_min(increase({series}[{window}] offset {two_windows}) * {JUMP_FACTOR}, {MIN_TELLING_COUNT})"
        odd += f" or (resets({series}[{two_windows}]) > 0 and increase({series}[{window}]) > {usual})"
    return aggregated("max", f"({odd}) and count_over_time({series}[{promql_duration(window_seconds)}])", pod_label)


def restarts_query(series: str, window_seconds: float, pod_label: str) -> str:
    """How many processes started their counters again within the window."""
    resets = f"resets({series}[{promql_duration(window_seconds)}]) > 0"
    return f"count({aggregated('count', resets, pod_label, *PROCESS_LABELS)})"


def require_true_resets(
    false_resets: Sequence[Sample], series: str, pod_label: str, pods: Sequence[PodStatus], since: float
) -> None:
    """`rate` adds a counter's whole height at each fall. A pod that did restart after `since` is excused."""
    restarted = {pod.name for pod in pods if pod.restarted and (pod.ready_since is None or pod.ready_since >= since)}
    if any(sample.labels.get(pod_label) not in restarted for sample in false_resets):
        raise Unusable(
            Reason.INVALID_DATA,
            f"The counters {series} have resets that no restart explains, so their rate is wrong. Each scrape "
            "probably reaches another of a pod's worker processes. Have the workers share their counters, as "
            "PROMETHEUS_MULTIPROC_DIR does in Python, or run one worker in each pod.",
        )


def copy_label(scrapes: Sequence[Sample], pod_label: str) -> str | None:
    """A label that tells two copies of one process's series apart, if there are any."""
    first: dict[tuple[str | None, ...], Mapping[str, str]] = {}
    names = (pod_label, *PROCESS_LABELS)
    for sample in scrapes:
        labels = sample.labels
        if (other := first.setdefault(process := tuple(map(labels.get, names)), labels)) is not labels:
            for label in (*REPLICA_LABELS, *(_SCRAPE_LABELS if any(process) else ())):
                if labels.get(label) != other.get(label):
                    return label
    return None


def likeness_query(series: str, window_seconds: float) -> str:
    """The smaller counts as a share of the larger, over the series that differ only in the uncertain label."""
    heights, others = f"max_over_time({series}[{promql_duration(window_seconds)}])", f"without ({UNCERTAIN_LABEL})"
    low, high = (f"sum({end} {others} ({heights}) and count {others} ({heights}) > 1)" for end in ("min", "max"))
    return f"{low} / {high}"


def require_one_copy(answers: Answers, series: str, pod_label: str) -> None:
    label = copy_label(answers["scrapes"], pod_label)
    if label == UNCERTAIN_LABEL and "likeness" in answers:
        label = label if any(sample.value >= MIN_LIKENESS for sample in answers["likeness"]) else None
    if label:
        mend = "Have the server deduplicate them" if label in REPLICA_LABELS else "Scrape each process once"
        raise Unusable(
            Reason.AMBIGUOUS_DATA,
            f"The series {series} have duplicates that differ in {label}, so requests would be counted twice. "
            f"{mend}, or pick one copy with spec.metrics.matchLabels.",
        )
