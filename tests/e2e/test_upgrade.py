"""From the last release to this code, by the manual's steps, with everything that the release left in the cluster."""

import json
import time

import pytest

from apportion_models.units import seconds_of
from support.cluster import ROOT, SYSTEM, install_crds
from support.last_release import LastRelease
from support.recipes import commands_in
from support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

MODEL, ROUTER = "released-model", "released-router"
REPLICAS = {"checkout": 2, "reports": 4}


@pytest.fixture
def release(team, tmp_path):
    yield LastRelease(team, tmp_path)
    install_crds(team.cluster)  # A failure may have left the release's, or none.


def in_pod(team, *arguments):
    """What the command of the running operator's version prints."""
    return json.loads(team.cluster.exec(SYSTEM, team.operator.pods()[0], "apportion", *arguments, "--json"))


def exported(team, log="transitions"):
    return in_pod(team, "export", f"--pool={team.name}", *["--jobs"] * (log == "jobs"))[log]


def logged_row(team, matches, log="transitions"):
    """Each look starts a process, so it does not look often."""
    return until(lambda: next(filter(matches, exported(team, log)), None), context=team.describe, pause_seconds=3)


def run_job(team, name):
    team.kubectl("create", "job", name, "--from=cronjob/invoices")
    team.until(lambda: team.get(f"jobs/{name}")["status"]["succeeded"])
    return logged_row(team, lambda row: row["job"] == name and row["outcome"], "jobs")


def decided_by_model(row):
    return row["model"] == MODEL and row["controlled"]


def replica_hours(rows, app):
    return sum(row["replicas"] * row["intervalSeconds"] for row in rows if row["app"] == app) / 3600


def report_of_all_logged_hours(team):
    """The report's rows by app, or None if it lacks replica-hours that the log held just before."""
    logged = exported(team)
    rows = {row["name"].removeprefix(f"{team.name}/"): row for row in in_pod(team, "report", "--since=1h")["rows"]}
    return rows if all(rows[app]["replicaHours"] >= 0.95 * replica_hours(logged, app) for app in REPLICAS) else None


def put_to_work(team, release):
    """Its examples, Active, with a model of each kind in charge."""
    release.install()
    for text in (*release.examples("*.yaml"), *release.examples("more/jobs.yaml")):
        team.cluster.kubectl("apply", "-f", "-", stdin=text)
    team.patch("cronjob/invoices", suspend=True)
    for app, replicas in REPLICAS.items():
        team.patch(f"mapp/{app}", mode="Active", maxReplicas=replicas)
    team.until(lambda: {app: team.ready(app) for app in REPLICAS} == REPLICAS)

    row = logged_row(team, lambda row: row["app"] == "checkout")
    curve = team.get("slacurve/interactive")["spec"]
    team.cluster.apply([release.scaling_model(MODEL, row, curve), release.routing_model(ROUTER)])
    team.wait_for_reason("checkout", "Promoted", "ModelActive")
    team.wait_for_reason(ROUTER, "Active", kind="routingmodel")
    assert run_job(team, "before")["model"] == ROUTER
    logged_row(team, decided_by_model)


def upgrade(team):
    apply_crds, upgrade_release = commands_in("upgrading.md")
    team.operator.follow([apply_crds, [*upgrade_release, "--set=image.tag=dev", "--wait"]])


def test_the_last_releases_store_models_and_manifests_work_after_an_upgrade(team, release, monkeypatch):
    monkeypatch.chdir(ROOT)
    put_to_work(team, release)
    before = {log: exported(team, log) for log in ("transitions", "jobs")}
    assert "kind" not in before["transitions"][0], "The release's own code did not run."
    pods = {pod["metadata"]["uid"] for pod in team.items("pods")}

    upgrade(team)
    upgraded_at = time.time()
    team.wait_for_transitions(2)
    assert pods <= {pod["metadata"]["uid"] for pod in team.items("pods")}
    for log, rows in before.items():
        assert rows == [{key: row[key] for key in rows[0]} for row in exported(team, log)[: len(rows)]]

    # The operator adds the older rows up in the background.
    reported = until(lambda: report_of_all_logged_hours(team), context=team.describe, pause_seconds=3)
    hours_so_far = (time.time() - seconds_of(before["transitions"][0]["time"])) / 3600
    for app, replicas in REPLICAS.items():
        assert reported[app]["replicaHours"] <= replicas * hours_so_far
        assert reported[app]["cost"] > 0

    # Conditions outlast an operator, so only new rows show that the models are still in charge.
    logged_row(team, lambda row: decided_by_model(row) and seconds_of(row["time"]) > upgraded_at)
    assert run_job(team, "after")["model"] == ROUTER
    team.patch("mapp/reports", maxReplicas=5)
    team.patch("mapp/checkout", maxReplicas=4)
    team.kubectl("scale", "deploy/traffic", "--replicas=3")
    team.until(lambda: team.ready("checkout") > 2 and team.ready("reports") == 5)
    for text in (*release.examples("*.yaml"), *release.examples("more/*.yaml")):
        team.cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=text)
