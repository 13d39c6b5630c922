"""`status` and `explain` on a real API server, as a status grows old and its operator stops."""

import json
import time

import yaml

from apportion_controller.clock import Clock
from apportion_controller.kube.client import Kube
from apportion_controller.runtime.lease import Lease
from apportion_models.units import timestamp
from support.command import apportion

HOUR = 3600


class SlowClock(Clock):
    def now(self):
        return time.time() - 3 * HOUR


def scale_five_hours_ago(team):
    team.pool(5)
    team.batch_app("app", 1)
    team.until(lambda: team.replicas("app") == 5)
    api, then = team.cluster.api, timestamp(time.time() - 5 * HOUR)
    entries = [entry | {"time": then} for entry in api.get("mapp/app", team.name)["metadata"]["managedFields"]]
    # The API server ignores a patch that changes nothing but these times.
    api.patch("mapp/app", team.name, {"metadata": {"managedFields": entries, "labels": {"aged": "yes"}}})


def said(kubeconfig, *arguments):
    return " ".join(apportion(*arguments, f"--kubeconfig={kubeconfig}").stdout.split())


def test_an_old_status_of_the_last_release_is_told_in_the_past_and_its_lease_shows_whether_it_runs(team):
    scale_five_hours_ago(team)
    patch = {"status": {"writtenAt": None, "refreshSeconds": None, "workKind": None}}
    team.kubectl("patch", "mapp/app", "--subresource=status", "--type=merge", "-p", json.dumps(patch))
    admin = team.cluster.kubeconfig
    lease = Lease(Kube(admin), team.name, "apportion", "", SlowClock())
    lease.contend()
    try:
        lease.contend()
        lease.start()
        for text in (said(admin, "status", f"--pool={team.name}"), said(admin, "explain", f"{team.name}/app")):
            assert "The operator is running" in text
            assert "3 hours behind the API server's" in text
            assert "Scaled up from 1 to 5 replicas 5 hours ago" in text
            assert "Scaling" not in text
        lease.release()
        story = json.loads(said(admin, "explain", f"{team.name}/app", "--json"))
    finally:
        lease.release()
        team.cluster.api.delete("lease/apportion", team.name)
    assert story["operator"]["state"] == "Stopped"
    assert story["reason"].startswith("Scaling up from 1 to 5")
    assert 5 * HOUR <= story["statusAgeSeconds"] == story["lastScaleAgeSeconds"] < 6 * HOUR


def test_a_team_that_may_read_only_its_apps_sees_that_the_operator_has_stopped(team, tmp_path):
    team.kubectl("create", "serviceaccount", "reader")
    team.kubectl("create", "role", "reader", "--verb=list", "--resource=managedapps.apportion.dev")
    team.kubectl("create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={team.name}:reader")
    config = yaml.safe_load(team.cluster.kubectl("config", "view", "--minify", "--flatten"))
    config["users"][0]["user"] = {"token": team.kubectl("create", "token", "reader").strip()}
    (reader := tmp_path / "reader").write_text(yaml.safe_dump(config))
    scale_five_hours_ago(team)

    text = said(reader, "explain", f"{team.name}/app")
    assert "THE OPERATOR IS NOT WORKING. It last wrote a status 5 hours ago" in text
    assert "Conditions, as they stood 5 hours ago" in text
