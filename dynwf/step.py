"""The `step` that a pipeline receives. It checks arguments; the service journals, retries and times."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, Protocol, TypedDict, TypeVar, Unpack, overload

from dynwf.bindings import Pending
from dynwf.commands import Command, CommandOptions, check_options, run_in_sandbox
from dynwf.durations import Duration, to_seconds
from dynwf.errors import StepFailed
from dynwf.records import CommandResult, Environment, ReceivedEvent, Retry, StepContext, Workspace

T = TypeVar("T")

WIDE_JOIN = 32
NAME_LIMIT, SUMMARY_LIMIT = 256, 60_000


class Submit(Protocol):
    def __call__(self, name: str, plan: dict[str, Any], *functions: Callable[..., Any]) -> Pending[Any]:
        """`functions` are the step's own and its rollback, if it has them."""


class StepOptions(TypedDict, total=False):
    retries: int | Retry | None
    timeout: Duration
    rollback: Callable[[Any], Any] | None
    concurrency: str | None
    environment: str | Environment | None


class RunOptions(StepOptions, CommandOptions, total=False):
    pass


class WorkflowStep:
    """Like any coroutine, a step starts when it is awaited or made a task."""

    def __init__(self, submit: Submit, longest_wait: float) -> None:
        self._submit = submit
        self._longest_wait = longest_wait

    @overload
    def do(
        self,
        name: str,
        fn: Callable[[], Awaitable[T]] | Callable[[StepContext], Awaitable[T]],
        **options: Unpack[StepOptions],
    ) -> Pending[T]: ...

    @overload
    def do(
        self, name: str, fn: Callable[[], T] | Callable[[StepContext], T], **options: Unpack[StepOptions]
    ) -> Pending[T]: ...

    def do(self, name: str, fn: Callable[..., Any], **options: Unpack[StepOptions]) -> Pending[Any]:
        """Runs `fn` and journals its result. A finished step never runs again."""
        if not callable(fn):
            raise TypeError(f"step {name!r} needs a function, not a {type(fn).__name__}; put `lambda:` in front")
        check_options("step", options, StepOptions.__annotations__)
        plan: dict[str, Any] = {"kind": "do", "timeout": self._wait(options.get("timeout", 3600))}
        if (retries := options.get("retries")) is not None:
            retry = retries if isinstance(retries, Retry) else Retry(retries)
            plan["retry"] = {"limit": retry.limit, "delay": self._wait(retry.delay), "backoff": retry.backoff}
        if (key := options.get("concurrency")) is not None:
            plan["concurrency"] = _checked("concurrency key", key)
        if (environment := options.get("environment")) is not None:
            plan |= _gated(environment if isinstance(environment, Environment) else Environment(environment))
        if (rollback := options.get("rollback")) is None:
            return self._submit(_checked("name", name), plan, fn)
        if not callable(rollback):
            raise TypeError(
                f"the rollback of step {name!r} must be a function of its result; put `lambda result:` in front"
            )
        return self._submit(_checked("name", name), {**plan, "rollback": True}, fn, rollback)

    def run(self, name: str, ws: Workspace, command: Command, **options: Unpack[RunOptions]) -> Pending[CommandResult]:
        """A step that runs one command."""
        check_options("command", options, RunOptions.__annotations__)
        of_step: Any = {key: value for key, value in options.items() if key in StepOptions.__optional_keys__}
        # Copied, since a loop may go on to change its list or dict before the step starts.
        of_command: Any = {key: _copy(value) for key, value in options.items() if key not in of_step}
        argv = _copy(command)
        return self.do(name, lambda: run_in_sandbox(ws, argv, **of_command), **of_step)

    async def all(self, /, **branches: Awaitable[Any]) -> dict[str, Any]:
        """Lets every branch finish. If any failed, raises `StepFailed` with all outcomes in `.results`."""
        results = dict(zip(branches, await asyncio.gather(*branches.values(), return_exceptions=True), strict=True))
        errors = {name: result for name, result in results.items() if isinstance(result, BaseException)}
        for error in errors.values():
            if not isinstance(error, StepFailed):
                raise error
        if errors:
            failure = StepFailed("; ".join(f"{name}: {error}" for name, error in errors.items()))
            failure.results = results
            raise failure
        return results

    def sleep(self, name: str, duration: Duration) -> Pending[None]:
        return self._submit(_checked("name", name), {"kind": "sleep", "seconds": self._wait(duration)})

    def sleep_until(self, name: str, when: datetime | float) -> Pending[None]:
        """`when` is a datetime, UTC if it names no zone, or a Unix time. A time in the past returns at once."""
        moment = when.timestamp() if isinstance(when, datetime) else float(when)
        if not math.isfinite(moment):
            raise ValueError(f"sleep_until needs a datetime or a Unix time, not {when!r}")
        self._wait(max(moment - datetime.now().timestamp(), 0))
        return self._submit(_checked("name", name), {"kind": "sleep_until", "when": moment})

    def wait_for_event(self, name: str, *, type: str, timeout: Duration = "24 hours") -> Pending[ReceivedEvent]:
        """Waits at no cost. Raises `EventTimeout`, or `Rejected` if it is an approval that someone refuses."""
        plan = {"kind": "wait", "type": _checked("event type", type), "timeout": self._wait(timeout)}
        return self._submit(_checked("name", name), plan)

    def _wait(self, duration: Duration) -> float:
        seconds = to_seconds(duration)
        if seconds > self._longest_wait:
            raise ValueError(
                f"{seconds / 86400:g} days is over the limit of {self._longest_wait / 86400:g} (DYNWF_MAX_WAIT_SECONDS)"
            )
        return seconds


def _checked(what: str, text: str) -> str:
    if not (isinstance(text, str) and 0 < len(text) <= NAME_LIMIT and text.isprintable()):
        raise ValueError(f"a step's {what} must be 1 to {NAME_LIMIT} printable characters, got {text!r:.80}")
    return text


def _gated(environment: Environment) -> dict[str, Any]:
    summary = environment.summary
    if not isinstance(summary, str | None):
        raise TypeError(f"an environment's summary is text, not a {type(summary).__name__}")
    if summary and len(summary) > SUMMARY_LIMIT:  # The end stays too, where a plan has its totals.
        half = SUMMARY_LIMIT // 2 - 50
        summary = f"{summary[:half]}\n\n[{len(summary) - 2 * half} characters are left out]\n\n{summary[-half:]}"
    return {"environment": _checked("environment", environment.name), "summary": summary}


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, list | dict) else value
