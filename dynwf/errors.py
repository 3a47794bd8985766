"""How steps fail. Each class can be caught, and is the same on the first run as on a replay."""

from typing import Any

from dynwf.records import CommandResult


class StepFailed(Exception):
    """A step ended without a result. `step` is its name and `where` its file and line."""

    step: str | None = None
    where: str | None = None

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        self.results: dict[str, Any] = {}


class CommandFailed(StepFailed):
    """A command's exit code was not one of its `ok_codes`."""

    def __init__(self, message: str, result: CommandResult) -> None:
        super().__init__(message)
        self.result = result


class StepTimeout(StepFailed):
    """The last attempt passed its `timeout`."""


class EventTimeout(StepFailed):
    """No event came in time."""


class Rejected(StepFailed):
    """Someone refused the approval."""


class Interrupted(StepFailed):
    """A command with secrets or an environment was cut off, so nobody knows whether it took effect."""


class NonRetryableError(StepFailed):
    """Raise it in a step to fail without further attempts."""


class PassingFault(StepFailed):
    """A fault of the platform that should pass, such as a failed fetch. It is retried by default."""

    retry_after = 0.0


def failure_class(error: BaseException) -> str:
    """The name of the nearest class on this page, which is what the journal keeps."""
    own = (cls for cls in type(error).__mro__ if cls.__module__ == __name__ and issubclass(cls, StepFailed))
    return next(own, StepFailed).__name__
