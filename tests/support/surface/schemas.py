"""Facts about the documents that users write: resources, chart values and scenarios."""

import json

import yaml

from apportion_loadgen.simulator.scenario import ScenarioSpec
from support.cluster import CHART, ROOT
from support.surface.limits import accepts

_PERMISSIONS = ("nullable", "x-kubernetes-int-or-string", "x-kubernetes-preserve-unknown-fields")
# Any other keyword counts as a limit, so that one which is new to the project cannot slip through.
_NO_LIMITS = {"$defs", "$ref", "$schema", "default", "definitions", "description", "items", "properties", "title"}
_NO_LIMITS |= {"type", "x-kubernetes-validations", *_PERMISSIONS}


def resource_facts():
    for path in (ROOT / "crds").glob("*.yaml"):
        spec = yaml.safe_load(path.read_text())["spec"]
        names = spec["names"]
        kind = names["kind"]
        yield from (f"{kind} {key} {spec[key]}" for key in ("group", "scope"))
        yield from (f"{kind} {key} {names[key]}" for key in ("plural", "singular"))
        yield from (f"{kind} short name {name}" for name in names.get("shortNames", ()))
        yield from (f"{kind} category {name}" for name in names.get("categories", ()))
        for version in spec["versions"]:
            if version["served"]:
                yield from _version_facts(f"{kind}/{version['name']}", version)


def _version_facts(subject, version):
    yield from (f"{subject} subresource {name}" for name in version.get("subresources", ()))
    for column in version.get("additionalPrinterColumns", ()):
        wide = " (wide)" if column.get("priority") else ""
        yield f"{subject} column {column['name']}{wide} is the {column['type']} {column['jsonPath']}"
    yield from (f"{subject} {fact}" for fact in schema_facts(version["schema"]["openAPIV3Schema"]))


def chart_facts():
    yield from schema_facts(json.loads((CHART / "values.schema.json").read_text()))
    yield from _defaults(yaml.safe_load((CHART / "values.yaml").read_text()), "")


def _defaults(value, path):
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _defaults(item, f"{path}.{key}")
    else:
        yield f"{path} default {json.dumps(value)}"


def scenario_facts():
    # The types are those after parsing, such as a number for "15s", so they say nothing about the file.
    return (fact for fact in schema_facts(ScenarioSpec.model_json_schema()) if fact.split()[1] != "type")


def schema_facts(root):
    return _field_facts(root, "", root)


def _field_facts(schema, path, root):
    schema, subject = _resolved(schema, root), path or "."
    types = schema.get("type", [])
    yield from (f"{subject} type {name}" for name in ([types] if isinstance(types, str) else types))
    yield from (f"{subject} is {name}" for name in _PERMISSIONS if schema.get(name))
    if schema.get("default") is not None:
        yield f"{subject} default {json.dumps(schema['default'], sort_keys=True)}"
    yield accepts(subject, _limits(schema))
    for name, field in schema.get("properties", {}).items():
        yield from _field_facts(field, f"{path}.{name}", root)
    for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(keyword), dict):
            yield from _field_facts(schema[keyword], path + step, root)


def _resolved(schema, root):
    """Follow a reference, and see through the choice of null with which pydantic marks an optional field."""
    if len(choices := schema.get("anyOf", ())) == 2 and choices[1] == {"type": "null"}:
        schema = choices[0] | {key: value for key, value in schema.items() if key != "anyOf"}
    if "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        return root[section][name] | schema
    return schema


def _limits(schema):
    limits = {key: value for key, value in schema.items() if key not in _NO_LIMITS}
    if limits.get("additionalProperties") is not False:
        limits.pop("additionalProperties", None)
    # OpenAPI marks a bound as exclusive, where JSON Schema gives the number.
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(limits.get(flag), bool) and limits.pop(flag):
            limits[flag] = limits.pop(bound)
    if fields := schema.get("properties"):
        limits["fields"] = sorted(fields)
        # Defaults are filled in first, so a required field that has one asks nothing of the user.
        limits["required"] = sorted(name for name in schema.get("required", ()) if "default" not in fields[name])
    if rules := schema.get("x-kubernetes-validations"):
        limits["rules"] = sorted(rule["rule"] for rule in rules)
    return limits
