"""What HPAs and ScaledObjects have in common, as they are written."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from apportion.commands.importing.notes import Notes, Topic
from apportion.commands.importing.triggers import Trigger
from apportion_models.errors import InputError
from apportion_models.specs.base import ObjectName


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


Count = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Positive = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
NamespaceName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]


class Foreign(BaseModel):
    """Unknown fields are kept so that they can be reported: one may be a misspelt bound, or newer than this code."""

    model_config = ConfigDict(alias_generator=to_camel, extra="allow", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: object) -> object:
        """To Kubernetes, null and "" mean that a field is not set. Templates leave both."""
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value not in (None, "")}
        return given

    def note_unknown_fields(self, path: str, notes: Notes) -> None:
        for name in self._unknown_fields(path):
            notes.add(Topic.CHANGED, f"{name} is not a field that import knows, and was left out.")

    def _unknown_fields(self, path: str) -> Iterator[str]:
        yield from (f"{path}.{name}" for name in self.model_extra or ())
        for name in type(self).model_fields:
            value = getattr(self, name)
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, Foreign):
                    yield from part._unknown_fields(f"{path}.{to_camel(name)}")


class Owner(Foreign):
    kind: str = ""


class Metadata(Foreign):
    name: str = "(unnamed)"
    namespace: NamespaceName | None = None
    labels: dict[str, Any] = Field(default_factory=dict)
    annotations: dict[str, Any] = Field(default_factory=dict)
    owner_references: list[Owner] = Field(default_factory=list)


class ForeignTarget(Foreign):
    api_version: str | None = None
    kind: str | None = None
    name: ObjectName = Field(validation_alias=AliasChoices("name", "deploymentName"))  # The second is KEDA 1's.


class ForeignPolicy(Foreign):
    type: Literal["Pods", "Percent"]
    value: Positive
    period_seconds: Positive


class Rules(Foreign):
    stabilization_window_seconds: Count | None = None
    select_policy: Literal["Max", "Min", "Disabled"] | None = None
    policies: list[ForeignPolicy] = Field(default_factory=list)
    tolerance: str | None = None


class ForeignBehavior(Foreign):
    scale_up: Rules = Field(default_factory=Rules)
    scale_down: Rules = Field(default_factory=Rules)


@dataclass(frozen=True)
class ForeignAutoscaler:
    """Either kind, with its own defaults filled in."""

    target: ForeignTarget
    min_replicas: int
    max_replicas: int
    behavior: ForeignBehavior | None
    triggers: list[Trigger]
    annotations: dict[str, str] = field(default_factory=dict)
    """For the ManagedApp."""
    idles_at_zero: bool = False
    """It has no replicas while no trigger is active, whatever its minimum."""
    has_formula: bool = False
    """A formula combines the triggers' values."""
    env_container: str | None = None
    """The container in whose environment the triggers look settings up. The default is the first."""


Model = TypeVar("Model", bound=BaseModel)


def parse(model: type[Model], given: object, path: str) -> Model:
    try:
        return model.model_validate({} if given is None else given)
    except ValidationError as error:
        problems = [f"{'.'.join([path, *map(str, found['loc'])])} {_cause(found)}" for found in error.errors()]
        raise InputError(f"{'; '.join(problems)}.") from None


def _cause(problem: Any) -> str:
    if problem["type"] == "missing":
        return "is missing"
    wanted = {
        "model_type": "should be a mapping",
        "string_pattern_mismatch": "is not a name that Kubernetes allows",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, ").removeprefix("Input "))
    return f"is {repr(problem['input'])[:60]}, which {wanted}"
