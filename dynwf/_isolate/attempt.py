"""One execution of a step's function, and the binding calls that it makes."""

import asyncio
import inspect
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from dynwf import values
from dynwf._isolate import failures
from dynwf._isolate.channel import Channel, Message, to_json
from dynwf._isolate.rebinding import Captured
from dynwf.bindings import Pending
from dynwf.errors import NonRetryableError

_LABELS = {
    ("sandbox", "run"): "run_in_sandbox",
    ("sandbox", "read_file"): "read_file",
    ("images", "build"): "build_image",
}


def encode_within(limit: int, what: str, value: Any) -> Any:
    try:
        encoded = values.encode(value)
        size = len(to_json(encoded).encode())
    except (TypeError, ValueError) as error:
        raise NonRetryableError(f"{what}: {error}") from None
    if size > limit:
        raise NonRetryableError(f"{what} is {size} bytes, over the limit of {limit} (DYNWF_MAX_VALUE_BYTES)")
    return encoded


def never_started(coroutine: Pending[Any]) -> bool:
    return inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED


@dataclass(eq=False)
class Attempt:
    step: int
    name: str
    channel: Channel
    value_limit: int
    captured: Captured
    dropped: str | None = None
    _over: bool = False
    _calls: dict[Pending[Any], str] = field(default_factory=dict)
    _replies: dict[int, asyncio.Future[Any]] = field(default_factory=dict)
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    async def run(self, fn: Callable[..., Any], argument: object) -> Message:
        """Gives `fn` the argument if it takes one. Returns the `value` or the `failure`."""
        try:
            self.captured.check()
            result = fn(argument) if _takes_argument(fn) else fn()
            while inspect.isawaitable(result):
                result = await result
            self.captured.check(begun=True)
            if self.dropped:
                raise NonRetryableError(self.dropped)
            value = encode_within(self.value_limit, "the step's result", result)
            for call, label in self._calls.items():
                if never_started(call):
                    raise NonRetryableError(f"{label} was called but never awaited; `await` it or return it")
            return {"value": value}
        except BaseException as error:
            if not isinstance(error, asyncio.CancelledError):
                sys.stderr.write(failures.format_traceback(error))
            return {"failure": failures.to_failure(error)}
        finally:
            self._over = True
            for call in filter(never_started, self._calls):
                call.close()
            sys.stdout.flush()

    def invoke(self, binding: str, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pending[Any]:
        self.captured.check(begun=True)
        label = _LABELS.get((binding, method), f"self.env.{binding}.{method}")
        arguments = encode_within(self.value_limit, f"the arguments of {label}", [args, kwargs])
        call = self._call({"binding": binding, "method": method, "arguments": arguments})
        self._calls[call] = label
        return call

    async def _call(self, request: Message) -> Any:
        if self._over:
            raise asyncio.CancelledError
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        self.channel.send({"op": "invoke", "step": self.step, "call": number, **request})
        try:
            return await reply
        except asyncio.CancelledError:
            if not self._over:
                self.channel.send({"op": "abandon", "step": self.step, "call": number})
            raise
        finally:
            del self._replies[number]

    def receive(self, message: Message) -> None:
        reply = self._replies.get(message["call"])
        if reply is None or reply.done():
            return
        if "failure" in message:
            reply.set_exception(failures.from_failure(message["failure"]))
        else:
            reply.set_result(values.decode(message["value"]))


def _takes_argument(fn: Callable[..., Any]) -> bool:
    """Only for a parameter with no default, so `lambda cell=cell: ...` keeps its value."""
    if isinstance(fn, FunctionType):
        return fn.__code__.co_argcount > len(fn.__defaults__ or ())
    try:
        inspect.signature(fn).bind()
    except TypeError:
        return True
    except ValueError:  # A built-in with no signature.
        pass
    return False
