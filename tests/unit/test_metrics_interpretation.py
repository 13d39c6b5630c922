import pytest

from apportion_controller.kube.pods import Pod
from apportion_models.domain.samples import Sample, Unusable
from apportion_models.kinds.requests.interpret import from_histogram, with_coverage
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.specs.app import Metrics

METRICS = Metrics(histogram="h", failures={"label": "code", "regex": "5.."})
QUERIES = {role: f"<{role}>" for role in ("buckets", "seconds", "failures", "scrapes")}


def answers(buckets, seconds=5.0, failures=(), labels=None, scrapes=4):
    return {
        "buckets": [Sample({"le": edge}, rate) for edge, rate in buckets],
        "seconds": [Sample({"code": "200"} if labels is None else labels, seconds)] if buckets else [],
        "failures": [Sample({}, rate) for rate in failures],
        "scrapes": [Sample({}, scrapes)],
    }


def read(found, metrics=METRICS):
    return from_histogram(metrics, 0.95, found, QUERIES)


def test_both_spellings_of_an_edge_are_one_bucket():
    mixed = answers([("0.1", 50), ("1", 30), ("1.0", 68), ("+Inf", 100)])
    assert read(mixed) == read(answers([("0.1", 50), ("1.0", 98), ("+Inf", 100)]))


def test_milliseconds_are_converted():
    milliseconds = METRICS.model_copy(update={"unit": "milliseconds"})
    reading = read(answers([("100", 50), ("1000", 98), ("+Inf", 100)], seconds=5000), milliseconds)
    assert reading == read(answers([("0.1", 50), ("1", 98), ("+Inf", 100)]))


def test_failures_add_to_the_rate_even_when_nothing_succeeds():
    assert read(answers([("1", 9), ("+Inf", 10)], failures=[30])).failed_share == 0.75
    assert read(answers([], failures=[30])).failed_share == 1


def test_a_failure_label_that_the_series_lack_means_failures_cannot_be_seen():
    assert read(answers([("1", 9), ("+Inf", 10)])).failures_per_second == 0
    assert read(answers([("1", 9), ("+Inf", 10)], labels={})).failures_per_second is None


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (answers([("1", 9)]), r"lacks its \+Inf bucket"),
        (answers([("fast", 9), ("+Inf", 9)]), "le label"),
        (answers([("1", float("nan")), ("+Inf", 9)]), "<buckets> returns NaN"),
        (answers([("1", 9), ("+Inf", 9)], seconds=-1), "<seconds> returns NaN"),
        (answers([], scrapes=1), "four scrape intervals"),
        (answers([]), "a count but no buckets"),
    ],
)
def test_a_broken_histogram_is_refused_with_its_cause(found, words):
    with pytest.raises(Unusable, match=words):
        read(found)


def test_coverage_counts_the_pods_behind_the_rates():
    def pod(name, ready_since):
        return Pod(name, None, {}, None, {}, 0, ready_since, restarted=False, terminating=False, images="")

    def covered(scrapes):
        found = {
            "scrapes": [Sample({"pod": name}, count) for name, count in scrapes.items()],
            "latest": [Sample({"pod": name}, 10) for name in scrapes],
        }
        reading = with_coverage(RequestReading(1), found, pods, now=100, window_seconds=20)
        return reading.samples, reading.reporting_pods, reading.silent_pods, reading.latest_requests_per_second

    pods = [pod("whole", 1), pod("edge", 1), pod("new", 95), pod("starting", None), pod("unseen", 99), pod("silent", 1)]
    assert covered({"whole": 6, "edge": 5, "new": 6, "starting": 6, "removed": 3}) == (6, 2.75, 1, 40)
    assert covered({"ingress-0": 6, "ingress-1": 6}) == (6, None, 0, 20)
