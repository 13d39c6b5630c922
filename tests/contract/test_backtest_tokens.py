"""`backtest` and `train --from-prometheus` for model servers, on a real Prometheus that holds a simulated past."""

import json

import pytest
import yaml

from apportion_loadgen.simulator.world import record
from apportion_models.units import timestamp
from support.command import apportion
from support.pages import ParsedPage
from support.simulated_past import remembered, workloads
from support.token_pasts import ServedPast

pytestmark = pytest.mark.slow
HOURS, NAMES = 6, ("chat", "podless", "tokenless")


@pytest.fixture(scope="module")
def past(api, tmp_path_factory):
    world, folder = ServedPast(HOURS, rate=6, penalties=dict.fromkeys(NAMES, 300)), tmp_path_factory.mktemp("models")
    keda = world.under_keda(12)

    def kept(series):
        name = series.labels.get("deployment") or series.labels["pod"].partition("-")[0]
        return not series.name.startswith({"podless": "kube_", "tokenless": "vllm:generation"}.get(name, "-"))

    api.apply(workloads(world.scenario))
    (folder / "apps.yaml").write_text(yaml.safe_dump_all(world.documents[1:]))
    with remembered(filter(kept, keda.series()), HOURS * 3600, 15, folder, end_multiple=60) as (url, end):
        options = [f"--kubeconfig={api.kubeconfig}", f"--prometheus={url}"]
        backtest = ["backtest", folder / "apps.yaml", *options, f"--until={timestamp(end)}"]
        yield {"world": world, "keda": keda, "folder": folder, "backtest": backtest}
    api.kubectl("delete", "namespace", "models", "--wait=false")


def test_model_servers_are_replayed_close_to_the_truth_in_gpus_and_by_objective(past):
    report = past["folder"] / "models.html"
    (pool,) = json.loads(apportion(*past["backtest"], "--since=7h", "--json", f"--report={report}").stdout)["pools"]
    chat, podless, tokenless = pool["apps"]
    runs = past["keda"], past["world"].under_apportion()
    before, after = (4 * run.rows[:, :, record.PLACED].sum(axis=0) / 240 for run in runs)
    assert (chat["workKind"], chat["declined"]) == ("Tokens", None)
    assert chat["actual"]["gpuHours"] == pytest.approx(before[0], rel=0.02)
    assert chat["gpuHoursChange"] == pytest.approx(after[0] / before[0] - 1, abs=0.08)
    replica = chat["fit"]["replica"]
    assert (replica["stepSeconds"], replica["promptTokenSeconds"]) == pytest.approx((0.03, 0.0001), rel=0.15)
    assert replica["startupSeconds"] == pytest.approx(240, rel=0.15)
    assert [(each["curve"], each["signal"]) for each in chat["objectives"]] == [
        ("chat-first", "TimeToFirstToken"),
        ("chat-between", "InterTokenLatency"),
    ]
    assert all(each["fit"]["latencyError"] < 0.1 and each["apportion"] for each in chat["objectives"])
    # Without kube-state-metrics, only the replicas that had started are seen.
    assert podless["actual"]["gpuHours"] == pytest.approx(4 * past["keda"].ready[:, 1].sum() / 240, rel=0.03)
    assert "none for vllm:generation_tokens_total" in tokenless["declined"]["message"]

    page = ParsedPage(report.read_text(encoding="utf-8"))
    assert page.titles()[:2] == ["What happened, in GPUs", "With Apportion, in GPUs"]
    assert [title.partition(",")[0].removesuffix(" in seconds") for title in page.titles()[2:9]] == [
        *("Requests per second", "Prompt tokens per second", "GPUs"),
        *["p95 time to first token"] * 2,
        *["mean time between tokens"] * 2,
    ]
    assert "nan" not in "".join(page.texts("td"))


def test_the_terminal_shows_the_replica_gpu_hours_and_each_objective(past):
    text = apportion(*past["backtest"], "--since=3h").stdout
    assert "GPU-HOURS" in text
    assert "REPLICA-HOURS" not in text
    assert text.count("- chat-between") == 2
    assert "for each prompt token" in " ".join(text.split())


def test_a_model_is_trained_on_a_model_servers_history(api, tmp_path):
    world = ServedPast(22, rate=4, namespace="trained")
    api.apply([*workloads(world.scenario), *world.documents[1:]])
    with remembered(world.under_keda(26).series(), 22 * 3600, 15, tmp_path) as (url, _):
        options = [f"--kubeconfig={api.kubeconfig}", f"--prometheus={url}", "--app=trained/chat", "--json"]
        (outcome,) = json.loads(apportion("train", "--from-prometheus=22h", *options).stdout)["apps"]
    model = json.loads(api.kubectl("get", "scalingmodel", "-n", "trained", outcome["model"], "-o", "json"))
    api.kubectl("delete", "namespace", "trained", "--wait=false")
    assert model["spec"]["appRef"]["name"] == "chat"
    assert outcome["evidence"]["passed"] == (outcome["outcome"] == "Promoted")
