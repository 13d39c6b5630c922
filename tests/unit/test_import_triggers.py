"""What `import` makes of KEDA's triggers and of an HPA's CPU target."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from apportion.commands.importing.choices import Choices
from apportion.commands.importing.convert import convert
from apportion.commands.importing.notes import Notes, grouped
from apportion.inputs.manifests import Document
from apportion_models.kinds.demand.reading import DemandReading
from support.world import Service, World, sla

HOURS = {"start": "0 8 * * 1-5", "end": "0 18 * * 1-5", "timezone": "Europe/London", "desiredReplicas": "3"}
FLOOR = {"start": "0 8 * * 1-5", "end": "0 18 * * 1-5", "timeZone": "Europe/London", "minReplicas": 3}
CLOSING = {"start": "0 18 * * 1-5", "end": "0 8 * * 1-5", "timeZone": "Europe/London", "maxReplicas": 0}


def trigger(kind, metric_type=None, /, **metadata):
    return {"type": kind, "metricType": metric_type, "metadata": metadata}


CRON, CPU, MEMORY = trigger("cron", **HOURS), trigger("cpu", "Utilization", value="60"), trigger("memory", value="70")
QUEUE, QUERY = trigger("rabbitmq", queueName="orders"), trigger("prometheus", query="sum(x)", threshold="2.5")


def resource(version, kind, spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "web", "namespace": "shop"}, "spec": spec}


def keda(*triggers, **spec):
    spec = {"scaleTargetRef": {"name": "web"}, "maxReplicaCount": 9, "triggers": list(triggers)} | spec
    return resource("keda.sh/v1alpha1", "ScaledObject", spec)


def hpa(version, **spec):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 9} | spec
    return resource(f"autoscaling/{version}", "HorizontalPodAutoscaler", spec)


def imported(*bodies, **choices):
    """The specs of the one SLACurve and ManagedApp, and the notes."""
    (app,) = convert([Document("in.yaml", body) for body in bodies], Choices(**choices), general := Notes())
    return *(each["spec"] for each in app.resources), "\n".join(grouped(general, [(app.name, app.notes)]))


def queue(preset, name, group=None, **labels):
    found = {"queue": {"preset": preset, "name": name} | ({"group": group} if group else {})}
    return found | ({"matchLabels": labels} if labels else {})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (QUEUE, queue("rabbitmq", "orders")),
        (trigger("rabbitmq", queueName="q", host="amqp://u:p@mq:5672/"), queue("rabbitmq", "q")),
        (trigger("rabbitmq", queueName="q", host="http://u:p@mq/api/%2F"), queue("rabbitmq", "q", vhost="/")),
        (trigger("rabbitmq", queueName="q", host="amqp://mq/a", vhostName="b"), queue("rabbitmq", "q", vhost="b")),
        *(
            (trigger(kind, topic="t", consumerGroup="g"), queue("kafka", "t", "g"))
            for kind in ("kafka", "apache-kafka")
        ),
        *((trigger(f"redis{form}", listName="l"), queue("redis", "l")) for form in ("", "-cluster", "-sentinel")),
        *(
            (trigger(f"redis{form}-streams", stream="s", consumerGroup="g"), queue("redis", "s", "g"))
            for form in ("", "-cluster", "-sentinel")
        ),
        (trigger("redis", listName="l", databaseIndex=2), queue("redis", "l", db="db2")),
        (trigger("aws-sqs-queue", queueURL="https://sqs.eu-west-1.amazonaws.com/12/a.fifo"), queue("sqs", "a.fifo")),
        (trigger("aws-sqs-queue", queueURL="https://sqs.example/account_id/jobs/"), queue("sqs", "jobs")),
        (trigger("aws-sqs-queue", queueURL="jobs"), queue("sqs", "jobs")),
        (trigger("nats-jetstream", stream="s", consumer="c", account="$G"), queue("nats", "s", "c")),
        (QUERY, {"demand": {"query": "sum(x)", "perReplica": 2.5}}),
        (
            trigger("prometheus", query="x\n", threshold=5, ignoreNullValues=True),
            {"demand": {"query": "x", "perReplica": 5}, "whenEmpty": "Idle"},
        ),
    ],
)
def test_a_trigger_that_sees_work_without_pods_keeps_a_minimum_of_0(given, expected):
    _, app, _ = imported(keda(given))
    assert (app["metrics"], app["minReplicas"], app.get("behavior")) == (expected, 0, None)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (trigger("kafka", consumerGroup="g"), 'kafka_consumergroup_lag{consumergroup="g"}'),
        (trigger("apache-kafka", consumerGroup='g"', topic="b, a.1"), r'{consumergroup="g\"", topic=~"a\\.1|b"}'),
        (trigger("rabbitmq", queueName=r"^a\.", useRegex="true"), r'messages_ready{queue=~".*(?:^a\\.).*"}'),
    ],
)
def test_several_topics_or_queues_become_a_query(given, words):
    assert words in imported(keda(given))[1]["metrics"]["queue"]["backlog"]


def test_a_threshold_for_the_value_itself_is_multiplied_by_the_replicas():
    _, app, notes = imported(keda(trigger("prometheus", "Value", query="avg(x) # busy", threshold="0.7")))
    ready = 'kube_deployment_status_replicas_ready{namespace="shop", deployment="web"}'
    assert app["metrics"]["demand"]["query"] == f"(avg(x) # busy\n) * scalar(clamp_min(max({ready}), 1))"
    assert "kube-state-metrics" in notes


def target(**fields):
    return [{"type": "Resource", "resource": {"name": "cpu"} | fields}]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (hpa("v1", targetCPUUtilizationPercentage=55), {"cpuUtilization": 55}),
        (hpa("v2"), {"cpuUtilization": 80}),
        (hpa("v2beta1", metrics=target(targetAverageUtilization=55)), {"cpuUtilization": 55}),
        (hpa("v2beta1", metrics=target(targetAverageValue="250m")), {"cpuPerReplica": 0.25}),
        (hpa("v2", metrics=target(target={"type": "Utilization", "averageUtilization": 155})), {"cpuUtilization": 155}),
        (hpa("v2", metrics=target(target={"type": "AverageValue", "averageValue": 2})), {"cpuPerReplica": 2}),
        (keda(CPU), {"cpuUtilization": 60}),
        (keda(MEMORY, CPU), {"cpuUtilization": 60}),
        (keda(trigger("cpu", type="AverageValue", value="1500m")), {"cpuPerReplica": 1.5}),
    ],
)
def test_cpu_becomes_demand_and_keeps_a_pod(body, expected):
    _, app, _ = imported(body)
    assert (app["metrics"], app["minReplicas"]) == ({"demand": expected}, 1)


def test_one_containers_cpu_stays_that_containers():
    metric = {"containerResource": {"name": "cpu", "container": "app", "target": {"averageUtilization": 60}}}
    for body in (hpa("v2", metrics=[metric]), keda(trigger("cpu", value="60", containerName="app"))):
        assert imported(body)[1]["metrics"] == {"demand": {"cpuUtilization": 60}, "matchLabels": {"container": "app"}}


@pytest.mark.parametrize(
    ("body", "kind", "fewest", "schedules", "words"),
    [
        (keda(CRON), None, 0, [FLOOR], "worth nothing"),
        (keda(CRON, CPU), "demand", 0, [FLOOR, CLOSING], "closes the app"),
        (keda(CRON, CPU, minReplicaCount=2), "demand", 2, [FLOOR], "became a schedule"),
        (
            keda(CRON, CPU, minReplicaCount=4, idleReplicaCount=0),
            "demand",
            0,
            [FLOOR | {"minReplicas": 4}, CLOSING],
            "closes the app",
        ),
        (keda(CRON, CRON, CPU), "demand", 1, [FLOOR, FLOOR], "several cron triggers"),
        (keda(CRON, CPU, QUERY, QUEUE), "queue", 1, [FLOOR], "prometheus trigger was left out"),
        (keda(CRON, CPU, QUEUE), "queue", 0, [FLOOR], "cpu trigger was left out"),
        (keda(QUEUE, QUEUE), "queue", 1, None, "could wake the app"),
        (keda(QUEUE, minReplicaCount=2, idleReplicaCount=0), "queue", 2, None, "idleReplicaCount was left out"),
        (keda(CRON, CPU, trigger("azure-queue")), "demand", 1, [FLOOR], "azure-queue trigger was left out"),
        (keda(CRON, trigger("azure-queue")), "preset", 1, [FLOOR], "azure-queue trigger does not carry over"),
        (keda(CRON, maxReplicaCount=2), None, 0, [FLOOR | {"minReplicas": 2}], "lowered to the maximum"),
        (keda(CRON, trigger("cron", **HOURS | {"desiredReplicas": 0})), None, 0, [FLOOR], "raises no minimum"),
        (
            keda(trigger("cron", **HOURS | {"end": "0 18 * * *"})),
            None,
            0,
            [FLOOR | {"end": "0 18 * * *"}],
            "take turns",
        ),
        (keda(*[CRON] * 17), None, 1, [FLOOR] * 16, "at most 16 schedules"),
        (
            keda(CRON, QUERY, advanced={"scalingModifiers": {"formula": "a"}}),
            "preset",
            1,
            None,
            "scalingModifiers decides",
        ),
    ],
)
def test_triggers_together(body, kind, fewest, schedules, words):
    _, app, notes = imported(body)
    assert (next(iter(app.get("metrics", [None]))), app["minReplicas"], app.get("schedules")) == (
        kind,
        fewest,
        schedules,
    )
    assert words in notes
    assert ("take turns" in notes) == (words == "take turns")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (trigger("cron", **HOURS | {"timezone": "Mars/Olympus"}), "no time zone Mars/Olympus"),
        (trigger("cron", **HOURS | {"start": "0 25 * * *"}), "bad hour"),
        (trigger("cron", **HOURS | {"start": "@daily"}), "five fields"),
        (trigger("cron", **HOURS | {"desiredReplicas": "${N}"}), "desiredReplicas is not a number"),
        (trigger("kafka", consumerGroup="g", topicFromEnv="TOPIC"), "topic is in an environment variable"),
        (trigger("redis-streams", stream="s", streamLength="5"), "no consumerGroup"),
        (trigger("aws-sqs-queue", queueURL="${URL}"), "name of a queue"),
        (trigger("prometheus", query="x", threshold="0"), "metrics.demand.perReplica"),
        (trigger("prometheus", query="x", threshold="NaN"), "threshold is not a number"),
        (trigger("prometheus", query="x" * 5000, threshold="1"), "metrics.demand.query"),
        (trigger("cpu", "AverageValue", value="lots"), "amount of CPU"),
    ],
)
def test_a_trigger_that_cannot_carry_over_says_why_and_leaves_an_app_of_requests(given, words):
    _, app, notes = imported(keda(given))
    assert (app["metrics"], app["minReplicas"]) == ({"preset": "opentelemetry"}, 1)
    assert words in notes


@pytest.mark.parametrize("given", [QUEUE, QUERY, CPU, CRON])
def test_with_a_preset_every_app_is_one_of_requests(given):
    curve, app, notes = imported(keda(given), preset="istio")
    assert (app["metrics"], app["minReplicas"], curve["percentile"]) == ({"preset": "istio"}, 1, 95)
    assert "schedules" not in app
    assert (json.dumps(FLOOR) in notes) == (given is CRON)


def test_a_queues_deadline_and_penalty_are_assumed_aloud_unless_they_are_given():
    curve, _, notes = imported(keda(trigger("redis", listName="l", listLength="5", activationListLength="2")))
    assert curve == {"objective": {"latency": "2m", "penaltyPerHour": 10}}
    said = ["may wait 2m", "penalty of 10", "activationListLength, listLength", "no activation threshold"]
    assert [words for words in said if words not in notes] == []
    curve, _, notes = imported(keda(QUEUE), latency="30s", penalty_per_hour=3)
    assert (curve, "penalty of" in notes) == ({"objective": {"latency": "30s", "penaltyPerHour": 3}}, False)


def workload(**environment):
    containers = [{"name": "main", "env": [{"name": name, "value": value} for name, value in environment.items()]}]
    return resource("apps/v1", "Deployment", {"template": {"spec": {"containers": containers}}})


def test_a_name_is_found_in_the_workloads_environment():
    body = keda(trigger("kafka", topicFromEnv="TOPIC", consumerGroupFromEnv="GROUP"))
    assert imported(body, workload(TOPIC="t", GROUP="g"))[1]["metrics"] == queue("kafka", "t", "g")
    assert "environment variable" in imported(body, workload(TOPIC="$(STAGE)-t", GROUP="g"))[2]


@pytest.mark.parametrize(
    "given",
    [
        *(
            trigger("rabbitmq", queueName="q", host=f"amqp://user:{password}@mq:5672/shop")
            for password in ("hunter2", "a@hunter2", "1/hunter2", "1/hunter2?a", "1/hunter2#a")
        ),
        trigger("rabbitmq", queueName="q", hostFromEnv="SECRET"),
        trigger("redis", listName="l", password="hunter2", passwordFromEnv="SECRET", address="u:hunter2@redis"),
        trigger("aws-sqs-queue", queueURL="https://key:hunter2@sqs.example/1/q", awsSecretAccessKey="hunter2"),
        trigger("aws-sqs-queue", queueURL="https://sqs.example/1/q?token=hunter2"),
        trigger("prometheus", query="x", threshold=1, serverAddress="http://u:hunter2@p", customHeaders="A=hunter2"),
        trigger("postgresql", connection="postgres://u:hunter2@db", query="select 1"),
    ],
)
@pytest.mark.parametrize("preset", [None, "istio"])
def test_no_login_is_ever_printed(given, preset):
    assert "hunter2" not in str(imported(keda(given), workload(SECRET="amqp://u:hunter2@mq/hunter2"), preset=preset))


@pytest.mark.parametrize(("triggers", "by_day"), [([CRON], 3), ([CRON, CPU], 6)])
@pytest.mark.parametrize("prices", [{"cpu": 0.04}, {}])
def test_an_imported_app_runs_in_its_hours_and_not_outside_them(triggers, by_day, prices):
    curve, spec, _ = imported(keda(*triggers))
    service = Service("shop/web", replicas=0, sla=sla(**curve), spec=spec | {"mode": "Active"})
    service.override = {"reading": DemandReading(6)} if "metrics" in spec else {}
    world, seen = World(service, pricePerHour=prices), []
    for day, hour in [(2, 7), (2, 12), (2, 19), (3, 12), (5, 12)]:  # The 2nd is a Friday.
        world.now = datetime(2026, 10, day, hour, tzinfo=ZoneInfo("Europe/London")).timestamp()
        world.run(3)
        seen.append(service.replicas)
    assert seen == [0, by_day, 0, 0, by_day]
