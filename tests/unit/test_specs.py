import math
from pathlib import Path
from typing import get_args

import pytest
import yaml
from kubernetes.utils import parse_quantity
from pydantic import ValidationError

from apportion_models.specs.app import ManagedAppSpec, Query
from apportion_models.specs.base import LabelSelector, Spec, describe_errors
from apportion_models.specs.crds import KINDS, definition
from apportion_models.units import format_amount, parse_amount, parse_duration, price_of
from support.specs import VALID, WRONG, resource

SPEC_TYPES = {kind.kind: kind.spec for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.kind)
def test_the_crd_files_match_the_types(kind):
    written = yaml.safe_load((Path(__file__).parents[2] / "crds" / f"{kind.plural}.yaml").read_text())
    assert written == definition(kind), "run `make crds`"


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.kind)
def test_every_field_has_a_description(kind):
    def undescribed(schema, path):
        for name, child in schema.get("items", schema).get("properties", {}).items():
            if not child.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(child, f"{path}.{name}")

    assert list(undescribed(definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "")) == []


@pytest.mark.parametrize(("kind", "spec"), VALID)
def test_valid_specs_are_read_whole(kind, spec):
    given = resource(kind, "x", spec)["spec"]
    assert len(SPEC_TYPES[kind].model_validate(given).model_fields_set) == len(given)


@pytest.mark.parametrize(("kind", "spec", "field"), WRONG)
def test_a_wrong_spec_is_refused_by_its_field(kind, spec, field):
    with pytest.raises(ValidationError) as refusal:
        SPEC_TYPES[kind].model_validate(resource(kind, "x", spec)["spec"])
    assert field in describe_errors(refusal.value)


@pytest.mark.parametrize(("text", "seconds"), [("250ms", 0.25), ("4.5ms", 0.0045), ("72h", 259200), ("1m30s", 90)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("name", "quantity", "amount"),
    [
        ("cpu", "100m", 100),
        ("cpu", "0.1", 100),
        ("cpu", 40, 40_000),
        ("cpu", "1500u", 2),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("nvidia.com/gpu", "8", 8),
    ],
)
def test_quantities_parse_and_survive_formatting(name, quantity, amount):
    assert parse_amount(name, quantity) == amount
    assert parse_amount(name, format_amount(name, amount)) == amount


@pytest.mark.parametrize(
    "suffix", ["", *"numkMGTPE", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e0", "e3", "E3", "e+2", "e-4", "E-12", "e18"]
)
def test_quantities_mean_what_they_do_to_the_kubernetes_client(suffix):
    for number in ("0", "1", "007", "250", "1.", ".5", "0.1", "1.0005", "123456.789"):
        value = parse_quantity(number + suffix)
        assert parse_amount("cpu", number + suffix) == math.ceil(1000 * value), number
        assert parse_amount("memory", number + suffix) == math.ceil(value), number


@pytest.mark.parametrize("text", ["", ".", "Gi", "1ki", "1mi", "1GB", "1i", "1e", "1.2.3", "1,5", "0x10"])
def test_what_the_kubernetes_client_refuses_is_not_a_quantity(text):
    with pytest.raises(ValueError, match=r"Invalid number|unknown suffix"):
        parse_quantity(text)
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_amount("memory", text)


def test_prices_are_per_core_gib_and_device():
    size = {"cpu": 500, "memory": 2**31, "nvidia.com/gpu": 1, "example.com/free": 3}
    assert price_of(size, {"cpu": 0.04, "memory": 0.005, "nvidia.com/gpu": 2}) == pytest.approx(2.03)


@pytest.mark.parametrize(
    ("operator", "values", "matches"),
    [
        ("In", ["gold"], [True, False, False]),
        ("NotIn", ["gold"], [False, True, True]),
        ("Exists", None, [True, True, False]),
        ("DoesNotExist", None, [False, False, True]),
    ],
)
def test_label_requirements(operator, values, matches):
    selector = LabelSelector(matchExpressions=[{"key": "tier", "operator": operator, "values": values}])
    assert [selector.matches(labels) for labels in ({"tier": "gold"}, {"tier": "tin"}, {})] == matches


def with_each_query(spec_type):
    """Specs that each have only one PromQL field set, at any depth. They are not validated."""
    for name, field in spec_type.model_fields.items():
        for option in (field.annotation, *get_args(field.annotation)):
            if option == Query or field.metadata == get_args(Query)[1].metadata:
                yield name, spec_type.model_construct(**{name: "up"})
                break
            if isinstance(option, type) and issubclass(option, Spec):
                for path, part in with_each_query(option):
                    yield f"{name}.{path}", spec_type.model_construct(**{name: part})


def test_no_field_of_promql_escapes_a_tenants_allow_raw_queries():
    guarded = {path: spec.has_raw_queries for path, spec in with_each_query(ManagedAppSpec)}
    assert {"metrics.queries.mean_latency", "metrics.liveness_query", "queueing.customers_query"} <= guarded.keys()
    assert [path for path in guarded if not guarded[path]] == []
