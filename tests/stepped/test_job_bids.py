"""Jobs that bid and Jobs that get a turn, with the real API server, Job controller and scheduler."""

import json
import time

import pytest

from apportion_models.units import seconds_of
from support.small_nodes import LABEL

pytestmark = [pytest.mark.local_only, pytest.mark.slow]

# A Job may have a turn after 40 ticks.
TIMING = {"interval": "15s", "window": "60s"}


def start_pool(team, nodes):
    # The test's clock runs ahead of the API server's, by which a Job's wait is measured.
    team.operator.now = float(int(time.time()))
    team.pool(None, TIMING, nodeSelector=nodes.selector, pricePerHour={"cpu": 0.04})
    team.site("site", None, nodeLabels={LABEL: team.name})


def submit(team, nodes, name, cores, penalty=None, pods=1):
    job = team.job(name, **nodes.placement)
    job["spec"]["parallelism"] = pods
    job["spec"]["template"]["metadata"] = {"labels": {"app": name}}
    job["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = str(cores)
    if penalty:
        team.sla(name, {"objective": {"latency": "10m", "penaltyPerHour": penalty}})
        job["metadata"]["annotations"] = {"apportion.dev/sla": name}
    team.cluster.apply([job])


def complete(team, nodes, name):
    for pod in nodes.pods(name):
        nodes.report(pod, phase="Succeeded", conditions=[{"type": "Ready", "status": "False"}])
    team.until(lambda: team.get(f"jobs/{name}")["status"].get("completionTime"))


def explained(team, name, *flags):
    return team.cluster.apportion("explain", "--job", f"{team.name}/{name}", *flags).stdout


def test_an_app_gives_way_to_a_valuable_job_and_not_to_a_cheap_one(team, nodes):
    nodes.add(3, 3)
    nodes.batch_app("app", 6, worth=1)
    start_pool(team, nodes)
    submit(team, nodes, "cheap", 1, penalty=0.5)
    team.ticks(10)
    assert (team.scalings("app"), team.placements()) == ([], {"cheap": None})
    story = json.loads(explained(team, "cheap", "--json"))
    assert (story["state"], story["sla"], story["bidPerHour"]) == ("Waiting", "cheap", 0.5)
    assert (story["outlookAgeSeconds"] >= 0, story["releasedAgeSeconds"]) == (True, None)
    text = " ".join(explained(team, "cheap").split())
    assert all(words in text for words in ("It forecast ", "It bids 0.5 an hour"))

    submit(team, nodes, "dear", 1, penalty=20, pods=2)
    team.until(lambda: nodes.ready("dear") == 2)
    assert (nodes.ready("app"), nodes.pending(), team.placements()) == (4, [], {"cheap": None, "dear": "site"})
    assert f"Job {team.name}/dear" in team.scalings("app")[0]["message"]
    assert team.routed_jobs()["dear"]["bidPerHour"] == 20

    complete(team, nodes, "dear")
    team.until(lambda: nodes.ready("app") == 6)
    assert team.placements()["cheap"] is None
    submit(team, nodes, "again", 1, penalty=2000)
    team.until(lambda: nodes.ready("again") == 1)
    story = json.loads(explained(team, "again", "--json"))
    assert seconds_of(story["expectedEnd"]) >= seconds_of(story["time"]) - 1
    assert "expected to end" in " ".join(explained(team, "again").split())


def test_a_node_is_cleared_for_a_valuable_job_and_the_app_takes_back_the_rest(team, nodes):
    nodes.add(4, 4)
    nodes.batch_app("app", 8, worth=1)
    start_pool(team, nodes)
    submit(team, nodes, "wide", 3, penalty=50)
    team.until(lambda: (nodes.ready("wide"), nodes.ready("app")) == (1, 5))
    assert not nodes.pending()


def test_a_large_job_gets_its_turn_while_small_ones_keep_coming(team, nodes):
    nodes.add(4)
    start_pool(team, nodes)
    submit(team, nodes, "small-0", 1)
    team.until(lambda: nodes.ready("small-0"))
    submit(team, nodes, "large", 4)
    created = seconds_of(team.get("jobs/large")["metadata"]["creationTimestamp"])
    team.until(lambda: time.time() > created + 1.5)  # Only a younger Job has passed it, and times are in seconds.
    submit(team, nodes, "small-1", 1)
    team.until(lambda: nodes.ready("small-1"))
    complete(team, nodes, "small-0")
    team.ticks(44)

    submit(team, nodes, "small-2", 1)
    assert "kept for a Job that has waited longer" in team.wait_for_event("small-2", "NoSiteFits")
    complete(team, nodes, "small-1")
    team.until(lambda: nodes.ready("large") == 1)
    assert team.placements()["small-2"] is None
    complete(team, nodes, "large")
    team.until(lambda: nodes.ready("small-2") == 1)
