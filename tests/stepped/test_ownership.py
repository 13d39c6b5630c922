"""Workloads that someone else has a say in."""

import time

from apportion_loadgen.workloads import batch_container, workload
from apportion_models.units import seconds_of
from support.custom_kinds import definition
from support.specs import batch
from support.waiting import until


def test_a_workload_with_an_hpa_is_left_to_it_but_still_advised(team):
    team.pool(6)
    team.workload("app", 2)
    team.kubectl("autoscale", "deploy/app", "--name=legacy", "--min=2", "--max=2")
    team.manage("app", batch((0, 0), (9, 9)))
    assert "HorizontalPodAutoscaler legacy" in team.wait_for_reason("app", "RivalAutoscaler")
    team.ticks(3)
    assert team.operator.metric("apportion_holds_total", pool=team.name, reason="RivalAutoscaler") > 0
    team.patch("mapp/app", mode="Shadow")
    team.until(lambda: team.status("app")["recommendedReplicas"] == 6)
    team.kubectl("delete", "hpa/legacy")
    team.ticks(3)
    assert (team.replicas("app"), team.scalings("app")) == (2, [])
    team.patch("mapp/app", mode="Active")
    team.until(lambda: team.ready("app") == 6)


def test_of_two_managed_apps_on_one_workload_the_older_wins(team):
    team.pool(9)
    team.batch_app("old", 1, up_to=3)
    created = seconds_of(team.get("mapp/old")["metadata"]["creationTimestamp"])
    team.until(lambda: time.time() > created + 1 and team.replicas("old") == 3)  # Ages are in whole seconds.
    team.manage("new", batch((0, 0), (9, 9)), scaleTargetRef={"kind": "Deployment", "name": "old"})
    assert "ManagedApp old" in team.wait_for_reason("new", "DuplicateTarget")
    team.ticks(2)
    assert team.replicas("old") == 3


def test_someone_elses_zero_stays_and_ours_is_undone_even_after_a_restore(team):
    team.pool(4)
    team.batch_app("high", 2, worth=5)
    team.batch_app("low", 2, worth=1, minReplicas=0)
    team.until(lambda: (team.ready("high"), team.replicas("low")) == (4, 0))
    team.kubectl("scale", "deploy/high", "--replicas=0")
    # As after a restore, or a GitOps tool's replace, neither app has a status to go by.
    team.kubectl("delete", "mapp", "high", "low")
    for name in ("high", "low"):
        team.manage(name, minReplicas=0)
    team.operator.restart()

    team.wait_for_reason("high", "ScaledToZero")
    team.until(lambda: team.ready("low") == 4)
    assert team.replicas("high") == 0
    team.until(lambda: "scaledToZero" not in team.status("low"))

    team.kubectl("scale", "deploy/high", "--replicas=1")
    team.until(lambda: team.ready("high") == 4)
    rows = team.until(lambda: team.transitions("low"))
    assert rows[0]["boundary"] == "restart"


def test_an_injected_sidecar_counts_although_the_template_does_not_show_it(team):
    team.pool(12)
    # As a webhook would, a LimitRange adds requests to pods that the template knows nothing of.
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "20m"}}]}
    metadata = {"name": "defaults", "namespace": team.name}
    team.cluster.apply([{"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": limits}])
    team.workload("app", 0)
    template = team.get("deploy/app")["spec"]["template"]
    main = template["spec"]["containers"][0]
    template["spec"]["containers"].append(main | {"name": "proxy", "resources": {}})
    team.patch("deploy/app", replicas=1, template=template)
    team.until(lambda: team.ready("app") == 1)
    team.manage("app", batch((0, 0), (20, 20)))
    team.until(lambda: team.ready("app") == 4)
    team.ticks(2)
    assert team.replicas("app") == 4


def test_a_read_only_install_advises_beside_an_hpa_and_can_scale_nothing(team):
    team.operator.install("rbac.readOnly=true")
    team.pool(9)
    team.batch_app("shadow", 2, up_to=5, mode="Shadow")
    team.kubectl("autoscale", "deploy/shadow", "--min=2", "--max=2")
    team.batch_app("active", 1, up_to=2)
    assert "forbidden" in team.wait_for_reason("active", "ScaleFailed")
    team.until(lambda: team.status("shadow").get("recommendedReplicas") == 5)
    assert (team.replicas("shadow"), team.replicas("active")) == (2, 1)
    team.operator.install()
    team.until(lambda: team.replicas("active") == 2)


def test_the_writer_that_keeps_reverting_is_named_and_a_pin_needs_one_annotation(team):
    team.pool(9)
    team.workload("app", 2)
    team.manage("app", batch((0, 0), (4, 4)))
    for _ in range(3):
        team.wait_for_pods()
        team.ticks(2)
        assert team.replicas("app") == 4
        team.kubectl("patch", "deploy/app", "--field-manager=argocd-controller", "-p", '{"spec": {"replicas": 2}}')
    team.batch_app("pinned", 3)
    team.kubectl("annotate", "mapp/pinned", "apportion.dev/replicas=1")
    team.ticks(1)
    contested = team.condition("app", "Contested")
    assert (contested["reason"], "argocd-controller" in contested["message"]) == ("ReplicasReverted", True)
    assert team.condition("pinned", "Limited")["reason"] == "Pinned"
    assert (team.replicas("app"), team.replicas("pinned")) == (2, 1)


def test_another_kind_is_scaled_once_the_chart_lists_it_even_with_no_rights_to_jobs(team, caplog):
    team.pool(3)
    team.cluster.apply([workload(team.name, "app", 1, batch_container(), cpu="10m", kind="ReplicaSet")])
    team.manage("app", batch((0, 0), (9, 9)), "ReplicaSet")
    team.manage("map", batch((0, 0), (9, 9)), scaleTargetRef={"apiVersion": "v1", "kind": "ConfigMap", "name": "a"})
    assert "scaleTargets" in team.wait_for_reason("app", "TargetUnreadable")
    team.wait_for_reason("map", "TargetNotScalable")
    team.operator.install(
        "scaleTargets[0].apiGroup=apps", "scaleTargets[0].resource=replicasets", "routing.enabled=false"
    )
    team.until(lambda: team.ready("app", "rs") == 3)
    assert "No Job is routed" in caplog.text


def test_a_workload_is_left_to_a_scaled_object_that_is_paused_and_so_has_no_hpa(team):
    team.pool(9)
    team.batch_app("app", 2)
    team.cluster.apply([definition("keda.sh/v1alpha1", "ScaledObject")])
    metadata = {"name": "frozen", "namespace": team.name, "annotations": {"autoscaling.keda.sh/paused": "true"}}
    paused = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": metadata}
    until(lambda: team.cluster.apply([paused | {"spec": {"scaleTargetRef": {"name": "app"}}}]) or True)
    team.operator.restart()
    assert "ScaledObject frozen" in team.wait_for_reason("app", "RivalAutoscaler")
    assert team.replicas("app") == 2
