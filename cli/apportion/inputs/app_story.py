"""What `status` and `explain` both say of an app."""

from apportion.inputs.ages import ClusterTime
from apportion.inputs.liveness import Liveness
from apportion.inputs.resources import UNSEEN, app_summary, ready_condition
from apportion.inputs.retelling import retold
from apportion_controller.kube.client import Json


def dated_summary(app: Json, time: ClusterTime, operator: Liveness) -> Json:
    """`reason` stays as the operator wrote it, and `summary` retells it with its age."""
    status, story, time = app.get("status", {}), app_summary(app), time.for_status(app)
    age, summary = time.status_age(app), story["reason"]
    if summary and ready_condition(app) is not UNSEEN:
        summary = retold(summary, age, still_true=operator.state == "Running", replicas=story["currentReplicas"])
    return story | {
        "summary": summary,
        "statusAgeSeconds": age,
        "lastScaleAgeSeconds": time.operator_age(status.get("lastScale", {}).get("time")),
        "operator": operator.as_json(),
    }
