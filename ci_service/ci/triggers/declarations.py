"""The attributes of a pipeline's class, checked."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    model_validator,
)

from ci_service.ci.triggers.cron import Cron
from ci_service.engine.protocol import RunFailed
from ci_service.errors import Invalid
from dynwf.globs import alternatives, matches

_TYPES: dict[str, tuple[type, ...]] = {"str": (str,), "bool": (bool,), "int": (int,), "float": (int, float)}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _cron(value: object) -> Cron:
    words: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(word, str) for word in words):
        raise ValueError("it is a cron expression, or a pair of one and a time zone")
    return Cron.parse(" ".join(words))


def _glob(text: str) -> str:
    alternatives(text)
    return text


_Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]{1,100}$")]
_Globs = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_glob)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(max_length=100),
]


class InputRule(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    type: Literal["str", "bool", "int", "float"]
    default: Any = None
    choices: list[Any] | None = None
    description: str = ""

    @model_validator(mode="before")
    @classmethod
    def _typed_by_example(cls, value: Any) -> Any:
        rule = value if isinstance(value, dict) else {"default": value}
        example = next((x for x in (rule.get("default"), *(rule.get("choices") or ())) if x is not None), "")
        return {**rule, "type": rule.get("type") or type(example).__name__}

    @model_validator(mode="after")
    def _fits_itself(self) -> Self:
        for value in (self.default, *(self.choices or ())):
            if value is not None and (problem := self.problem(value)):
                raise ValueError(problem)
        return self

    def parse(self, text: str) -> object:
        """Text that does not spell the type stays text, for `problem` to name."""
        if self.type == "bool":
            return _TRUTHS.get(text.lower(), text)
        with suppress(ValueError):
            if self.type == "int":
                return int(text)
            if self.type == "float" and math.isfinite(float(text)):
                return float(text)
        return text

    def problem(self, value: object) -> str | None:
        if type(value) not in _TYPES[self.type]:
            return f"{value!r:.80} is not of type {self.type}"
        if self.choices is not None and value not in self.choices:
            return f"{value!r:.80} is not one of {', '.join(map(repr, self.choices))}"
        return None


class Declarations(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    branches: _Globs | None = None
    tags: _Globs | None = None
    cancel_superseded: bool | None = None
    schedules: dict[_Name, Annotated[Cron, PlainValidator(_cron)]] = Field(default={}, max_length=50)
    inputs: dict[_Name, InputRule] = Field(default={}, max_length=100)

    @classmethod
    def read(cls, text: bytes) -> Self:
        """From what `IsolatedRunner.check` returns."""
        try:
            found = {name: (item["value"], str(item["where"])) for name, item in json.loads(text).items()}
            return cls.model_validate({name: value for name, (value, _) in found.items()})
        except ValidationError as error:
            problem = error.errors()[0]
            place, words = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
            raise RunFailed(f"{found[problem['loc'][0]][1]}: `{place:.200}`: {words}") from None
        except (LookupError, TypeError, AttributeError, RecursionError):
            raise RunFailed("the workflow's process sent a broken description of its class") from None

    def parse_inputs(self, texts: Mapping[str, str]) -> dict[str, Any]:
        return {name: self.inputs[name].parse(text) if name in self.inputs else text for name, text in texts.items()}

    def check_inputs(self, given: Mapping[str, Any]) -> None:
        for name in given.keys() - self.inputs.keys():
            raise Invalid(f"the pipeline has no input {name!r:.120}; it has {', '.join(self.inputs) or 'none'}")
        for name, rule in self.inputs.items():
            if name not in given and rule.default is None:
                raise Invalid(f"the input {name!r} is required")
            if name in given and (problem := rule.problem(given[name])):
                raise Invalid(f"the input {name!r}: {problem}")

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: rule.default for name, rule in self.inputs.items()}


def selects(globs: list[str], name: str) -> bool:
    """The last glob that matches decides, and one that starts with `!` leaves the name out."""
    for glob in reversed(globs):
        if matches(name, glob.removeprefix("!")):
            return not glob.startswith("!")
    return bool(globs) and globs[0].startswith("!")
