"""The base of every record that a caller sends."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

MOST_ITEMS = 1000


class Fields(BaseModel):
    """A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _is_small(cls, given: Any) -> Any:
        """Each wrong item would get an error of its own, which takes a kilobyte of memory."""
        if not isinstance(given, dict):
            return given
        if len(given) > MOST_ITEMS:
            raise ValueError(f"it has over {MOST_ITEMS} fields")
        for name, value in given.items():
            field = cls.model_fields.get(name)
            if field and field.annotation is not Any and isinstance(value, list | dict) and len(value) > MOST_ITEMS:
                raise ValueError(f"`{name}` has over {MOST_ITEMS} items")
        return given
