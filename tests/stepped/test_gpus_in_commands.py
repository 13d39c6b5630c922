"""Two model servers in a full pool of GPUs, through `status`, `explain` and `plan`, on a real Prometheus."""

import json

import pytest

from apportion_loadgen.workloads import GPU
from apportion_testing.backfill import write
from support.custom_kinds import LeaderAndWorker
from support.specs import curves
from support.token_series import STEP, STEPS, Engine, vllm
from support.virtual_model_server import BETWEEN_TOKENS, FIRST_TOKEN

pytestmark = [pytest.mark.local_only, pytest.mark.slow]

PAST_STEPS = 8
OVERLOADED = Engine(requests=2.5, running=35, between_seconds=0.07)


@pytest.mark.parametrize("claimed", [False, True], ids=["nodeSelector", "claims"])
def test_each_command_speaks_of_tokens_objectives_and_gpus(team, gpu_nodes, claimed):
    """A replica of `model` is two pods of 8 GPUs. It needs a second, and `internal` cannot give way."""
    nodes = gpu_nodes
    nodes.claimed = claimed
    nodes.add(8, 8, 8)
    nodes.pool(24 if claimed else None)
    model = LeaderAndWorker(team, nodes, "model", 1, 8)
    nodes.workload("internal", 1, 4)
    engines = {"model-0": OVERLOADED, nodes.pods("internal")[0]["metadata"]["name"]: Engine(requests=0.5, running=3)}
    series = [each for pod, engine in engines.items() for each in vllm(pod, engine, namespace=team.name)]
    write(team.prometheus_url, series, team.operator.now - PAST_STEPS * STEP, STEP, ended=False)
    team.sla("first-token", FIRST_TOKEN | {"objective": {"latency": "5s", "penaltyPerHour": 500}})
    team.sla("between-tokens", BETWEEN_TOKENS | {"objective": {"latency": "50ms", "penaltyPerHour": 500}})
    spec = curves("first-token", "between-tokens") | {"metrics": {"preset": "vllm"}, "startupTime": "10m"}
    team.manage("model", scaleTargetRef=model.reference, **spec)
    team.manage("internal", maxReplicas=1, **spec)
    team.ticks(STEPS - PAST_STEPS - 3)
    team.patch("mapp/model", maxReplicas=19)  # Readings alone are no cause to write status.
    team.ticks(1)

    def text(*arguments):
        return " ".join(team.cluster.apportion(*arguments).stdout.split())

    story = json.loads(text("explain", f"{team.name}/model", "--json"))
    seen, (first, between) = story["readings"], story["decision"]["objectives"]
    assert (seen["promptTokensPerSecond"], seen["generatedTokensPerSecond"]) == pytest.approx((1875, 500))
    assert [(each["curve"], each["met"]) for each in (first, between)] == [
        ("first-token", True),
        ("between-tokens", False),
    ]
    assert (story["limit"], between["binds"]) == ("PoolCapacity", True)
    assert between["wantedReplicas"] >= max(first["wantedReplicas"], 2)
    explained = text("explain", f"{team.name}/model")
    for words in (
        "1875 prompt tokens/s, 500 generated tokens/s, 35 requests running, 0 waiting, KV cache 40% full",
        "for each running request",
        "first-token p90 time to first token 5s",
        f"between-tokens mean time between tokens 50ms 70ms no {between['wantedReplicas']} binds",
    ):
        assert words in explained

    listed = text("status", "-n", team.name)
    assert all(words in listed for words in (f"{GPU} 20 of 24 allocated", "SLACurve between-tokens needed the most"))
    assert " Tokens between-tokens Keeping 1" in " ".join(team.kubectl("get", "mapp/model", "-o", "wide").split())
    assert "mean time between tokens within 50ms" in team.kubectl("get", "sla")
    assert team.operator.metric("apportion_held_devices", app_name="model", resource=GPU) == 16

    def gained(*options):
        (pool,) = json.loads(text("plan", f"--pool={team.name}", "--json", *options))["pools"]
        return pool["step"], {each["steps"]: [app["replicas"] for app in each["apps"]] for each in pool["options"]}

    step, moves = gained()
    assert (step[GPU], step.get("cpu"), moves[-1], moves[1]) == ("16", None if claimed else "128", [], [1])
    _, moves = gained(f"--node={GPU}=8")
    assert [moves[steps] for steps in (1, 2, 3)] == [[], [1], [1]]
    assert f"{team.name}/model {GPU} 16 16 {16 * story['decision']['wantedReplicas']}" in text(
        "plan", f"--pool={team.name}"
    )
