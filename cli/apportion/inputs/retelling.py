"""Retell an app's status, or a Job's routing, in the past tense.

The operator writes `status.reason` as it acts, and the sentence may then stand for a long time. It is retold here, and
not written differently, because events share the wording and the statuses of earlier releases must be retold too.
"""

import re

from apportion.inputs.ages import ago

_ACTIONS = {"Scaling up": "Scaled up", "Scaling down": "Scaled down", "Keeping": "Kept", "Shadow: would run": "Advised"}
_DECISION = re.compile(rf"({'|'.join(_ACTIONS)}) ((?:from \d+ to )?\d+): (.*)", re.DOTALL)
# Every verb of the scaling and the routing `messages`, and of each kind's `describe_need`.
_PAST = {
    "allows": "allowed",
    "are": "were",
    "binds": "needed the most",
    "call for": "called for",
    "calls for": "called for",
    "can be": "could be",
    "cannot be": "could not be",
    "comes from": "came from",
    "counts its": "counted its",
    "do not": "did not",
    "get no": "got no",
    "gives way": "gave way",
    "has": "had",
    "have": "had",
    "is": "was",
    "it adds": "it added",
    "it holds": "it held",
    "keeps": "kept",
    "making room for": "that made room for",
    "pins it": "pinned it",
    "scores better": "scored better",
    "scores it": "scored it",
    "that fit": "that fitted",
    "that fits": "that fitted",
    "would cost": "would have cost",
}
# What is in brackets was said by the API server, and a name such as shop/is is no verb.
_VERB = re.compile(rf"\(.*\)|(?<!\S)(?<!SLACurve )(?<!Quota )(?:{'|'.join(_PAST)})(?=[\s;,.]|$)", re.DOTALL)


def retold(reason: str, age_seconds: int | None, *, still_true: bool, replicas: int | None = None) -> str:
    """A problem is rewritten as soon as it changes, so it is `still_true` while the operator runs.

    `replicas` is the count that the workload was left with, which shows whether a write was put off or dropped.
    """
    if match := _DECISION.fullmatch(reason):
        action, counts, why = match.groups()
        put_off = action.startswith("Scaling") and replicas not in (None, int(counts.split()[-1]))
        done = action.replace("Scaling", "Meant to scale") if put_off else _ACTIONS[action]
        return f"{done} {counts} replica{'s' * (counts != '1')} {ago(age_seconds)}: {in_the_past(why)}"
    return reason if still_true else f'The operator said {ago(age_seconds)}: "{reason}"'


def in_the_past(clauses: str) -> str:
    return _VERB.sub(lambda verb: _PAST.get(verb[0], verb[0]), clauses)
