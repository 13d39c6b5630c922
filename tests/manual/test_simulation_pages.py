"""The pages on traces and the simulator, which need no cluster."""

import pytest
import yaml

from support.cluster import ROOT
from support.manual import Shell, blocks_of
from support.simulated_servers import server_documents

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

COVERS = blocks_of("traces.md", "simulation.md", "scenarios.md", "policies.md")


def test_every_block_of_the_pages_on_simulating_does_what_it_says(tmp_path):
    shell = Shell(tmp_path)
    simulate_and_read_traces(shell)
    simulate_a_model_server(shell)
    assert shell.ran == COVERS


def simulate_and_read_traces(shell):
    rows = "".join(f"{60 * minute},{100 + minute % 7},5\n" for minute in range(130))
    (shell.folder / "grafana.csv").write_text(f"time,checkout,search\n{rows}")
    for name in ("shop.csv", "checkout.csv"):
        (shell.folder / name).write_text("time,rate\n" + rows.replace(",5\n", "\n"))
    assert '"points": 130' in shell.run("traces.md", "See how a file is read").stdout

    resources = [(ROOT / "examples" / name).read_text() for name in ("2-pool.yaml", "3-checkout.yaml")]
    scenario = shell.text("scenarios.md", "A first scenario", "yaml", {"24h": "1h"})
    (shell.folder / "shop.yaml").write_text("---\n".join([scenario, *resources]).replace('"1"', '"20"'))
    assert "hpa-tuned" in shell.run("simulation.md", "Run a simulation").stdout
    assert 'class="chart"' in (shell.folder / "shop.html").read_text()

    documents = list(yaml.safe_load_all((shell.folder / "shop.yaml").read_text()))
    for addition in yaml.safe_load_all(shell.text("scenarios.md", "Rented nodes", "yaml")):
        next(found for found in documents if found["kind"] == addition["kind"])["spec"].update(addition["spec"])
    (shell.folder / "rented.yaml").write_text(yaml.safe_dump_all(documents))
    assert "rentedCost" in shell.script("apportion simulate rented.yaml --policy queueing --json").stdout

    scenario, *others = yaml.safe_load_all((shell.folder / "shop.yaml").read_text())
    scenario["spec"]["workloads"] = yaml.safe_load(shell.text("scenarios.md", "Details", "yaml"))
    (shell.folder / "detailed.yaml").write_text(yaml.safe_dump_all([scenario, *others]))
    assert "queueing" in shell.script("apportion simulate detailed.yaml --policy queueing --engine request").stdout

    (shell.folder / "benchmarks").symlink_to(ROOT / "benchmarks")
    swaps = {"--jobs 2": "--apps 2", "zoo.py": "zoo.py --train-hours 1 --test-hours 1"}
    assert "REPLICA-HOURS" in shell.run("policies.md", "The zoo", swaps).stdout


def simulate_a_model_server(shell):
    (shell.folder / "chat.csv").write_text("".join(f"{60 * minute},5\n" for minute in range(10)))
    (shell.folder / "tokens.csv").write_text("input_tokens,output_tokens\n400,50\n2000,300\n")
    workloads = yaml.safe_load(shell.text("scenarios.md", "Model servers", "yaml"))
    (shell.folder / "chat.yaml").write_text(yaml.safe_dump_all(server_documents(10, scenario={"workloads": workloads})))
    assert "GPU-HOURS" in shell.script("apportion simulate chat.yaml --policy queueing").stdout
