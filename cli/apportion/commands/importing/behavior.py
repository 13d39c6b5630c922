"""An HPA's behavior as ours. The fields are the same, but not what it means to leave one out."""

from typing import Any

from apportion.commands.importing.foreign import ForeignBehavior, Rules
from apportion.commands.importing.notes import Notes, Topic

HPA_SCALE_DOWN_WINDOW_SECONDS = 300
HPA_SCALE_UP_POLICIES = (("Pods", 4, 15), ("Percent", 100, 15))

MAX_WINDOW_SECONDS = 3600
MAX_PERIOD_SECONDS = 1800
MAX_POLICY_VALUE = 1_000_000
MAX_POLICIES = 8


def convert_behavior(behavior: ForeignBehavior | None, notes: Notes, *, default_window: bool) -> dict[str, Any]:
    """Without `default_window`, an app whose autoscaler says nothing of shrinking is left to its kind's own rule."""
    # An HPA's default policy for shrinking allows all of it at once, as having no policy does here.
    down = _rules("scaleDown", behavior.scale_down if behavior else Rules(), notes)
    if "stabilizationWindowSeconds" not in down and (down or default_window):
        down = {"stabilizationWindowSeconds": HPA_SCALE_DOWN_WINDOW_SECONDS} | down
        notes.add(
            Topic.ASSUMED,
            f"The scale-down window is {HPA_SCALE_DOWN_WINDOW_SECONDS} s, an HPA's default. "
            "It also holds replicas back from other apps in the pool; shorten it in behavior to share sooner.",
        )
    shrinking = {"scaleDown": down} if down else {}
    if behavior is None:  # Such an HPA has no policies, and may double at each pass, as an app may by default.
        return shrinking
    up = _rules("scaleUp", behavior.scale_up, notes)
    if "policies" not in up and up.get("selectPolicy") != "Disabled":
        # Our default counts by the pool's interval and ignores selectPolicy.
        up["policies"] = [_policy(*policy) for policy in HPA_SCALE_UP_POLICIES]
        notes.add(Topic.ASSUMED, "The scale-up policies are an HPA's defaults: 4 pods or 100 % in 15 s.")
    return {"scaleUp": up} | shrinking


def _rules(direction: str, rules: Rules, notes: Notes) -> dict[str, Any]:
    path = f"behavior.{direction}"
    converted: dict[str, Any] = {}
    if (window := rules.stabilization_window_seconds) is not None:
        key = "stabilizationWindowSeconds"
        converted[key] = notes.at_most(MAX_WINDOW_SECONDS, f"{path}.{key}", window)
    if rules.select_policy:
        converted["selectPolicy"] = rules.select_policy
    if rules.policies:
        converted["policies"] = [
            _policy(
                policy.type,
                notes.at_most(MAX_POLICY_VALUE, f"{path}.policies.value", policy.value),
                notes.at_most(MAX_PERIOD_SECONDS, f"{path}.policies.periodSeconds", policy.period_seconds),
            )
            for policy in rules.policies[:MAX_POLICIES]
        ]
    if len(rules.policies) > MAX_POLICIES:
        notes.add(Topic.CHANGED, f"{path} keeps its first {MAX_POLICIES} policies, the most that is allowed.")
    if rules.tolerance is not None:
        notes.add(
            Topic.CHANGED, f"{path}.tolerance was left out: that of demand is always 10 %, and other apps have none."
        )
    return converted


def _policy(kind: str, value: int, period_seconds: int) -> dict[str, Any]:
    return {"type": kind, "value": value, "periodSeconds": period_seconds}
