"""The manual, followed from a cluster that has only HPAs to the uninstall. Each step builds on the one before."""

import asyncio
import json
import re
import subprocess
import threading
import time
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from apportion_loadgen.cluster.local import local_cluster
from apportion_loadgen.cluster.processes import reserve_port
from apportion_loadgen.workloads import batch_container, web_container, workload
from support.cluster import ROOT, SYSTEM, Local
from support.cpu_metrics import busy_workers, cpu_metrics
from support.history import versions_of
from support.installed import InstalledOperator
from support.manual import BLOCKS, PAGES, Shell, blocks_of, covered_by
from support.nodes import node_page
from support.scraped import scraped
from support.simulated_servers import server_documents
from support.specs import APP, SITE, batch, resource
from support.team import Team
from support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

RATES = {"checkout": 22, "search": 30}
# The HPAs' target is so low that they run this many.
MOST = {"checkout": 7, "search": 2}
# The controller manager's five-minute scale-down window stays as it is.
HPA_FLAGS = {
    f"horizontal-pod-autoscaler-{name}": "2s"
    for name in ("sync-period", "cpu-initialization-period", "initial-readiness-delay")
}
ELSEWHERE = {
    ("README.md", "Apportion", "sh", 0),  # tests/demo, and the tests themselves.
    *blocks_of("recipes.md", "runbook.md"),  # The two test_recipes.py.
    ("operations.md", "A damaged store", "sh", 0),  # Below, without the container that it needs.
}


@contextmanager
def served_cpu(local):
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    served = cpu_metrics(local, busy_workers(local.prometheus.url))
    asyncio.run_coroutine_threadsafe(stack.enter_async_context(served), loop).result()
    try:
        yield
    finally:
        # An API that is registered but dead keeps namespaces from being deleted.
        local.kubectl("delete", "apiservice/v1beta1.metrics.k8s.io")
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


@pytest.fixture
def shell(tmp_path_factory):
    with local_cluster(controller_flags=HPA_FLAGS) as local:
        shell = Shell(tmp_path_factory.mktemp("checkout"), local)
        shell.env["PROMETHEUS"] = local.prometheus.url
        pool = shell.folder / "examples" / "2-pool.yaml"
        own = {"http://prometheus.monitoring:9090": local.prometheus.url, '"1"': '"20"', "15s": "1s", "60s": "4s"}
        pool.write_text(re.sub("|".join(own), lambda match: own[match[0]], pool.read_text()))
        yield shell


def test_every_block_of_the_manual_does_what_it_says(shell, postgresql, tmp_path):
    cluster = Local(shell.local)
    shop = Team(cluster, InstalledOperator(cluster), "shop")
    go_from_hpas_to_active_and_back_while_ready_pods_never_drop(shell, shop)
    drop_replicas_from_a_manifest_carelessly_and_as_told(shell, shop, 0, [])
    drop_replicas_from_a_manifest_carelessly_and_as_told(shell, shop, 1, ["--server-side"])
    price_the_next_node(shell, shop)
    pause_pin_and_export(shell, shop)
    apply_the_fragments_of_manifests(shell, shop)
    train_on_too_short_a_log(shell, shop)
    add_a_standby_and_route_jobs(shell, shop, postgresql)
    generate_load(shell, shop, tmp_path)
    simulate_and_read_traces(shell)
    simulate_a_model_server(shell)
    uninstall_and_install_the_package(shell, shop)
    here = Path(__file__)
    beside = covered_by(set(here.parent.glob("test_*.py")) - {here})
    assert blocks_of(*(page.name for page in PAGES)) - ELSEWHERE - beside == shell.ran


def go_from_hpas_to_active_and_back_while_ready_pods_never_drop(shell, shop):
    for name, rate in RATES.items():
        shop.workload(name, 1, web_container(["--workers=2", "--service-time=40ms"]), cpu="1")
        shop.traffic(name, f"--rate={rate}")
        shop.kubectl("autoscale", f"deploy/{name}", "--min=1", f"--max={MOST[name]}", "--cpu=4%")
    with served_cpu(shell.local), shop.history("deploy") as history:
        until(lambda: all(shop.ready(name) == MOST[name] for name in RATES))
        swaps = {"http://127.0.0.1:9090": shell.local.prometheus.url, "--since 7d": "--since 10m"}

        def backtested():
            done = shell.run("README.md", "See what it would have done last week", swaps, code=None)
            attempts.append(done.stdout + done.stderr)
            return done.returncode == 0 and done.stdout.count("Replayed") == 2 and done

        attempts = []
        done = until(backtested, 500, lambda: attempts[-1], pause_seconds=20)
        assert "0 errors" in done.stdout
        assert "500ms" in done.stderr
        assert "shop/checkout" in (shell.folder / "week.html").read_text()
        assert "apportion" not in shell.local.kubectl("get", "crds")
        shell.run("adopting.md", "Import")

        assert "Shadow" in shell.run("README.md", "Install it, in Shadow mode").stdout
        shop.until(lambda: "decision" in shop.status("checkout"))
        shop.ticks(10, "shared")
        assert shop.scalings("checkout") == []

        shell.run("README.md", "Hand an app over, and take it back")
        shop.wait_for_reason("checkout", "Active")
        # The count that it found stays, though it wants fewer. And it is Apportion that scales now.
        shop.wait_for_reason("checkout", "ScaleDownBehavior", "Limited")
        shop.patch("mapp/checkout", minReplicas=8, maxReplicas=8)
        shop.until(lambda: shop.ready("checkout") == 8)
        saved = shell.folder / "checkout-hpa.yaml"
        saved.write_text(saved.read_text().replace("maxReplicas: 7", "maxReplicas: 8"))

        shell.run("README.md", "Hand an app over, and take it back", number=1)
        shop.wait_for_reason("checkout", "Shadow")
        shop.wait_for_reason("checkout", "ValidMetricFound", "ScalingActive", "hpa")
        shop.ticks(10, "shared")
        changes = history.complete()
    for name, most in MOST.items():
        counts = [found["status"].get("readyReplicas", 0) for found in versions_of(changes, "deploy", name)]
        assert counts == sorted(counts)
        assert counts[-1] >= most


def drop_replicas_from_a_manifest_carelessly_and_as_told(shell, shop, number, flags):
    file = shell.folder / "deployment.yaml"
    for name, expected in (("careless", 1), ("careful", 3)):
        manifest = workload("shop", name, 3, batch_container(), cpu="1m")
        shop.cluster.kubectl("apply", *flags, "-f", "-", stdin=json.dumps(manifest))
        del manifest["spec"]["replicas"]
        file.write_text(yaml.safe_dump(manifest))
        if name == "careful":
            swaps = {"checkout": name} if number else {}
            shell.run("adopting.md", "Before Active: stop declaring `replicas`", swaps, number)
        shop.kubectl("apply", *flags, "-f", file)
        assert shop.replicas(name) == expected
        shop.kubectl("delete", "-f", file)


def price_the_next_node(shell, shop):
    shop.workload("reports", 1, cpu="4")
    shop.manage("reports", batch((0, 0), (10, 10)), poolRef={"name": "shared"}, mode="Shadow")
    shop.until(lambda: "It wants 10" in shop.condition("reports", "Limited").get("message", ""))
    text = shell.run("operations.md", "Pricing the next node").stdout
    assert re.search(r"\+1 +cpu 28 +\+2.00 +\+0.32 +shop/reports \+2\n", text), text
    assert "shop/reports hurts first" in text
    (plan,) = json.loads(shop.cluster.apportion("plan", "--json").stdout)["pools"]
    assert (plan["step"], plan["firstToHurt"]["app"]) == ({"cpu": "2"}, "shop/reports")
    # A replica of 4 cores earns 1 and costs 0.16.
    marginal = shop.operator.metric("apportion_pool_marginal_value", pool="shared", resource="cpu")
    assert marginal == pytest.approx(0.84 / 4, rel=0.01)
    shop.kubectl("delete", "mapp/reports", "deploy/reports")


def pause_pin_and_export(shell, shop):
    assert shell.run("operations.md", "Pause and pin").stdout.count("annotated") == 3
    shell.run("operations.md", "The transition log", operator_pod=shop.operator.pods()[0])
    assert ",shared,shop,checkout," in (shell.folder / "transitions.csv").read_text()


def apply_the_fragments_of_manifests(shell, shop):
    headings = ("Metrics and presets", "Leaving requests out", "Failures")
    metrics = [form for heading in headings for form in yaml.safe_load_all(shell.text("metrics.md", heading, "yaml"))]
    documents = [resource("ManagedApp", f"form{number}", APP | form, "shop") for number, form in enumerate(metrics)]
    (heading,) = (key[1] for key in BLOCKS if key[0::2] == ("routing.md", "yaml") and key[1] != "Routing Jobs")
    documents.append(resource("PlacementSite", "gpu", SITE | yaml.safe_load(shell.text("routing.md", heading, "yaml"))))
    job, addition = shop.job("added"), yaml.safe_load(shell.text("routing.md", "Routing Jobs", "yaml"))
    documents.append(job | {part: job[part] | addition[part] for part in addition})
    curve, workers = yaml.safe_load_all(shell.text("queues.md", "Queue workers", "yaml"))
    documents += [resource("SLACurve", "waits", curve, "shop"), resource("ManagedApp", "queue", APP | workers, "shop")]
    schedules = yaml.safe_load(shell.text("schedules.md", "Schedules", "yaml"))
    documents.append(resource("ManagedApp", "scheduled", APP | schedules, "shop"))
    flags = ("--dry-run=server", "--validate=strict", "-f", "-")
    assert shop.cluster.kubectl("apply", *flags, stdin=yaml.safe_dump_all(documents)).count("created") == 10


def train_on_too_short_a_log(shell, shop):
    done = shell.run("training.md", "Starting from history", {"7d": "10m"}, code=2)
    assert re.search("shop/checkout: .*log", done.stderr)
    swaps = {"apportion train ": "apportion train --skips-ok ", "--reset-then": "--wait --reset-then"}
    upgrade, _, rest = shell.text("training.md", "Training", "sh", swaps).partition("kubectl")
    shell.script(upgrade)
    assert "Skipped" in shell.script(f"kubectl{rest}", operator_pod=shop.operator.pods()[0]).stdout


def add_a_standby_and_route_jobs(shell, shop, postgresql):
    shell.env["DATABASE"] = shell.env["APPORTION_STORE"] = postgresql.url(postgresql.new_database())
    shell.run("install.md", "A standby")
    assert shop.cluster.api.get("deploy/apportion", SYSTEM)["status"]["readyReplicas"] == 2

    create, _, look = shell.text("routing.md", "Routing Jobs", "sh").partition("kubectl get")
    shell.script(create)
    until(lambda: ",invoices-now," in shell.script(f"kubectl get{look}").stdout)

    stored = json.loads((ROOT / "tests" / "data" / "routing_model_v1.json").read_text())["Constrained"]["spec"]
    shop.cluster.apply([resource("RoutingModel", "shared-1", stored | {"poolRef": {"name": "shared"}})])
    shell.env["MODEL"] = "shared-1"
    (heading,) = (key[1] for key in BLOCKS if key[0::2] == ("routing.md", "sh") and key[1] != "Routing Jobs")
    shell.run("routing.md", heading)
    assert shop.get("capacitypool/shared")["spec"]["pinnedRoutingModel"] == "hand-index"


def generate_load(shell, shop, tmp_path):
    port = reserve_port()
    heading = "Real load"
    ready = f"trap 'kill $!' EXIT; until (: < /dev/tcp/127.0.0.1/{port}) 2> /dev/null; do sleep 0.1; done"
    swaps = {
        "8080": str(port),
        " &\n": f" --port {port} &\n{ready}\n",
        "1m": "2s",
        "--think 1s": "--think 1s --duration 2s",
    }
    assert shell.run("simulation.md", heading, swaps).stdout.count("p95") == 2

    swaps = {"10m": "6s", "24h": "3s --step 1s", "8Gi": "4Mi"}
    submit, record, replay = shell.text("simulation.md", heading, "sh", swaps, 1).splitlines()
    shell.script(submit)
    assert shop.cluster.api.items("jobs", "default")
    with scraped(lambda: node_page({"node": "spot-1"}, 0.05, 2.5e8, time.time()), tmp_path) as prometheus:
        shell.env["URL"], recording = prometheus.url, shell.folder / "load.csv"
        until(lambda: shell.script(record, code=None) and recording.read_text().count(",spot,5.00,25.00,") == 3)
    shell.script(replay)


def simulate_and_read_traces(shell):
    rows = "".join(f"{60 * minute},{100 + minute % 7},5\n" for minute in range(130))
    (shell.folder / "grafana.csv").write_text(f"time,checkout,search\n{rows}")
    for name in ("shop.csv", "checkout.csv"):
        (shell.folder / name).write_text("time,rate\n" + rows.replace(",5\n", "\n"))
    assert '"points": 130' in shell.run("traces.md", "Trace files").stdout

    resources = [(ROOT / "examples" / name).read_text() for name in ("2-pool.yaml", "3-checkout.yaml")]
    scenario = shell.text("simulation.md", "Scenarios", "yaml", {"24h": "1h"})
    (shell.folder / "shop.yaml").write_text("---\n".join([scenario, *resources]).replace('"1"', '"20"'))
    assert "hpa-tuned" in shell.run("simulation.md", "Simulating").stdout
    assert 'class="chart"' in (shell.folder / "shop.html").read_text()

    documents = list(yaml.safe_load_all((shell.folder / "shop.yaml").read_text()))
    for addition in yaml.safe_load_all(shell.text("simulation.md", "Rented nodes", "yaml")):
        next(found for found in documents if found["kind"] == addition["kind"])["spec"].update(addition["spec"])
    (shell.folder / "rented.yaml").write_text(yaml.safe_dump_all(documents))
    assert "rentedCost" in shell.script("apportion simulate rented.yaml --policy queueing --json").stdout

    scenario, *others = yaml.safe_load_all((shell.folder / "shop.yaml").read_text())
    scenario["spec"]["workloads"] = yaml.safe_load(shell.text("simulation.md", "Details", "yaml"))
    (shell.folder / "detailed.yaml").write_text(yaml.safe_dump_all([scenario, *others]))
    assert "queueing" in shell.script("apportion simulate detailed.yaml --policy queueing --engine request").stdout

    (shell.folder / "benchmarks").symlink_to(ROOT / "benchmarks")
    swaps = {"--jobs 2": "--apps 2", "zoo.py": "zoo.py --train-hours 1 --test-hours 1"}
    assert "REPLICA-HOURS" in shell.run("simulation.md", "The zoo", swaps).stdout


def simulate_a_model_server(shell):
    (shell.folder / "chat.csv").write_text("".join(f"{60 * minute},5\n" for minute in range(10)))
    (shell.folder / "tokens.csv").write_text("input_tokens,output_tokens\n400,50\n2000,300\n")
    workloads = yaml.safe_load(shell.text("simulation.md", "Model servers", "yaml"))
    (shell.folder / "chat.yaml").write_text(yaml.safe_dump_all(server_documents(10, scenario={"workloads": workloads})))
    assert "GPU-HOURS" in shell.script("apportion simulate chat.yaml --policy queueing").stdout


def uninstall_and_install_the_package(shell, shop):
    before = shop.replicas("checkout")
    shell.run("install.md", "Uninstalling")
    assert shop.replicas("checkout") == before
    assert "apportion" not in shell.local.kubectl("get", "crds")
    assert "deployed" in shell.run("install.md", "The package").stdout


def test_the_command_for_a_damaged_store_moves_all_three_of_its_files(tmp_path):
    page = next(page for page in PAGES if page.name == "operations.md")
    script = re.search(r"### A damaged store.*?sh -c '(.*?)'", page.read_text(), re.DOTALL)[1]
    files = {"apportion.db", "apportion.db-wal", "apportion.db-shm"}
    for name in files:
        (tmp_path / name).touch()
    subprocess.run(["sh", "-c", script.replace("/var/lib/apportion", ".")], cwd=tmp_path, check=True)
    assert {file.name for file in (tmp_path / "damaged").iterdir()} == files
