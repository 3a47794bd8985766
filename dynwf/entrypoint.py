"""The class that a pipeline extends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from dynwf.bindings import Env
from dynwf.change import Change
from dynwf.records import Input
from dynwf.step import WorkflowStep

if TYPE_CHECKING:  # Checkers bring this module along, and `typing` has defaults only from Python 3.13.
    import typing_extensions

    Payload = typing_extensions.TypeVar("Payload", default=Change)
else:
    Payload = TypeVar("Payload")


@dataclass(frozen=True)
class WorkflowEvent(Generic[Payload]):
    """What started the run. Its payload is a `Change`, unless another type is named: `WorkflowEvent[Order]`."""

    payload: Payload
    instance_id: str
    timestamp: datetime


class WorkflowEntrypoint(Generic[Payload]):
    """A CI pipeline extends it as it is. A tenant names the type of its params: `WorkflowEntrypoint[Order]`."""

    env = Env()

    # A CI pipeline may set these.
    branches: ClassVar[Sequence[str] | None] = None
    """Globs of the branches to build. By default, all."""
    tags: ClassVar[Sequence[str] | None] = None
    """Globs of the tags to build. By default, all."""
    cancel_superseded: ClassVar[bool | None] = None
    """Whether a newer commit on the same ref ends the older run. By default, for pull requests."""
    schedules: ClassVar[Mapping[str, str | tuple[str, str]] | None] = None
    """By name: a cron expression, or a pair of one and a time zone."""
    inputs: ClassVar[Mapping[str, Input | type | str | bool | int | float] | None] = None
    """What a manual run takes, by name: a default, a type or an `Input`."""

    async def run(self, event: WorkflowEvent[Payload], step: WorkflowStep) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define `async def run(self, event, step)`")
