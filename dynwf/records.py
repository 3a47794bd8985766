"""The small values that steps take and return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, get_args

from dynwf.durations import Duration, to_seconds

Backoff = Literal["constant", "linear", "exponential"]

STDOUT_LIMIT = 256 * 1024


@dataclass(frozen=True)
class Retry:
    """Up to `limit` more attempts. Retry n waits `delay`, `delay * n` or `delay * 2 ** (n - 1)`."""

    limit: int
    delay: Duration = "10 seconds"
    backoff: Backoff = "exponential"

    def __post_init__(self) -> None:
        if type(self.limit) is not int or self.limit < 0:
            raise ValueError(f"retries must be a whole number from 0 up, or a Retry, got {self.limit!r}")
        if self.backoff not in get_args(Backoff):
            raise ValueError(f"backoff must be 'constant', 'linear' or 'exponential', got {self.backoff!r}")
        to_seconds(self.delay)


@dataclass(frozen=True)
class Environment:
    """Pass it as `environment=` to show approvers a plan, in Markdown."""

    name: str
    summary: str | None = None


@dataclass(frozen=True)
class Input:
    """An input of a manual run. Its type is its default's unless one is given, and without a default it is required."""

    default: str | bool | int | float | None = None
    type: Any = None
    choices: Sequence[str | int | float] | None = None
    description: str = ""


@dataclass(frozen=True)
class StepContext:
    """Passed to a step's function if it takes an argument. The key is the same on every attempt."""

    name: str
    attempt: int
    idempotency_key: str


@dataclass(frozen=True)
class ReceivedEvent:
    type: str
    payload: Any
    timestamp: datetime
    sender: str


@dataclass(frozen=True)
class Workspace:
    """A commit's files. A step sees them with the changes of the steps that it awaited."""

    id: str
    repo: str
    sha: str


@dataclass(frozen=True)
class Image:
    """What `build_image` returns. Pass it as `image=`. It has a `digest` once it has been pushed."""

    id: str
    tag: str
    digest: str | None = None


@dataclass(frozen=True)
class Service:
    """A container beside a Docker command. `ready` is a command that succeeds inside it once it can be used."""

    image: str | Image
    env: dict[str, str] = field(default_factory=dict)
    ready: str | list[str] | None = None
    command: list[str] | None = None
    timeout: float | str = 60


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    ok: bool
    tail: str
    duration: float
    cached: bool = False
    _stdout: bytes | None = field(default=b"", repr=False)
    _layers: list[str] = field(default_factory=list, repr=False)

    @property
    def stdout(self) -> str:
        if self._stdout is None:
            raise ValueError(
                f"the command printed over {STDOUT_LIMIT // 1024} KiB, so `stdout` is not kept; see `tail`"
            )
        return self._stdout.decode(errors="replace")
