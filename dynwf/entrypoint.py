"""The class that a pipeline extends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Generic, TypeVar

from dynwf.bindings import Env
from dynwf.records import Input
from dynwf.step import WorkflowStep

Payload = TypeVar("Payload")


@dataclass(frozen=True)
class WorkflowEvent(Generic[Payload]):
    payload: Payload
    instance_id: str
    timestamp: datetime


class WorkflowEntrypoint:
    env = Env()

    # A CI pipeline may set these.
    branches: ClassVar[Sequence[str] | None] = None
    tags: ClassVar[Sequence[str] | None] = None
    cancel_superseded: ClassVar[bool | None] = None
    schedules: ClassVar[Mapping[str, str | tuple[str, str]] | None] = None
    inputs: ClassVar[Mapping[str, Input | type | str | bool | int | float] | None] = None

    async def run(self, event: WorkflowEvent[Any], step: WorkflowStep) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `async def run(self, event, step)`")
