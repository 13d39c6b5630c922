"""Facts about what a field or an option accepts. Unlike other facts, they may change, as long as they only loosen."""

import json
import math
import re

_VERB = " accepts "
_LOWER = ("minItems", "minLength", "minProperties")
_UPPER = ("maxItems", "maxLength", "maxProperties")


def accepts(subject, limits):
    """Give the fact for limits in the words of JSON Schema, plus `rules` in CEL and an object's `fields`."""
    return f"{subject}{_VERB}{json.dumps(limits, sort_keys=True)}"


def still_accepted(released_fact, facts):
    subject, verb, before = released_fact.partition(_VERB)
    now = [fact.removeprefix(subject + verb) for fact in facts if verb and fact.startswith(subject + verb)]
    return any(_as_loose(json.loads(limits), json.loads(before)) for limits in now)


def _as_loose(now, before):
    return all(_limit_as_loose(name, now, before) for name in now)


def _limit_as_loose(name, now, before):
    limit = now[name]
    if name in ("minimum", "exclusiveMinimum"):
        return _lowest(now) <= _lowest(before)
    if name in ("maximum", "exclusiveMaximum"):
        return _highest(now) >= _highest(before)
    if name in _LOWER:
        return limit <= before.get(name, 0)
    if name in _UPPER:
        return limit >= before.get(name, math.inf)
    if name == "required":
        return set(limit) <= set(before.get(name, ()))
    if name == "enum":
        return name in before and set(limit) >= set(before[name])
    if name == "rules":
        # Rules cannot be compared. One that names a new field is taken to be about that field.
        added = set(now.get("fields", ())) - set(before.get("fields", ()))
        return all(rule in before.get(name, ()) or added & set(re.findall(r"self\.(\w+)", rule)) for rule in limit)
    # Each field has facts of its own. Whether a pattern or the like has loosened cannot be told, so it must stay.
    return name == "fields" or limit == before.get(name)


def _lowest(limits):
    return max((limits.get("minimum", -math.inf), 0), (limits.get("exclusiveMinimum", -math.inf), 1))


def _highest(limits):
    return min((limits.get("maximum", math.inf), 0), (limits.get("exclusiveMaximum", math.inf), -1))
