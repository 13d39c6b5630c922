"""Model servers' series, in the shapes of several versions of vLLM and SGLang, on a real Prometheus."""

import time
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from apportion_controller.prometheus.connection import PrometheusConnection
from apportion_controller.scaling.observe import Member
from apportion_controller.scaling.readings import MetricsReader
from apportion_loadgen.model_server.engine import BatchingEngine, Completion, EngineSettings
from apportion_loadgen.model_server.metrics import VllmPage
from apportion_models.domain.observation import App, Workload
from apportion_models.domain.sla import Sla
from apportion_models.domain.timing import timing_of
from apportion_models.kinds.registry import metric_source
from apportion_models.kinds.requests.reading import RequestReading
from apportion_models.kinds.tokens.kind import TokenKind
from apportion_models.specs.app import ManagedAppSpec
from apportion_models.specs.curve import SLACurveSpec
from apportion_models.specs.pool import UNCAPPED, CapacityPoolSpec
from apportion_testing.backfill import NativeSeries, Series, write, write_native
from support.servers import KINDS, query_server
from support.specs import POOL
from support.token_series import IDLE, STEP, STEPS, Engine, pod_name, sglang, vllm

END = int(time.time()) // 60 * 60 - 60
START = END - (STEPS - 1) * STEP
VLLM_VERSIONS, SGLANG_VERSIONS = ("0.7", "0.8", "0.10", "0.12", "0.36"), ("0.5", "1.0")
SIGNALS = {"TimeToFirstToken": "1s", "InterTokenLatency": "50ms"}
RISING = 30.0 * np.arange(STEPS)


def app_name(preset, version):
    return f"{preset}-{version.replace('.', '')}"


def without(found, *starts):
    return [each for each in found if not each.name.startswith(starts)]


def stand_in(name, requests_per_second):
    """The page of the load generator's server, which has two engines and half of each prompt in its cache."""
    engines = [BatchingEngine(EngineSettings(cached_share=0.5)) for _ in range(2)]
    page, values = VllmPage([engine.metrics for engine in engines], "llama"), defaultdict(list)
    count = requests_per_second * STEP
    for step in range(8):
        for number in range(count):
            engines[number % 2].submit(Completion(STEP * (step + number / count), 2000, 20))
        for engine in engines:
            engine.advance(STEP * (step + 1))
        for sample in (sample for family in page.collect() for sample in family.samples):
            values[sample.name, *sample.labels.items()].append(sample.value)
    for (metric, *labels), each in values.items():
        yield Series(metric, dict(labels, namespace="shop", pod=pod_name(name)), STEPS - 8, np.array(each, dtype=float))


def all_series():
    yield from stand_in("coping", 4)
    yield from stand_in("swamped", 30)
    for version in VLLM_VERSIONS:
        yield from vllm(pod_name(app_name("vllm", version)), version=version)
    for version in SGLANG_VERSIONS:
        yield from sglang(pod_name(app_name("sglang", version)), version=version)
    yield from vllm(pod_name("upgraded"), version="0.8")
    yield from vllm(pod_name("upgraded", 1))
    yield from vllm(pod_name("wide"), Engine(running=40, waiting=6, kv_cache=0.9), Engine(running=10, kv_cache=0.3))
    yield from sglang(pod_name("ranks"), Engine(waiting=RISING[::-1]), engines=2, ranks=2, priorities=("1", "5"))
    yield from vllm(pod_name("full"), Engine(running=64, waiting=RISING, errors=0.5, refused=1))
    yield from vllm(pod_name("idle"), IDLE)
    yield from sglang(pod_name("unused"), IDLE)
    probed = sglang(pod_name("probed"), Engine(requests=0.1, prompt=1, reply=1, running=0))
    yield from without(probed, *(f"sglang:{start}" for start in ("prompt", "gen", "cached", "time", "inter", "e2e")))
    yield from vllm(pod_name("hung"), Engine(requests=0, running=30, waiting=5))
    yield from vllm(pod_name("hung", 1), IDLE)
    yield from sglang(pod_name("impatient"), Engine(hung_up=1))
    yield from sglang(pod_name("deserted"), Engine(hung_up=1, waiting=50))
    yield from vllm(pod_name("lopsided"))
    yield from vllm(pod_name("lopsided", 1), IDLE)
    yield from vllm(pod_name("growing"))
    yield from (each._replace(first_step=STEPS - 2, values=each.values[:2]) for each in vllm(pod_name("growing", 1)))
    yield from without(vllm(pod_name("dropped")), "vllm:prompt_tokens_total", "vllm:inter_token_latency_seconds")
    yield from without(vllm(pod_name("native")), "vllm:time_to", "vllm:inter_token", "vllm:e2e")
    yield from vllm(pod_name("twice"))
    yield from vllm(pod_name("twice"), job="again")
    yield from vllm(pod_name("renamed"), namespace="monitoring", exported_namespace="shop")
    yield from vllm(pod_name("vllm-036"), Engine(requests=50), namespace="rival")
    yield from (each._replace(name=each.name.replace(":", "_")) for each in sglang(pod_name("escaped")))
    yield from vllm("group-0")
    yield from vllm("group-1")
    yield from vllm("group-0-1")
    for each in vllm(pod_name("restarted")):
        counts = each.name.endswith(("_total", "_bucket", "_count", "_sum"))
        yield each._replace(values=np.roll(each.values, -2)) if counts else each
    yield from vllm(pod_name("absurd"), Engine(running=np.inf))


def filled(kind, folder):
    with query_server(kind, folder) as server:
        write(server.url, list(all_series()), START, STEP, ended=False)
        server.flush()
        yield server.url


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    yield from filled("prometheus-2.34", tmp_path_factory.mktemp("tokens"))


def pod(name, ready_since=1):
    return SimpleNamespace(name=name, ready_since=ready_since, terminating=False, restarted=False, revision="")


def model(name, preset="vllm", *, pods=1, signals=SIGNALS, kind="Deployment", **metrics):
    pods = [pod(pod_name(name, number)) for number in range(pods)] if isinstance(pods, int) else pods
    spec = {
        "poolRef": {"name": "gpus"},
        "slaRefs": [{"name": signal.lower()} for signal in signals],
        "scaleTargetRef": {"kind": kind, "name": name},
        "maxReplicas": 8,
        "metrics": {"preset": preset} | metrics,
    }
    objectives = tuple(
        Sla(
            SLACurveSpec.model_validate(
                {"signal": signal, "percentile": 90, "objective": {"latency": latency, "penaltyPerHour": 500}}
            )
        )
        for signal, latency in signals.items()
    )
    workload = Workload(len(pods), len(pods), len(pods), 0, {}, {})
    return Member(
        None, App(f"shop/{name}", name, ManagedAppSpec.model_validate(spec), UNCAPPED, workload, objectives), pods
    )


def pool_at(url):
    return CapacityPoolSpec.model_validate(POOL | {"prometheus": {"url": url, "timeout": "60s"}})


def read_all(url, members, seconds_later=1):
    return MetricsReader(PrometheusConnection()).read(pool_at(url), members, END + seconds_later)


def read(url, name, preset="vllm", *, seconds_later=1, **more):
    return read_all(url, [model(name, preset, **more)], seconds_later)[0]


def doubt(url, app):
    return TokenKind().new_trust_rule(timing_of(pool_at(url))).assess(app)


def assert_default_engines(app, engines, pods=1):
    assert app.problem is None
    reading = app.reading
    assert (reading.engines, reading.reporting_pods) == pytest.approx((engines, pods))
    tokens = (reading.prompt_tokens_per_second, reading.cached_tokens_per_second, reading.generated_tokens_per_second)
    assert tokens == pytest.approx((1500 * engines, 500 * engines, 400 * engines))
    latest = (reading.latest_prompt_tokens_per_second, reading.latest_generated_tokens_per_second)
    assert latest == pytest.approx((1500 * engines, 400 * engines))
    assert (reading.started_per_second, reading.running) == pytest.approx((2 * engines, 12 * engines))
    assert (reading.kv_cache_share, reading.most_running) == pytest.approx((0.4, 12))
    histograms = (reading.first_token, reading.between_tokens, reading.whole_request)
    assert [each.mean_seconds for each in histograms] == pytest.approx([0.2, 0.03, 6.2])
    assert reading.between_tokens.quantile(0.9) == pytest.approx(0.03 * np.log(10), rel=0.01)
    assert (reading.failures_per_second, reading.doubt, reading.flaw()) == (0, None, None)


def assert_every_version(url):
    versions = [("vllm", each) for each in VLLM_VERSIONS] + [("sglang", each) for each in SGLANG_VERSIONS]
    for app in read_all(url, [model(app_name(*pair), pair[0]) for pair in versions]):
        assert_default_engines(app, 1)
    assert_default_engines(read(url, "ranks", "sglang"), 2)


def test_every_version_gives_the_same_reading_when_all_are_read_together(url):
    assert_every_version(url)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[1:])
def test_other_query_servers_give_the_same_reading(kind, tmp_path):
    for url in filled(kind, tmp_path):
        assert_every_version(url)
        assert read(url, "full").reading.arrivals_per_second == pytest.approx(5.5)


@pytest.mark.slow
def test_native_histograms_are_read(tmp_path):
    for url in filled("prometheus-3", tmp_path):
        labels = {"namespace": "shop", "pod": pod_name("native"), "engine": "0"}
        latencies = {"time_to_first_token": np.full(30, 0.2), "inter_token_latency": np.full(600, 0.03)}
        found = [NativeSeries(f"vllm:{name}_seconds", labels, each) for name, each in latencies.items()]
        write_native(url, found, START, STEP, STEPS)
        reading = read(url, "native", native=True).reading
        assert (reading.started_per_second, reading.first_token.mean_seconds) == pytest.approx((2, 0.2))
        assert reading.between_tokens.quantile(0.9) == pytest.approx(0.03, rel=0.1)


def test_pods_with_old_and_new_names_add_up_in_a_rollout(url):
    assert_default_engines(read(url, "upgraded", pods=2), 2, pods=2)


def test_the_engines_of_one_pod_are_batches_of_their_own(url):
    reading = read(url, "wide").reading
    assert (reading.engines, reading.reporting_pods, reading.running, reading.waiting) == (2, 1, 50, 6)
    assert (reading.most_running, reading.running_while_queued, reading.kv_cache_share) == pytest.approx((40, 40, 0.6))


def test_a_draining_queue_is_counted_once_for_each_engine_whatever_its_ranks_and_priorities(url):
    assert read(url, "ranks", "sglang").reading.waiting_growth_per_second == pytest.approx(-4)


def test_arrivals_at_a_full_server_include_its_queues_growth_and_count_each_failure_once(url):
    reading = read(url, "full").reading
    assert (reading.started_per_second, reading.waiting_growth_per_second) == pytest.approx((2, 2))
    assert (reading.failures_per_second, reading.arrivals_per_second) == pytest.approx((1.5, 5.5))
    assert (reading.waiting, reading.running_while_queued) == (RISING[-1], 64)


def test_the_requests_that_were_sent_to_a_batching_server_are_read_even_if_it_serves_only_some(url):
    coping, swamped = read(url, "coping").reading, read(url, "swamped").reading
    tokens = (coping.prompt_tokens_per_second, coping.generated_tokens_per_second)
    assert (coping.arrivals_per_second, *tokens) == pytest.approx((4, 4000, 80), rel=0.02)
    assert swamped.started_per_second < 20
    assert swamped.arrivals_per_second == pytest.approx(30, rel=0.02)


def test_own_failures_replace_the_presets(url):
    failures = {"counter": "vllm:request_success_total", "label": "finished_reason", "regex": "error"}
    assert read(url, "full", failures=failures).reading.failures_per_second == pytest.approx(0.5)


def test_callers_who_leave_are_failures_only_while_requests_wait(url):
    assert read(url, "impatient", "sglang").reading.failures_per_second == 0
    assert read(url, "deserted", "sglang").reading.failures_per_second == pytest.approx(1)


def test_excluded_requests_leave_the_latencies_but_stay_load(url):
    reading = read(url, "sglang-10", "sglang", exclude=[{"label": "is_streaming", "regex": "true"}]).reading
    assert (reading.first_token, reading.started_per_second) == (None, pytest.approx(2))


@pytest.mark.parametrize(("name", "preset"), [("idle", "vllm"), ("unused", "sglang"), ("probed", "sglang")])
def test_an_idle_server_is_idle_and_trusted(url, name, preset):
    app = read(url, name, preset)
    assert (app.reading.arrivals_per_second, app.reading.running, app.reading.engines) == (0, 0, 1)
    assert (app.reading.first_token, doubt(url, app)) == (None, None)


def test_a_hung_server_is_not_taken_for_idle(url):
    app = read(url, "hung", pods=2)
    assert (app.reading.running, app.reading.waiting) == (30, 5)
    assert "without making a token" in doubt(url, app).message


def test_a_replica_without_series_keeps_an_app_whose_others_are_idle_from_shrinking(url):
    app = read(url, "idle", pods=2)
    assert (app.reading.silent_pods, doubt(url, app).reason) == (1, "PartialData")


def test_no_series_mean_idle_only_while_there_are_no_pods(url):
    problem = read(url, "absent", "sglang", whenEmpty="Idle").problem
    assert (problem.reason, "--enable-metrics" in problem.message) == ("NoData", True)
    assert read(url, "absent", whenEmpty="Idle", pods=0).reading.arrivals_per_second == 0


def test_metrics_that_the_scrape_drops_are_named(url):
    problem = read(url, "dropped").problem
    assert problem.reason == "NoData"
    assert "none for vllm:prompt_tokens_total, vllm:inter_token_latency_seconds_bucket." in problem.message
    assert "inter_token" not in read(url, "dropped", signals={"TimeToFirstToken": "1s"}).problem.message


def test_a_replica_that_gets_no_requests_is_not_counted_and_status_says_so(url):
    app = read(url, "lopsided", pods=2)
    assert (app.reading.engines, app.reading.idle_pods, app.reading.kv_cache_share) == pytest.approx((1, 1, 0.4))
    assert TokenKind().warnings(app)["TrafficSpread"].reason == "PodsWithoutTraffic"


def test_a_new_replica_counts_for_its_part_of_the_window(url):
    reading = read(url, "growing", pods=[pod(pod_name("growing")), pod(pod_name("growing", 1), END - 29)]).reading
    assert (reading.engines, reading.running) == pytest.approx((1.5, 18))
    assert reading.latest_generated_tokens_per_second == pytest.approx(800)


def test_only_the_leaders_of_a_leader_worker_set_are_read(url):
    assert_default_engines(read(url, "group", kind="LeaderWorkerSet", pods=[pod("group-0"), pod("group-1")]), 2, pods=2)


def test_the_namespace_is_found_under_its_exported_name(url):
    assert_default_engines(read(url, "renamed"), 1)


def test_names_whose_colon_the_scrape_made_an_underscore_are_found(url):
    for app in read_all(url, [model("escaped", "sglang"), model("sglang-10", "sglang")]):
        assert_default_engines(app, 1)


def test_late_samples_give_the_true_rates_until_they_are_stale(url):
    assert_default_engines(read(url, "vllm-036", seconds_later=40), 1)
    assert read(url, "vllm-036", seconds_later=150).problem.reason == "StaleData"


@pytest.mark.parametrize(("name", "reason"), [("twice", "AmbiguousData"), ("absurd", "InvalidData")])
def test_series_that_would_mislead_hold_the_app(url, name, reason):
    assert read(url, name).problem.reason == reason


def test_a_restart_keeps_the_app_from_shrinking(url):
    assert "reset" in doubt(url, read(url, "restarted")).message


def test_a_quote_in_a_label_value_stays_within_it(url):
    assert read(url, "vllm-036", matchLabels={"model_name": 'SERIES"} or {a="'}).problem.reason == "NoData"
    assert_default_engines(read(url, "vllm-036", matchLabels={"model_name": "llama"}), 1)


def test_a_confined_tenant_cannot_name_another_namespace(url):
    app = model("vllm-036", namespaceLabel="pod", matchLabels={"namespace": "rival"}).app
    confined = replace(app, tenant=UNCAPPED.model_copy(update={"allow_raw_queries": False}))
    assert metric_source(confined, pool_at(url).prometheus).refusal.reason == "RawQueriesForbidden"


def test_status_names_the_curve_whose_objective_lies_between_buckets(url):
    assert TokenKind().warnings(read(url, "vllm-036")) == {}
    problem = TokenKind().warnings(read(url, "sglang-10", "sglang"))["BucketsFit"]
    assert (problem.reason, "intertokenlatency" in problem.message) == ("BetweenEdges", True)


@pytest.mark.parametrize(("name", "preset"), [("vllm-036", "vllm"), ("vllm-07", "vllm"), ("sglang-10", "sglang")])
def test_an_app_with_a_plain_latency_curve_is_still_read_by_its_requests(url, name, preset):
    reading = read(url, name, preset, signals={"Latency": "20s"}).reading
    assert isinstance(reading, RequestReading)
    assert (reading.requests_per_second, reading.mean_latency_seconds) == pytest.approx((2, 6.2))
    assert reading.failures_per_second is None
