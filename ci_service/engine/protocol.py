"""What an isolate may say to the engine. Every message is validated; none is trusted."""

from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta, Raw, Struct

from dynwf.records import Backoff
from dynwf.step import NAME_LIMIT, SUMMARY_LIMIT

NULL = Raw(b"null")

Name = Annotated[str, Meta(min_length=1, max_length=NAME_LIMIT, pattern=r"^[^\x00-\x1f\x7f-\x9f]*\Z")]
Text = Annotated[str, Meta(max_length=16384)]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Seconds = Annotated[float, Meta(ge=0)]
FailureType = Literal[
    "StepFailed",
    "CommandFailed",
    "StepTimeout",
    "EventTimeout",
    "Rejected",
    "Interrupted",
    "NonRetryableError",
    "PassingFault",
]


class Failure(Struct, omit_defaults=True):
    type: FailureType
    message: Text
    where: Text | None = None
    result: Raw = NULL


class RetryPolicy(Struct):
    limit: Annotated[int, Meta(ge=0)]
    delay: Seconds
    backoff: Backoff


class Do(Struct, tag="do", tag_field="kind"):
    timeout: Seconds
    retry: RetryPolicy | None = None
    rollback: bool = False
    concurrency: Name | None = None
    environment: Name | None = None
    summary: Annotated[str, Meta(max_length=SUMMARY_LIMIT)] | None = None


class Sleep(Struct, tag="sleep", tag_field="kind"):
    seconds: Seconds


class SleepUntil(Struct, tag="sleep_until", tag_field="kind"):
    when: float


class Wait(Struct, tag="wait", tag_field="kind"):
    type: Name
    timeout: Seconds


Plan = Do | Sleep | SleepUntil | Wait


class _Message(Struct, tag=str.lower, tag_field="op"):
    pass


class Call(_Message):
    """The workflow started a step. Other messages name a step by the order of these calls."""

    name: Name
    count: Count
    after: list[Count]
    plan: Plan
    beside: Count | None = None
    """In place of a long `after`: an earlier step that had the same."""


class Cancel(_Message):
    step: Count


class Result(_Message):
    step: Count
    value: Raw = NULL
    failure: Failure | None = None


class Invoke(_Message):
    step: Count
    call: Count
    binding: Name
    method: Name
    arguments: tuple[list[Any], dict[str, Any]]


class Abandon(_Message):
    step: Count
    call: Count


class Print(_Message):
    step: Count | None
    position: Count
    text: Text


class Unexpected(_Message):
    """An outcome came for a step that the workflow has not started."""

    name: Name


class Idle(_Message):
    """The workflow has done all that follows from this many messages."""

    received: Count


class Blocked(_Message):
    """The answer to an interruption: this step's function is keeping the others from running."""

    step: Count


class Stuck(_Message):
    where: Text | None


class RunError(Struct):
    message: Text
    step: Name | None = None


class End(_Message):
    value: Raw = NULL
    error: RunError | None = None


Message = Call | Cancel | Result | Invoke | Abandon | Print | Unexpected | Idle | Blocked | Stuck | End


class Channel(Protocol):
    """The engine's line to wherever a workflow's code runs."""

    def send(self, message: dict[str, Any]) -> None: ...

    async def drain(self) -> None:
        """Returns once most of what was sent has been read."""

    async def receive(self) -> Message:
        """Raises `RunFailed` once the other side is gone."""

    def interrupt(self) -> None:
        """Makes code that blocks look at its messages."""

    def give_up(self, reason: str) -> None:
        """Ends the other side, so that `receive` fails with this reason."""


class RunFailed(Exception):
    """Ends the run `errored` with this message."""

    def __init__(self, message: str, step: str | None = None) -> None:
        super().__init__(message)
        self.step = step
