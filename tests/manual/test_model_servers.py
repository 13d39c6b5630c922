"""The page on model servers, followed on a cluster of its own, whose nodes offer GPUs."""

import re

import pytest
import yaml

from apportion_loadgen.cluster.local import local_cluster
from support.cluster import Local, install_crds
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
        own = {"http://prometheus.monitoring:9090": local.prometheus.url, "15s": "2s", "60s": "8s", "=1m": "=4s"}
        for file in (tmp_path / "examples" / "model-servers").iterdir():
            file.write_text(re.sub("|".join(own), lambda match: own[match[0]], file.read_text()))
        yield shell


def test_every_block_of_the_page_does_what_it_says(shell):
    cluster = Local(shell.local)
    install_crds(cluster)
    models = Team(cluster, InstalledOperator(cluster), "models")
    models.operator.install()
    shell.run(PAGE, "Start two models")

    declared = [
        found["spec"] for found in yaml.safe_load_all((shell.folder / "examples/model-servers/4-apps.yaml").read_text())
    ]
    for fragment, spec in zip(
        yaml.safe_load_all(shell.text(PAGE, "Say what they are worth", "yaml")), declared[:3], strict=True
    ):
        assert fragment.items() <= spec.items()

    shell.run(PAGE, "Watch in Shadow mode")
    models.until(lambda: models.status("chat")["decision"] and models.status("internal")["decision"])
    models.ticks(20, "gpus")
    until(lambda: models.status("chat")["decision"]["learnedReplica"], 300)
    text = shell.run(PAGE, "Watch in Shadow mode", number=1).stdout
    assert "0 errors" in text
    assert "Learned" in text
    assert re.search("chat-between-tokens .* binds", text)
    assert models.scalings("chat") == models.scalings("internal") == []

    shell.run(PAGE, "Hand them over")
    models.wait_for_reason("chat", "Active")
    shell.run(PAGE, "Hand them over", number=1)
    until(lambda: models.ready("chat") >= 4, 300, models.describe)
    text = shell.run(PAGE, "Hand them over", number=2).stdout
    assert "worth more to models/chat" in text
    assert re.search(r"\+1 +nvidia.com/gpu 40 .* models/\w+ \+", text), text

    models.kubectl("set", "env", "deploy/chat-traffic", "PROMPT_TOKENS=240")
    until(lambda: models.ready("internal") >= 5, 420, models.describe)
    assert shell.ran == COVERS
