"""The page on model servers, followed on a cluster of its own, whose nodes offer GPUs."""

import re

import pytest

from apportion_loadgen.cluster.local import local_cluster
from support.cluster import Local, install_crds
from support.custom_kinds import install_scaled_objects
from support.installed import InstalledOperator
from support.manual import Shell, blocks_of
from support.team import Team
from support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

PAGE = "model-servers.md"
COVERS = blocks_of(PAGE)
NODES = {f"gpu-{number}": {"nvidia.com/gpu.present": "true"} for number in range(4)}


@pytest.fixture
def shell(tmp_path):
    with local_cluster(node_labels=NODES, node_gpus=8) as local:
        shell = Shell(tmp_path, local)
        servers = tmp_path / "examples" / "model-servers" / "1-servers.yaml"
        servers.write_text(servers.read_text().replace("--startup=1m", "--startup=4s"))
        yield shell


def test_every_block_of_the_page_does_what_it_says(shell):
    cluster = Local(shell.local)
    install_crds(cluster)
    install_scaled_objects(cluster)
    models = Team(cluster, InstalledOperator(cluster), "models")
    models.operator.install()
    shell.run(PAGE, "Before you start")
    shell.run(PAGE, "If you have no servers to try it on")
    shell.save_pool(PAGE, "Describe the pool of GPUs", "gpus.yaml", "2s", "8s")
    shell.run(PAGE, "Convert the ScaledObjects")
    assert "preset: vllm" in shell.script("cat chat.yaml").stdout

    until(lambda: shell.run(PAGE, "Watch in Shadow mode", code=None).returncode == 0, pause_seconds=5)
    models.until(lambda: models.status("chat")["decision"] and models.status("internal")["decision"])
    models.ticks(20, "gpus")
    until(lambda: models.status("chat")["decision"]["learnedReplica"], 300)
    assert "0 errors" in shell.script("apportion check").stdout
    text = shell.run(PAGE, "Watch in Shadow mode", number=1).stdout
    assert "Learned" in text
    assert re.search("chat-between-tokens .* binds", text)
    assert models.scalings("chat") == models.scalings("internal") == []

    shell.run(PAGE, "Hand them over")
    models.wait_for_reason("chat", "Active")
    shell.run(PAGE, "Hand them over", number=1)
    shell.run(PAGE, "See GPUs change hands")
    until(lambda: models.ready("chat") >= 4, 300, models.describe)
    text = shell.run(PAGE, "See GPUs change hands", number=1).stdout
    assert "worth more to models/chat" in text
    assert re.search(r"\+1 +nvidia.com/gpu 40 .* models/\w+ \+", text), text

    models.kubectl("set", "env", "deploy/chat-traffic", "PROMPT_TOKENS=240")
    until(lambda: models.ready("internal") >= 5, 420, models.describe)
    report = shell.run(PAGE, "Read last hour's report", operator_pod=models.operator.pods()[0]).stdout
    assert re.search("models/internal was short .* while models/chat had the capacity", report), report
    shell.run(PAGE, "Take them back")
    models.wait_for_reason("chat", "Shadow")
    assert shell.ran == COVERS
