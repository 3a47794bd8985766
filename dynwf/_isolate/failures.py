"""Exceptions on their way to and from the journal, told in the tenant's own files and lines."""

import errno
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from dynwf import errors, values
from dynwf._isolate.channel import Message
from dynwf._isolate.modules import LoadError, is_tenant_code

NO_EFFECTS = "a workflow has no files, network or processes of its own; use a command or a binding"

_MESSAGE_LIMIT = 4000
_REFUSED = (errno.EPERM, errno.ENOENT, errno.EROFS)
_CLASSES: dict[str, Any] = {
    name: cls for name, cls in vars(errors).items() if isinstance(cls, type) and issubclass(cls, errors.StepFailed)
}


def place_of(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """The first of these frames that is the tenant's."""
    return next(
        (f"{frame.f_code.co_filename}:{line}" for frame, line in frames if is_tenant_code(frame.f_globals)), None
    )


def _place_raised(error: BaseException) -> str | None:
    return place_of(reversed(list(traceback.walk_tb(error.__traceback__))))


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "MemoryError: the workflow passed its memory limit (DYNWF_ISOLATE_MEMORY_BYTES)"
    if isinstance(error, errors.StepFailed | LoadError):
        return str(error)[:_MESSAGE_LIMIT]
    hint = f" ({NO_EFFECTS})" if isinstance(error, OSError) and error.errno in _REFUSED else ""
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:_MESSAGE_LIMIT] + hint


def to_failure(error: BaseException) -> Message:
    """Why an attempt failed."""
    error = _first(error)
    failure = {"type": errors.failure_class(error), "message": _describe(error), "where": _place_raised(error)}
    if isinstance(error, errors.CommandFailed):
        failure["result"] = values.encode(error.result)
    return failure


def from_failure(failure: Message, step: str | None = None, where: str | None = None) -> errors.StepFailed:
    cls = _CLASSES[failure["type"]]
    result = [values.decode(failure["result"])] if cls is errors.CommandFailed else []
    error: errors.StepFailed = cls(failure["message"], *result)
    error.step, error.where = step, failure.get("where") or where
    return error


def to_run_error(error: BaseException, main: str) -> Message:
    """Why the run failed. A step that fails in a `finally` or an `except` does not hide the failure that led there."""
    error = _first(error)
    told, before = _told(error, main), _first(error.__context__ or error)
    if isinstance(error, errors.StepFailed) and error.step and isinstance(before, errors.StepFailed):
        first = _told(before, main)
        if first != told:
            return {"message": f"{first['message']}\nand then {told['message']}", "step": first["step"]}
    return told


def _told(error: BaseException, main: str) -> Message:
    text, where, step = _describe(error), _place_raised(error) or f"{main}:1", None
    if isinstance(error, LoadError):
        return {"message": text}
    if isinstance(error, errors.StepFailed):
        step = _first_step(error)
        if error.step:
            text, where = f"step {step!r} failed ({type(error).__name__}): {text}", error.where or where
    return {"message": f"{where}: {text}", "step": step}


def _first_step(error: errors.StepFailed) -> str | None:
    inner = (_first_step(result) for result in error.results.values() if isinstance(result, errors.StepFailed))
    return error.step or next(filter(None, inner), None)


def format_traceback(error: BaseException) -> str:
    """Empty for a step's own failure, which the log already explains."""
    error = _first(error)
    frames = [
        (frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if is_tenant_code(frame.f_globals)
    ]
    if isinstance(error, errors.StepFailed | LoadError) or not frames:
        return ""
    return "".join(["Traceback (most recent call last):\n", *traceback.StackSummary.extract(frames[-50:]).format()])
