"""What every spec is made of: field types, and rules that hold both in the API server and here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from apportion_models.units import DURATION_PATTERN, QUANTITY_PATTERN, parse_duration, parse_resources


@dataclass(frozen=True)
class Rule:
    """One cross-field check, written for the API server (`cel`) and for Python (`holds`) side by side."""

    message: str
    cel: str
    holds: Callable[[Any], object]
    field: str = ""


def exactly_one_of(*names: str) -> Rule:
    return Rule(
        f"set exactly one of {', '.join(map(to_camel, names))}",
        f"[{', '.join(f'has(self.{to_camel(name)})' for name in names)}].exists_one(given, given)",
        lambda spec: sum(getattr(spec, name) is not None for name in names) == 1,
    )


def _publish_rules(schema: dict[str, Any], model: type["Spec"]) -> None:
    if model.rules:
        schema["x-kubernetes-validations"] = [
            {"rule": rule.cel, "message": rule.message} | ({"fieldPath": f".{rule.field}"} if rule.field else {})
            for rule in model.rules
        ]


class Spec(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        allow_inf_nan=False,
        extra="forbid",
        frozen=True,
        json_schema_extra=_publish_rules,
        use_attribute_docstrings=True,
    )
    rules: ClassVar[tuple[Rule, ...]] = ()

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        for rule in self.rules:
            if not rule.holds(self):
                raise ValueError(f"{rule.field}: {rule.message}" if rule.field else rule.message)
        return self


def describe_errors(error: ValidationError) -> str:
    """One line that names each wrong field as it is written in YAML."""
    return "; ".join(
        f"{'.'.join(['spec', *map(str, problem['loc'])])}: {problem['msg'].removeprefix('Value error, ')}"
        for problem in error.errors()
    )


Seconds = Annotated[
    float,
    BeforeValidator(parse_duration),
    WithJsonSchema(
        {
            "type": "string",
            "maxLength": 20,
            "x-kubernetes-validations": [
                {
                    "rule": f"self.matches('{DURATION_PATTERN}') && duration(self) > duration('0s')",
                    "message": "must be a positive duration such as 250ms, 15s or 72h",
                }
            ],
        }
    ),
]
SecondsOrZero = Annotated[
    float,
    BeforeValidator(lambda text: parse_duration(text, allow_zero=True)),
    WithJsonSchema({"type": "string", "maxLength": 20, "pattern": DURATION_PATTERN}),
]
Quantities = Annotated[
    dict[str, Any],
    Field(min_length=1, max_length=16),
    AfterValidator(parse_resources),
    WithJsonSchema(
        {
            "type": "object",
            "minProperties": 1,
            "maxProperties": 16,
            "additionalProperties": {
                "x-kubernetes-int-or-string": True,
                "anyOf": [{"type": "integer"}, {"type": "string"}],
                "minimum": 0,
                "maxLength": 30,
                "pattern": QUANTITY_PATTERN,
            },
        }
    ),
]
# Bounded so that sums of values keep the precision that tells one replica's price from another's.
MAX_MONEY = 1_000_000_000
Money = Annotated[float, Field(ge=-MAX_MONEY, le=MAX_MONEY)]
Price = Annotated[float, Field(ge=0, le=MAX_MONEY)]
MAX_REPLICAS = 10_000
Replicas = Annotated[int, Field(ge=0, le=MAX_REPLICAS)]
Query = Annotated[str, Field(min_length=1, max_length=4096)]
ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]


class Reference(Spec):
    name: ObjectName
    """The name of the resource."""


class LabelRequirement(Spec):
    key: str = Field(min_length=1, max_length=317)
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label relates to the values."""
    values: list[Annotated[str, Field(max_length=63)]] | None = Field(None, max_length=256)
    """The values, for In and NotIn."""

    rules = (
        Rule(
            "In and NotIn need values; Exists and DoesNotExist take none",
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            lambda spec: (spec.operator in ("In", "NotIn")) == bool(spec.values),
            "values",
        ),
    )

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Spec):
    match_labels: dict[str, str] | None = Field(None, max_length=32)
    """Labels that must all be present with these values."""
    match_expressions: list[LabelRequirement] | None = Field(None, max_length=32)
    """Requirements that must all hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        return (self.match_labels or {}).items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions or ()
        )
