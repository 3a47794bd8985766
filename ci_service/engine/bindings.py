"""How the host offers functions to a workflow's steps."""

import asyncio
import hashlib
import inspect
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from msgspec import Raw
from pydantic import ConfigDict, ValidationError, validate_call

from ci_service.engine.core import Engine
from ci_service.engine.gates import Gate, NoGate
from ci_service.engine.json_values import dump, dump_aside
from ci_service.engine.lifecycle import Fenced
from ci_service.engine.protocol import Failure, Invoke, RunFailed
from ci_service.engine.steps import Outcome, Step
from ci_service.errors import Refusal
from dynwf import CommandFailed, StepFailed, values
from dynwf.errors import PassingFault, failure_class

logger = logging.getLogger(__name__)

CALL_LIMIT, _CALLS_PER_SCOPE = 1000, 8
# The SDK reaches these through `run_in_sandbox` and its kin, not through `self.env`.
_BEHIND_FUNCTIONS = ("sandbox", "images")

Method = TypeVar("Method", bound=Callable[..., Awaitable[Any]])

_VALIDATION = ConfigDict(arbitrary_types_allowed=True, revalidate_instances="always", hide_input_in_errors=True)


class Caller:
    """Whoever calls a binding: an attempt at a step, a tenant's `fetch`, or the platform itself."""

    def __init__(self, engine: Engine, name: str, idempotency_key: str | None = None, number: int = 1) -> None:
        self.engine = engine
        self.name = name
        """The sender of the events that it sends."""
        self.idempotency_key = idempotency_key
        """Set for a step, which a crash or a retry may run again."""
        self.number = number
        self.retry_after = 0.0
        self._effects = Counter[str]()

    async def drain(self) -> None:
        """Returns once the caller has read what it was sent."""

    @asynccontextmanager
    async def turn(self, binding: object) -> AsyncIterator[None]:
        """A binding with a `scope` works on the shared database, so only a few of a scope's calls go at once."""
        if (scope := getattr(binding, "scope", None)) is None:
            yield
        else:
            async with self.engine.turns.setdefault(scope, asyncio.Semaphore(_CALLS_PER_SCOPE)):
                await self.drain()
                yield

    def next_effect(self, what: str) -> str | None:
        """Names something that a step does, the same way each time that the step runs."""
        self._effects[what] += 1
        digest = hashlib.sha256(what.encode()).hexdigest()[:16]
        return self.idempotency_key and f"{self.idempotency_key}/{digest}/{self._effects[what]}"


def exposed(method: Method) -> Method:
    """Lets tenants call `async def method(self, caller, ...)`. Their arguments are checked against its annotations."""
    checked = validate_call(config=_VALIDATION)(method)
    checked.exposed = True  # type: ignore[attr-defined]
    return checked


@dataclass(frozen=True)
class Host:
    """What surrounds a workflow: the objects behind `self.env`, and who compares branches' files at a join."""

    bindings: Mapping[str, object] = field(default_factory=dict)
    find_conflicts: Callable[[Step], Awaitable[list[str]]] | None = None
    gate: Gate = field(default_factory=NoGate)
    key_space: str = ""
    """Only runs of one scope and one space share concurrency keys."""
    around_call: Callable[[Caller], AbstractAsyncContextManager[object]] = nullcontext
    """It may turn one failure into another."""

    async def invoke(self, caller: Caller, request: Invoke) -> Outcome:
        label = f"{request.binding}.{request.method}"
        if request.binding not in self.bindings:
            if request.binding in _BEHIND_FUNCTIONS:
                return _refused("commands run only in CI pipelines")
            known = ", ".join(name for name in self.bindings if name not in _BEHIND_FUNCTIONS) or "nothing"
            return _refused(f"there is no binding {request.binding!r} here; self.env has {known}")
        method: Any = getattr(self.bindings[request.binding], request.method, None)
        if getattr(method, "exposed", None) is not True:
            return _refused(f"self.env.{request.binding} has no method {request.method!r}")
        try:
            args, kwargs = values.decode(list(request.arguments))
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            return _refused(f"the arguments of {label} cannot be read")
        try:
            async with caller.turn(self.bindings[request.binding]), self.around_call(caller):
                return Outcome(Raw(await dump_aside(await method(caller, *args, **kwargs), f"the result of {label}")))
        except ValidationError as error:
            return _refused(f"{label}: {_explain(error, method)}")
        except Refusal as error:
            return _refused(str(error))
        except StepFailed as error:
            failure = msgspec.convert({"type": failure_class(error), "message": str(error)[:4000]}, Failure)
            if isinstance(error, PassingFault):
                caller.retry_after = max(caller.retry_after, error.retry_after)
            if isinstance(error, CommandFailed):
                failure.result = Raw(dump(error.result, "the command's result"))
            return Outcome(failure=failure)
        except (RunFailed, Fenced, sa.exc.SQLAlchemyError):
            raise
        except Exception as error:  # Its text is the host's, and may hold what a tenant must not see.
            logger.exception("%s failed", label)
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            return Outcome(failure=Failure("StepFailed", f"{label} failed on the service's machine: {cause}"))


def _refused(message: str) -> Outcome:
    return Outcome(failure=Failure("NonRetryableError", message[:4000]))


def _explain(error: ValidationError, method: Callable[..., Any]) -> str:
    names = list(inspect.signature(method.__func__).parameters)  # type: ignore[attr-defined]
    problems = []
    for problem in error.errors()[:5]:
        head, *rest = problem["loc"]
        name = names[head] if isinstance(head, int) and head < len(names) else head
        problems.append(f"{'.'.join(map(str, [name, *rest]))}: {problem['msg']}")
    return "; ".join(problems)
