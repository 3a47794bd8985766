"""Runs tenant code once, with no journal: to check that it loads, or to answer a request with its `fetch`."""

import asyncio
import secrets
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from msgspec import Raw

from ci_service.dynamic.isolate import Isolate
from ci_service.engine import protocol
from ci_service.engine.bindings import CALL_LIMIT, Caller, Host
from ci_service.engine.json_values import dump, load
from ci_service.engine.protocol import RunFailed
from ci_service.errors import NotFound
from ci_service.settings import Settings
from dynwf import Request, Response


class _Reader(Caller):
    def __init__(self, caller: Caller, isolate: Isolate) -> None:
        super().__init__(caller.engine, caller.name)
        self._isolate = isolate

    async def drain(self) -> None:
        await self._isolate.drain()


async def check(
    isolate: Isolate, code: dict[str, Any], settings: Settings, names: Sequence[str], on_print: Callable[[str], None]
) -> Raw:
    return await _exchange(isolate, {"op": "check", "code": code, "names": names}, settings, None, on_print)


async def fetch(
    isolate: Isolate,
    code: dict[str, Any],
    caller: Caller,
    host: Host,
    request: Request,
    on_print: Callable[[str], None],
) -> Response:
    message = {"op": "fetch", "code": code, "request": Raw(dump(vars(request), "the request"))}
    reader = _Reader(caller, isolate)

    async def invoke(call: protocol.Invoke) -> None:
        isolate.send((await host.invoke(reader, call)).reply_to(call))

    text = bytes(await _exchange(isolate, message, caller.engine.settings, invoke, on_print)).decode()
    if text == "null":
        raise NotFound("the source defines no `async def fetch(request, env)`")
    try:
        return Response(**load(text))  # Checked again, on the trusted side.
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise RunFailed(f"`fetch` gave a broken response: {error}") from None


async def _exchange(
    isolate: Isolate,
    message: dict[str, Any],
    settings: Settings,
    invoke: Callable[[protocol.Invoke], Coroutine[Any, Any, None]] | None,
    on_print: Callable[[str], None],
) -> Raw:
    calls = set[asyncio.Task[None]]()
    seconds = settings.isolate_cpu_seconds
    reason = f"it did not answer within {seconds:g} seconds (DYNWF_ISOLATE_CPU_SECONDS)"
    timer = asyncio.get_running_loop().call_later(seconds, isolate.give_up, reason)
    isolate.send(
        {**message, "seed": secrets.token_hex(32), "time": time.time(), "value_limit": settings.max_value_bytes}
    )
    try:
        while True:
            match await isolate.receive():
                case protocol.End(value, None) | protocol.Result(value=value, failure=None):
                    return value
                case protocol.End(error=protocol.RunError(text)):
                    raise RunFailed(text)
                case protocol.Result(failure=protocol.Failure(message=text, where=where)):
                    raise RunFailed(f"{where}: {text}" if where else text)
                case protocol.Invoke() as request if invoke:
                    if len(calls) >= CALL_LIMIT:
                        raise RunFailed(f"`fetch` may have {CALL_LIMIT} binding calls under way at once")
                    calls.add(call := asyncio.create_task(invoke(request)))
                    call.add_done_callback(calls.discard)
                case protocol.Print(text=text):
                    on_print(text)
            await asyncio.sleep(0)  # A flood of messages must not hold the event loop.
    finally:
        timer.cancel()
        for call in calls:
            call.cancel()
