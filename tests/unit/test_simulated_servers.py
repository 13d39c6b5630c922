"""The simulated model servers, what the operator is shown of them, and how they are scored."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
import yaml

from apportion_loadgen.simulator.policies.operator import SimulatedOperator
from apportion_loadgen.simulator.policies.registry import check_policy, default_policies
from apportion_loadgen.simulator.policies.token_readings import token_reading_of
from apportion_loadgen.simulator.row_scores import score_rows
from apportion_loadgen.simulator.run import Run
from apportion_loadgen.simulator.scenario import GPU
from apportion_loadgen.simulator.world.conditions import build_conditions
from apportion_loadgen.simulator.world.record import FAILED, PLACED, READY_PODS, SERVED
from apportion_loadgen.simulator.world.tokens import columns
from apportion_loadgen.traces.token_tables import read_token_table
from apportion_models.errors import InputError
from support.command import apportion
from support.pages import ParsedPage
from support.simulated_queues import WEB_POD, scripted_rows
from support.simulated_servers import CHAT, CODE, ENGINE, NON_LINEAR, server_documents, server_scenario

FIRST, BETWEEN = columns.JUDGED, columns.JUDGED + 1
ALL_CURVES = ("first", "between", "gaps", "whole")
AS_POD = {"engine": None, "tokens": None, "pod": WEB_POD}
each_engine = pytest.mark.parametrize("engine", ["request", "fluid"])
# Whatever runs an engine is slow, since compiling them takes half a minute.
slow = pytest.mark.slow


def with_replicas(scenario, replicas, engine="fluid"):
    """[tick, column] of the only app."""
    return scripted_rows(scenario, lambda _: replicas, engine)[:, 0]


def histogram(rows, signal):
    start = columns.HISTOGRAMS + signal * columns.HISTOGRAM_WIDTH
    return rows[..., start : start + columns.HISTOGRAM_WIDTH]


@slow
@each_engine
@pytest.mark.parametrize(
    ("fields", "first_ms", "between_ms"),
    [
        ({}, 3 * 30.4 + 1000, 30.4),
        # Steps are padded to 8 requests. The prompt has 50 million pairs, and the context is 10,001 to 10,003 tokens.
        (NON_LINEAR, 3 * 33.2 + 1000 + 500, 33.2 + 0.2 * 10.002),
    ],
)
def test_a_request_alone_takes_the_steps_of_its_prompt_and_then_one_for_each_token(
    engine, fields, first_ms, between_ms
):
    rows = with_replicas(server_scenario([0.01] * 60, table=[[10_000, 4]], engine=fields, slas=ALL_CURVES), 1, engine)
    whole = rows[(rows[:, SERVED] == 1) & (rows[:, columns.GENERATED_TOKENS] == 4)]
    assert len(whole) > 10
    assert set(whole[:, columns.PROMPT_TOKENS]) == {10_000}
    milliseconds = 1000 * np.median(whole[:, [FIRST, BETWEEN, columns.JUDGED + 3]], axis=0)
    assert milliseconds == pytest.approx([first_ms, between_ms, first_ms + 3 * between_ms])


@slow
def test_the_time_between_tokens_follows_the_share_of_time_that_requests_add_to_steps():
    rows = with_replicas(server_scenario([12] * 40), 4)[40:]
    busy_share = 3 * CHAT.mean(axis=0) @ (0.0001, 0.0004)
    assert rows[:, BETWEEN].mean() == pytest.approx(0.03 / (1 - busy_share), rel=0.05)


@slow
@pytest.mark.parametrize("table", [CHAT, CODE], ids=["chat", "code"])
@pytest.mark.parametrize("fields", [{}, {"maxBatch": 6}, {"kvTokens": 16_000}, {"maxStepTokens": 256}, NON_LINEAR])
def test_jumping_over_steps_gives_the_record_of_taking_each_from_light_load_to_overload(table, fields):
    tokens = {"tokens": {"file": "tokens.csv", "promptDrift": 0.3}}
    rates = np.repeat([0.2, 3, 8, 40, 6], 6)
    scenario = server_scenario(rates, table=table, engine=fields, slas=ALL_CURVES, workload=tokens)
    stepped, jumped = (
        scripted_rows(scenario, lambda tick: 2 + tick // 13 % 3, name)[:, 0] for name in ("request", "fluid")
    )
    assert stepped[:, FAILED].sum() > 0
    if fields == NON_LINEAR:
        # The steps of one jump then differ a little, and are all counted at their mean.
        for rows in (histogram(own, columns.BETWEEN_TOKENS) for own in (stepped, jumped)):
            rows[:, columns.WITHIN :] = rows[:, columns.WITHIN :].sum(axis=0) / rows[:, columns.COUNT].sum()
        gaps = [columns.JUDGED + 2, *histogram(np.arange(columns.WIDTH), columns.BETWEEN_TOKENS)[columns.WITHIN :]]
        np.testing.assert_allclose(jumped[:, gaps], stepped[:, gaps], rtol=0.01)
        jumped[:, gaps] = stepped[:, gaps]
    np.testing.assert_allclose(jumped, stepped, rtol=1e-7)


@slow
@each_engine
@pytest.mark.parametrize(("fields", "batch"), [({"maxBatch": 5}, 5), ({"kvTokens": 3900}, 3)])
def test_a_full_replica_makes_requests_wait_and_fails_them_at_the_timeout(engine, fields, batch):
    scenario = server_scenario([4] * 5 + [0] * 2, table=[[900, 100]], engine=fields, app={"maxReplicas": 1})
    rows = with_replicas(scenario, 1, engine)
    assert rows[:, columns.MOST_RUNNING].max() == rows[:, columns.RUNNING_WHILE_QUEUED].max() == batch
    assert rows[:4, FAILED].sum() == 0
    assert rows[10:20, columns.WAITING].mean() == pytest.approx(4 * 60, rel=0.15)
    assert np.isinf(rows[10:20, FIRST]).all()
    assert rows[:, [SERVED, FAILED]].sum() == build_conditions(scenario, 0).arrived[-1, 0]
    within = histogram(rows, columns.FIRST_TOKEN).sum(axis=0)[columns.WITHIN :]
    assert within[columns.EDGES[columns.FIRST_TOKEN].index(80)] == rows[:, SERVED].sum()


@slow
def test_only_ready_replicas_get_requests_and_removed_ones_finish_theirs():
    scenario = server_scenario([2] * 8 + [0] * 2, table=[[100, 1000]])
    rows = scripted_rows(scenario, lambda tick: 0 if 8 <= tick < 12 else 2)[:, 0]
    assert rows[8, [PLACED, READY_PODS, columns.ENGINES]].tolist() == [0, 0, 2]
    assert rows[12:18, PLACED].tolist() == [2] * 6
    assert (rows[8:18, FAILED] > 0).all()
    assert rows[22:, FAILED].sum() == rows[:, columns.GIVEN_UP].sum() == 0
    assert rows[:, columns.GENERATED_TOKENS].sum() == 1000 * rows[:, SERVED].sum()


@slow
def test_prompts_drift_alike_under_every_policy_and_replies_do_not():
    tokens = {"tokens": {"file": "tokens.csv", "promptDrift": 0.3}}
    scenario = server_scenario([1] * 2400, table=[[1000, 2]], workload=tokens)
    few, many = (with_replicas(scenario, count).reshape(-1, 40, columns.WIDTH).sum(axis=1) for count in (1, 5))
    prompts = [rows[:, columns.PROMPT_TOKENS] / rows[:, SERVED] for rows in (few, many)]
    assert np.log(prompts[0]).std() == pytest.approx(0.3, rel=0.35)
    assert prompts[0] == pytest.approx(prompts[1], rel=0.002)
    assert few[:, columns.GENERATED_TOKENS] == pytest.approx(2 * few[:, SERVED], abs=3)


@slow
def test_the_true_percentile_lies_in_the_bucket_that_the_histogram_shows():
    rows = with_replicas(server_scenario(np.linspace(1, 14, 20), slas=ALL_CURVES), 3)
    for place, signal, share in ((0, columns.FIRST_TOKEN, 0.95), (2, columns.BETWEEN_TOKENS, 0.99)):
        for judged, counts in zip(rows[:, columns.JUDGED + place], histogram(rows, signal), strict=True):
            bucket = np.searchsorted(counts[columns.WITHIN :], share * counts[columns.COUNT])
            assert bucket == np.searchsorted(columns.EDGES[signal], judged)


@slow
def test_the_operator_sees_gpus_every_objective_and_a_late_window_of_tokens():
    scenario = server_scenario([2] * 5 + [8] * 5, workload={"metricsLag": "30s"})
    conditions = build_conditions(scenario, 0)
    policy = SimulatedOperator(scenario, conditions)
    policy.decider.decide = Mock(wraps=policy.decider.decide)
    rows = Run(scenario, conditions, policy).until(24).rows[:, 0]
    (app,) = policy.decider.decide.call_args.args[2]
    assert (app.workload.size, len(app.objectives), app.reading.delay_seconds) == ({GPU: 4}, 2, 30)
    assert app.reading.prompt_tokens_per_second == rows[18:22, columns.PROMPT_TOKENS].sum() / 60
    assert app.reading.flaw() is None


def test_a_reading_has_counters_over_the_window_and_gauges_only_as_of_the_scrapes():
    rows = np.zeros((6, columns.WIDTH))
    rows[:, [SERVED, columns.ENGINES, columns.KV_SHARES]] = 30, 2, 0.5
    rows[:, columns.PROMPT_TOKENS] = [0, 0, 150, 150, 300, 600]
    rows[:, columns.RUNNING] = rows[:, columns.MOST_RUNNING] = [99, 99, 99, 10, 99, 20]
    rows[:, columns.WAITING] = [99, 6, 99, 99, 99, 36]
    histogram(rows, columns.FIRST_TOKEN)[:] = [30, 60, *[0] * 11, 15, *[30] * 10]
    reading = token_reading_of(rows, 4, 2, 15.0, 0.0)
    assert (reading.prompt_tokens_per_second, reading.latest_prompt_tokens_per_second) == (20, 30)
    assert (reading.running, reading.most_running, reading.engines, reading.kv_cache_share) == (15, 20, 2, 0.25)
    assert (reading.waiting, reading.waiting_growth_per_second, reading.arrivals_per_second) == (36, 0.5, 2.5)
    assert (reading.first_token.mean_seconds, reading.between_tokens) == (2, None)
    assert 1 < reading.first_token.quantile(0.95) <= 2.5
    assert token_reading_of(np.zeros_like(rows), 4, 2, 15.0, 0.0) is None


def test_each_objective_has_a_penalty_of_its_own():
    scenario, rows = server_scenario([1], [1]), np.zeros((4, 2, columns.WIDTH))
    rows[..., [SERVED, PLACED]] = 10, 2
    rows[:2, 1, FIRST], rows[1:, 1, BETWEEN] = 4, 0.07
    score = score_rows(scenario.apps, build_conditions(scenario, 0), rows)
    assert pytest.approx(np.array([[16] * 4, [316, 416, 116, 116]])) == score.costs.T * 240
    assert score.summary(slice(1, 2))["violationShare"] == (300 * 0.5 + 100 * 0.75) / 400
    assert score.summary()["gpuHours"] == pytest.approx(16 / 60, abs=1e-6)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"workload": {"pod": WEB_POD}}, "or engine alone"),
        ({"workload": {"tokens": None}}, "both of engine and tokens"),
        ({"workload": {"buckets": [1]}}, "do not apply to an engine"),
        ({"workload": {"releaseEvery": "1h"}}, "do not apply to an engine"),
        ({"workload": {"trace": {"file": "app-0.csv", "scale": 1e30}}}, "Lower trace.scale"),
        ({"workload": {"trace": {"file": "app-0.csv", "scale": 1e6}}}, "requests could wait"),
        ({"workload": AS_POD, "pool": {"capacity": {"cpu": 9}, "pricePerHour": None}}, "needs engine and tokens"),
        ({"engine": {"gpus": 0}}, r"workloads\.0\.engine\.gpus"),
        ({"engine": {"stepTime": "0.01ms"}}, "at least 1ms"),
        ({"engine": {"perRequest": "-1ms"}}, r"workloads\.0\.engine\.perRequest"),
        ({"engine": {"kvTokens": 2000}}, r"Raise engine\.kvTokens"),
        ({"engine": {"maxBatch": 4096}, "app": {"maxReplicas": 5000}}, "Lower maxReplicas"),
        ({"gpus": 3}, "do not fit"),
        ({"pool": {"capacity": {"cpu": 9, GPU: 8}}}, "nvidia.com/gpu alone"),
        ({"pool": {"burst": [{"capacity": {GPU: 8}, "pricePerHour": {GPU: 3}}]}}, "rented GPUs are not simulated"),
        ({"slas": ["whole"]}, "whose signal is TimeToFirstToken"),
        ({"slas": ["first", "other"]}, "SLACurve other, which is not"),
        ({"app": {"metrics": {"histogram": "seconds"}}}, "preset must be vllm"),
    ],
)
def test_a_wrong_model_server_is_refused_with_its_cause(change, words):
    with pytest.raises(InputError, match=words):
        server_scenario([1] * 5, **change)


def test_model_servers_do_not_share_a_scenario_with_other_workloads():
    server = {"app": "app-0", "trace": {"file": "app-0"}, "engine": ENGINE, "tokens": {"file": "tokens.csv"}}
    with pytest.raises(InputError, match="a scenario of its own"):
        server_scenario([1], [1], scenario={"workloads": [server, server | AS_POD | {"app": "app-1"}]})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prompt,reply\n1,2\n", "needs the headings"),
        ("input_tokens,output_tokens\n", "no line below"),
        *(
            (f"input_tokens,output_tokens\n5,5\n{row}\n", "line 3 needs")
            for row in ("5", "5,0", "5,nan", "1.5,5", "5," + "9" * 30)
        ),
    ],
)
def test_a_wrong_table_of_tokens_is_refused_with_its_name(tmp_path, text, words):
    (tmp_path / "tokens.csv").write_text(text)
    with pytest.raises(InputError, match=rf"tokens\.csv: .*{words}"):
        read_token_table(tmp_path / "tokens.csv")


def test_a_table_of_tokens_is_read_by_its_headings(tmp_path):
    (tmp_path / "tokens.csv").write_text("seconds, output_tokens, input_tokens\n0.5, 7, 300\n\n1.5,9,20\n")
    assert read_token_table(tmp_path / "tokens.csv").tolist() == [[300, 7], [20, 9]]


def test_policies_without_a_rule_for_model_servers_are_left_out_and_refused():
    scenario = server_scenario([1] * 10, train=5)
    assert default_policies(scenario) == ["keda-tuned", "queueing", "oracle"]
    with pytest.raises(InputError, match="no rule for a model server"):
        check_policy("hpa", scenario)


@slow
def test_the_command_runs_model_servers_and_charts_gpus_and_both_latencies(tmp_path):
    (tmp_path / "chat.csv").write_text("".join(f"{60 * step},{4 + step % 3}\n" for step in range(20)))
    np.savetxt(tmp_path / "tokens.csv", CHAT, "%d", ",", header="input_tokens,output_tokens", comments="")
    path, page = tmp_path / "models.yaml", tmp_path / "models.html"
    path.write_text(yaml.safe_dump_all(server_documents(20, train=10)))
    policies = json.loads(apportion("simulate", path, "--json", f"--report={page}").stdout)["policies"]
    assert list(policies) == ["keda-tuned", "queueing", "oracle"]
    for found in policies.values():
        assert found["gpuHours"] == pytest.approx(4 * found["replicaHours"], abs=1e-5)
    text = page.read_text(encoding="utf-8")
    assert len(ParsedPage(text).figures) == len(policies) + 1 + 4
    assert all(words in text for words in ("160 GPUs", "GPU-hours", "p95 time to first token", "between tokens"))
    assert "GPU-HOURS" in apportion("simulate", path, "--policy=queueing", "--engine=request").stdout
