"""The class that a pipeline extends."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from dynwf.bindings import Env
from dynwf.step import WorkflowStep

Payload = TypeVar("Payload")


@dataclass(frozen=True)
class WorkflowEvent(Generic[Payload]):
    payload: Payload
    instance_id: str
    timestamp: datetime


class WorkflowEntrypoint:
    env = Env()

    async def run(self, event: WorkflowEvent[Any], step: WorkflowStep) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `async def run(self, event, step)`")
