"""Serves the engine's messages. The loop goes idle between any two of them."""

import asyncio
import contextvars
import os
import sys
import traceback
from collections.abc import Awaitable, Callable
from types import FrameType
from typing import Any, NoReturn

from dynwf import values
from dynwf._isolate import failures, lineage
from dynwf._isolate.attempt import Attempt
from dynwf._isolate.attributes import read_attributes
from dynwf._isolate.channel import Channel, Message
from dynwf._isolate.determinism import World
from dynwf._isolate.loop import Loop
from dynwf._isolate.modules import Modules
from dynwf._isolate.output import Output
from dynwf._isolate.rebinding import Captured
from dynwf._isolate.workflow import Workflow
from dynwf.bindings import Caller, Env, current_attempt
from dynwf.http import Request, Response
from dynwf.records import StepContext

_GOES_ON = object()
_HEADER_BYTES = 64 * 1024


class Session:
    _workflow: Workflow

    def __init__(self, channel: Channel, world: World) -> None:
        self.output = Output(self._print)
        self._channel, self._world, self._loop = channel, world, Loop()
        self._attempts: dict[int, tuple[Attempt, asyncio.Task[Message]]] = {}
        self._position = self._value_limit = 0
        self._ended = False

    def serve(self) -> NoReturn:
        asyncio._set_running_loop(self._loop)  # type: ignore[arg-type]
        received = reported = 0
        while True:
            timeout = self._loop.run_until_idle()
            self.output.flush()
            if not self._channel.has_message:
                if received > reported:
                    self._channel.send({"op": "idle", "received": (reported := received)})
                self._channel.flush()
            if message := self._channel.receive(timeout):
                received += 1
                getattr(self, f"_on_{message['op']}")(message)

    def out_of_time(self, signal: int, frame: FrameType | None) -> NoReturn:
        """The service is about to end this process; say which line it was on."""
        self._channel.send({"op": "stuck", "where": failures.place_of(traceback.walk_stack(frame))})
        self._channel.flush()
        os._exit(1)

    def interrupt(self, signal: int, frame: FrameType | None) -> None:
        """Breaks into a step's function that blocks the loop after it was told to stop."""
        attempt = current_attempt.get()
        if not isinstance(attempt, Attempt) or self._channel.writing:
            return
        if {"op": "abort", "step": attempt.step} in self._channel.peek():
            raise asyncio.CancelledError
        self._channel.send({"op": "blocked", "step": attempt.step})
        self._channel.flush()

    def _on_start(self, message: Message) -> None:
        self._workflow, code = Workflow(self._channel, self._loop, message), message["code"]
        self._begin(message, lambda modules: self._workflow.run(modules.entrypoint(code["main"], code["class_name"])))

    def _on_check(self, message: Message) -> None:
        async def check(modules: Modules) -> object:
            return read_attributes(modules, message["code"]["main"], message["code"]["class_name"], message["names"])

        self._begin(message, check)

    def _on_fetch(self, message: Message) -> None:
        async def answer(handler: Callable[..., Any]) -> Message:
            response = await handler(Request(**values.decode(message["request"])), Env())
            if not isinstance(response, Response):
                raise TypeError(f"`fetch` must return a dynwf.Response, not a {type(response).__name__}")
            body = response.body.encode() if isinstance(response.body, str) else response.body
            if len(body) > (limit := message["value_limit"]):
                raise ValueError(
                    f"the response is {len(body)} bytes, over the limit of {limit} (DYNWF_MAX_VALUE_BYTES)"
                )
            return {**vars(response), "body": body}

        async def start(modules: Modules) -> object:
            if (handler := modules.find(message["code"]["main"], "fetch")) is None:
                return None
            self._value_limit = self._value_limit * 4 // 3 + _HEADER_BYTES  # The body travels in base64.
            self._attempt(0, "fetch", answer, Captured(answer), handler, contextvars.copy_context())
            return _GOES_ON

        self._begin(message, start)

    def _begin(self, message: Message, work: Callable[[Modules], Awaitable[object]]) -> None:
        async def run() -> None:
            code = message["code"]
            try:
                ending = {"value": await work(Modules(code["root"], values.decode(code["files"])))}
            except BaseException as error:
                sys.stderr.write(failures.format_traceback(error))
                ending = {"error": failures.to_run_error(error, code["root"] + code["main"])}
            if ending.get("value") is not _GOES_ON:
                self.output.flush()
                self._ended = True
                self._channel.send({"op": "end", **ending})

        lineage.begin()
        self._world.begin(message["seed"], message["time"])
        self._value_limit = message["value_limit"]
        self._loop.create_task(run())

    def _on_outcome(self, message: Message) -> None:
        if not self._ended:
            self._position, self._world.now = message["position"], max(self._world.now, message["time"])
            self._workflow.deliver(message)

    def _on_execute(self, message: Message) -> None:
        self._channel.flush()  # The function may block, and the engine should know all that came before.
        step, undo = self._workflow.steps[message["step"]], "undo" in message
        about = StepContext(step.name, message["attempt"], message["idempotency_key"])
        argument = values.decode(message["undo"]) if undo else about
        self._attempt(message["step"], step.name, *step.functions[undo], argument, step.context.copy())

    def _attempt(
        self,
        step: int,
        name: str,
        fn: Callable[..., Any],
        captured: Captured,
        argument: object,
        context: contextvars.Context,
    ) -> None:
        attempt = Attempt(step, name, self._channel, self._value_limit, captured)
        context.run(current_attempt.set, attempt)
        task = context.run(self._loop.create_task, attempt.run(fn, argument))
        self._attempts[step] = attempt, task
        task.add_done_callback(lambda task: self._attempt_ended(attempt, task.result()))

    def _attempt_ended(self, attempt: Attempt, result: Message) -> None:
        del self._attempts[attempt.step]
        for task in self._loop.tasks.pop(attempt):
            task.cancel()
        self._channel.send({"op": "result", "step": attempt.step, **result})

    def _on_abort(self, message: Message) -> None:
        if running := self._attempts.get(message["step"]):
            running[1].cancel()

    def _on_reply(self, message: Message) -> None:
        if running := self._attempts.get(message["step"]):
            running[0].receive(message)

    def _print(self, author: Caller | None, text: str) -> None:
        step = author.step if isinstance(author, Attempt) else None
        self._channel.send({"op": "print", "step": step, "position": self._position, "text": text})
        self._channel.flush()
