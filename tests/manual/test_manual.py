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
from apportion_loadgen.workloads import batch_container, workload
from support.cluster import ROOT, SYSTEM, Local
from support.cpu_metrics import busy_workers, cpu_metrics
from support.history import versions_of
from support.installed import InstalledOperator
from support.manual import PAGES, Shell, blocks_of, covered_by
from support.nodes import node_page
from support.scraped import scraped
from support.specs import APP, SITE, resource
from support.team import Team
from support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

TUTORIAL = "tutorial.md"
# The HPA's maximum. Its target is set so low that it runs this many.
MOST = 6
# The controller manager's five-minute scale-down window stays as it is.
HPA_FLAGS = {
    f"horizontal-pod-autoscaler-{name}": "2s"
    for name in ("sync-period", "cpu-initialization-period", "initial-readiness-delay")
}
ELSEWHERE = {
    ("README.md", "Apportion", "sh", 0),  # tests/demo, and the tests themselves.
    *blocks_of("recipes.md", "upgrading.md"),  # The two test_recipes.py.
    ("store.md", "A damaged store", "sh", 0),  # Below, without the container that it needs.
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
        pool = shell.folder / "examples" / "2-pool.yaml"
        own = {"http://prometheus.monitoring:9090": local.prometheus.url, '"1"': '"20"', "15s": "1s", "60s": "4s"}
        pool.write_text(re.sub("|".join(own), lambda match: own[match[0]], pool.read_text()))
        yield shell


def test_every_block_of_the_manual_does_what_it_says(shell, postgresql, tmp_path):
    cluster = Local(shell.local)
    shop = Team(cluster, InstalledOperator(cluster), "shop")
    follow_the_tutorial_while_ready_pods_never_drop(shell, shop)
    drop_replicas_from_a_manifest_carelessly_and_as_told(shell, shop, 0, [])
    drop_replicas_from_a_manifest_carelessly_and_as_told(shell, shop, 1, ["--server-side"])
    price_the_next_node(shell, shop)
    pause_pin_and_export(shell, shop)
    apply_the_fragments_of_manifests(shell, shop)
    train_on_too_short_a_log(shell, shop)
    add_a_standby_and_route_jobs(shell, shop, postgresql)
    generate_load(shell, shop, tmp_path)
    uninstall_and_install_the_package(shell, shop)
    here = Path(__file__)
    beside = covered_by(set(here.parent.glob("test_*.py")) - {here})
    assert blocks_of(*(page.name for page in PAGES)) - ELSEWHERE - beside == shell.ran


def follow_the_tutorial_while_ready_pods_never_drop(shell, shop):
    sample = shell.folder / "examples" / "tutorial" / "checkout.yaml"
    sample.write_text(sample.read_text().replace("averageUtilization: 60", "averageUtilization: 4"))
    shell.run(TUTORIAL, "Before you start")
    shell.run(TUTORIAL, "If you have no app to try it on")
    with served_cpu(shell.local), shop.history("deploy") as history:
        until(lambda: shop.ready("checkout") == MOST)
        import_check_and_backtest_with_nothing_installed(shell)
        go_from_shadow_to_active_and_back(shell, shop)
        changes = history.complete()
    counts = [found["status"].get("readyReplicas", 0) for found in versions_of(changes, "deploy", "checkout")]
    assert counts == sorted(counts)
    assert counts[-1] > MOST


def import_check_and_backtest_with_nothing_installed(shell):
    shell.save_pool(TUTORIAL, "Describe the pool", "pool.yaml", "1s", "4s")
    shell.run(TUTORIAL, "Convert the HPA")
    assert "latency: 250ms" in shell.script("cat apps.yaml").stdout

    def backtested():
        done = shell.run(TUTORIAL, "Replay last week", {"--since 7d": "--since 10m"}, code=None)
        attempts.append(done.stdout + done.stderr)
        return done.returncode == 0 and "Replayed" in done.stdout

    attempts = []
    until(backtested, 500, lambda: attempts[-1], pause_seconds=20)
    assert "shop/checkout" in (shell.folder / "week.html").read_text()
    advice = shell.run(TUTORIAL, "Check it against your metrics").stdout
    assert "0 errors" in advice
    curve, app = yaml.safe_load_all((shell.folder / "apps.yaml").read_text())
    app["spec"] |= yaml.safe_load(re.search(r"Use this as spec.metrics:\n((?: {4}.*\n)+)", advice)[1])
    (shell.folder / "apps.yaml").write_text(yaml.safe_dump_all([curve, app]))
    assert "Use this" not in shell.run(TUTORIAL, "Check it against your metrics").stdout
    assert "apportion" not in shell.local.kubectl("get", "crds")
    shell.run("adopting.md", "Import")


def go_from_shadow_to_active_and_back(shell, shop):
    shell.run(TUTORIAL, "Install the operator")
    shop.until(lambda: "decision" in shop.status("checkout"))
    shop.ticks(10, "shared")
    assert "Shadow" in shell.run(TUTORIAL, "Watch it in Shadow mode").stdout
    assert "Advised" in shell.run(TUTORIAL, "Watch it in Shadow mode", number=1).stdout
    assert shop.scalings("checkout") == []

    shell.run(TUTORIAL, "Hand the app over")
    shop.wait_for_reason("checkout", "Active")
    # The count that it found stays, though it wants fewer.
    shop.wait_for_reason("checkout", "ScaleDownBehavior", "Limited")
    assert "Active" in shell.run(TUTORIAL, "Hand the app over", number=1).stdout
    report = shell.run(TUTORIAL, "Read last hour's report", operator_pod=shop.operator.pods()[0]).stdout
    assert re.search(r"^shop/checkout +\d", report, re.MULTILINE), report
    assert "shop/checkout" in shell.run("report.md", "Get a report", operator_pod=shop.operator.pods()[0]).stdout
    assert (shell.folder / "report.html").read_text().startswith("<!doctype html>")

    # It is Apportion that scales now.
    shop.patch("mapp/checkout", minReplicas=MOST + 1, maxReplicas=MOST + 1)
    shop.until(lambda: shop.ready("checkout") == MOST + 1)
    saved = shell.folder / "checkout-hpa.yaml"
    saved.write_text(saved.read_text().replace(f"maxReplicas: {MOST}", f"maxReplicas: {MOST + 1}"))

    shell.run(TUTORIAL, "Take the app back")
    shop.wait_for_reason("checkout", "Shadow")
    shop.wait_for_reason("checkout", "ValidMetricFound", "ScalingActive", "hpa")
    shop.ticks(10, "shared")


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
    (shell.folder / "reports.yaml").write_text(shell.text("batch-apps.md", "Declare one", "yaml"))
    shell.run("batch-apps.md", "Declare one")
    shop.until(lambda: "It wants 10" in shop.condition("reports", "Limited").get("message", ""))
    assert "Advised 4 replicas" in shell.run("batch-apps.md", "Declare one", number=1).stdout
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
    shell.run("store.md", "The transition log", operator_pod=shop.operator.pods()[0])
    assert ",shared,shop,checkout," in (shell.folder / "transitions.csv").read_text()


def apply_the_fragments_of_manifests(shell, shop):
    headings = ("Metrics and presets", "Leaving requests out", "Failures")
    metrics = [form for heading in headings for form in yaml.safe_load_all(shell.text("metrics.md", heading, "yaml"))]
    documents = [resource("ManagedApp", f"form{number}", APP | form, "shop") for number, form in enumerate(metrics)]
    load = yaml.safe_load(shell.text("job-placement.md", "Where the load comes from", "yaml"))
    documents.append(resource("PlacementSite", "gpu", SITE | load))
    job, addition = shop.job("added"), yaml.safe_load(shell.text("routing.md", "Mark the Job", "yaml"))
    documents.append(job | {part: job[part] | addition[part] for part in addition})
    documents += yaml.safe_load_all(shell.text("web-apps.md", "What the two resources say", "yaml"))
    schedules = yaml.safe_load(shell.text("schedules.md", "Schedules", "yaml"))
    documents.append(resource("ManagedApp", "scheduled", APP | schedules, "shop"))
    flags = ("--dry-run=server", "--validate=strict", "-f", "-")
    assert shop.cluster.kubectl("apply", *flags, stdin=yaml.safe_dump_all(documents)).count("created") == 10


def train_on_too_short_a_log(shell, shop):
    done = shell.run("training.md", "Starting from history", {"7d": "10m"}, code=2)
    assert re.search("shop/checkout: .*log", done.stderr)
    swaps = {"apportion train ": "apportion train --skips-ok ", "--reset-then": "--wait --reset-then"}
    upgrade, _, rest = shell.text("training.md", "Turn on the trainer", "sh", swaps).partition("kubectl")
    shell.script(upgrade)
    assert "Skipped" in shell.script(f"kubectl{rest}", operator_pod=shop.operator.pods()[0]).stdout


def add_a_standby_and_route_jobs(shell, shop, postgresql):
    shell.env["DATABASE"] = shell.env["APPORTION_STORE"] = postgresql.url(postgresql.new_database())
    shell.run("install.md", "A standby")
    assert shop.cluster.api.get("deploy/apportion", SYSTEM)["status"]["readyReplicas"] == 2

    assert shell.text("routing.md", "Declare the sites", "yaml") in (ROOT / "examples/more/jobs.yaml").read_text()
    shell.run("routing.md", "Run it")
    until(lambda: ",invoices-now," in shell.run("routing.md", "The log").stdout)
    assert "chosen" in shell.run("routing.md", "See where it went").stdout

    stored = json.loads((ROOT / "tests" / "data" / "routing_model_v1.json").read_text())["Constrained"]["spec"]
    shop.cluster.apply([resource("RoutingModel", "shared-1", stored | {"poolRef": {"name": "shared"}})])
    shell.env["MODEL"] = "shared-1"
    shell.run("job-placement.md", "Manage the models")
    assert shop.get("capacitypool/shared")["spec"]["pinnedRoutingModel"] == "hand-index"


def generate_load(shell, shop, tmp_path):
    port = reserve_port()
    ready = f"trap 'kill $!' EXIT; until (: < /dev/tcp/127.0.0.1/{port}) 2> /dev/null; do sleep 0.1; done"
    swaps = {
        "8080": str(port),
        " &\n": f" --port {port} &\n{ready}\n",
        "1m": "2s",
        "--think 1s": "--think 1s --duration 2s",
    }
    assert shell.run("load-generator.md", "Send requests", swaps).stdout.count("p95") == 2

    swaps = {"10m": "6s", "24h": "3s --step 1s", "8Gi": "4Mi"}
    heading = "Submit Jobs and replay the load of nodes"
    submit, record, replay = shell.text("load-generator.md", heading, "sh", swaps).splitlines()
    shell.script(submit)
    assert shop.cluster.api.items("jobs", "default")
    with scraped(lambda: node_page({"node": "spot-1"}, 0.05, 2.5e8, time.time()), tmp_path) as prometheus:
        shell.env["URL"], recording = prometheus.url, shell.folder / "load.csv"
        until(lambda: shell.script(record, code=None) and recording.read_text().count(",spot,5.00,25.00,") == 3)
    shell.script(replay)


def uninstall_and_install_the_package(shell, shop):
    before = shop.replicas("checkout")
    shell.run("install.md", "Uninstalling")
    assert shop.replicas("checkout") == before
    assert "apportion" not in shell.local.kubectl("get", "crds")
    assert re.search(r"deployment.apps/apportion +1/1", shell.run("install.md", "Installing the operator").stdout)
    shell.run("install.md", "Uninstalling")
    assert "deployed" in shell.run("install.md", "The package").stdout


def test_the_command_for_a_damaged_store_moves_all_three_of_its_files(tmp_path):
    page = next(page for page in PAGES if page.name == "store.md")
    script = re.search(r"## A damaged store.*?sh -c '(.*?)'", page.read_text(), re.DOTALL)[1]
    files = {"apportion.db", "apportion.db-wal", "apportion.db-shm"}
    for name in files:
        (tmp_path / name).touch()
    subprocess.run(["sh", "-c", script.replace("/var/lib/apportion", ".")], cwd=tmp_path, check=True)
    assert {file.name for file in (tmp_path / "damaged").iterdir()} == files
