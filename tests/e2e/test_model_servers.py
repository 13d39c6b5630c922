"""Stand-ins for vLLM on nodes that offer GPUs, under real load, read from a real Prometheus."""

import time

import pytest

from apportion_loadgen.cluster.controlplane import direct_session
from apportion_loadgen.cluster.local import local_cluster
from apportion_loadgen.prompts import Prompts
from apportion_loadgen.workloads import GPU, model_container
from support.cluster import Local, install_crds
from support.history import faults_of, pods_held, states
from support.model_servers import BETWEEN_TOKENS_SECONDS, FIRST_TOKEN_SECONDS, completions, manage_model
from support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.local_only, pytest.mark.timeout(1500)]

TIMING = {"interval": "2s", "window": "8s"}
GPUS_PER_REPLICA, POOL_REPLICAS = 4, 8
PRODUCTION, INTERNAL = 640, 64
# Requests are a fifth as long as in a chat and five times as many, so that a short window holds enough of them. One
# replica keeps the objectives up to a busy share of 0.43, and a request with the usual prompt takes 0.04 s of it.
PROMPT_TOKENS, REPLY_TOKENS = 240, 40


@pytest.fixture(scope="module")
def cluster():
    """Two nodes with room for four replicas each."""
    with local_cluster(node_gpus=GPUS_PER_REPLICA * POOL_REPLICAS // 2) as local:
        install_crds(cluster := Local(local))
        yield cluster


@pytest.fixture
def models(team):
    team.operator.install()
    team.pool(None, TIMING, nodeSelector={}, pricePerHour={GPU: 2})
    yield team
    events = team.items("events", fieldSelector="involvedObject.kind=ManagedApp")
    for line in sorted(f"{e['lastTimestamp']} {e['involvedObject']['name']}: {e['message']}" for e in events):
        print(line)  # pytest shows them if the test fails.


def deploy(team, name, replicas):
    team.workload(name, replicas, model_container(GPUS_PER_REPLICA, ["--startup=4s"]), grace_seconds=30)
    until(lambda: team.ready(name) == replicas)


def measured(team, query):
    with direct_session() as session:
        answer = session.get(f"{team.prometheus_url}/api/v1/query", params={"query": query}, timeout=30).json()
    return float(answer["data"]["result"][0]["value"][1])


def within_objectives(team, app):
    """Over the last 20 s, by Prometheus' own arithmetic and not by the operator's."""

    def rate(name, more=""):
        return f'sum(rate(vllm:{name}{{namespace="{team.name}",app="{app}"{more}}}[20s]))'

    gaps, first = "inter_token_latency_seconds", "time_to_first_token_seconds"
    in_time = rate(f"{first}_bucket", f',le="{FIRST_TOKEN_SECONDS}"')
    return (
        measured(team, f"{rate(f'{gaps}_sum')} / {rate(f'{gaps}_count')}") < BETWEEN_TOKENS_SECONDS
        and measured(team, f"{in_time} / {rate(f'{first}_count')}") >= 0.95
    )


def lasting(team, probe, seconds=20):
    """Wait until the probe has held for this long without a break."""
    failed_at = time.monotonic()

    def held():
        nonlocal failed_at
        before, failed_at = failed_at, time.monotonic()
        if probe():
            failed_at = before
        return time.monotonic() - failed_at >= seconds

    until(held, 420, team.describe, pause_seconds=1)


def test_an_app_follows_prompts_that_grow_threefold_at_the_same_request_rate(models):
    team, prompts = models, Prompts(PROMPT_TOKENS, REPLY_TOKENS)
    deploy(team, "chat", 2)
    # They keep 0.62 of a replica busy, and then 1.44. So they need two replicas, and then four.
    with completions(team, "chat", 15, prompts) as results:
        manage_model(team, "chat", PRODUCTION, maxReplicas=POOL_REPLICAS)
        team.until(lambda: team.status("chat")["decision"])
        lasting(team, lambda: team.replicas("chat") <= 3 and within_objectives(team, "chat"), 40)
        before = team.replicas("chat")

        prompts.prompt_tokens *= 3
        lasting(team, lambda: before < team.ready("chat") < POOL_REPLICAS and within_objectives(team, "chat"))
        grown = team.replicas("chat")

        prompts.prompt_tokens /= 3
        lasting(team, lambda: team.replicas("chat") < grown and within_objectives(team, "chat"))
    assert results.summary()["failed"] <= 0.01 * len(results.outcomes)


def test_in_a_full_pool_production_takes_gpus_from_an_internal_model_and_gives_them_back(models):
    team, prompts = models, Prompts(PROMPT_TOKENS, REPLY_TOKENS)
    deploy(team, "chat", 2)
    deploy(team, "internal", 6)

    # The internal model needs five replicas, and production needs one, and then four.
    with completions(team, "chat", 8, prompts), completions(team, "internal", 18, Prompts(720, REPLY_TOKENS), seed=2):
        manage_model(team, "chat", PRODUCTION)
        manage_model(team, "internal", INTERNAL)
        team.until(lambda: team.status("chat")["decision"] and team.status("internal")["decision"])
        lasting(team, lambda: team.replicas("chat") <= 2 and team.ready("internal") >= 5, 30)

        with team.history("pods", "deploy", "mapp") as history:
            with completions(team, "chat", 30, prompts, seed=3):
                lasting(team, lambda: team.ready("chat") >= 4 and within_objectives(team, "chat"))
                assert team.replicas("internal") <= 4
            lasting(team, lambda: team.ready("internal") >= 5 and within_objectives(team, "internal"))
            changes = history.complete()
            assert faults_of(history, "chat") | faults_of(history, "internal") == set()
    assert max(pods_held(state) for _, state in states(changes)) == POOL_REPLICAS
    assert any(f"worth more to {team.name}/chat" in event["message"] for event in team.scalings("internal"))
