"""Runs one stretch of one workflow. The loop goes idle between any two messages from the engine."""

import asyncio
import contextvars
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from types import FrameType
from typing import Any, NoReturn

from dynwf import values
from dynwf._isolate import failures
from dynwf._isolate.attempt import Attempt, encode_within
from dynwf._isolate.channel import Channel, Message
from dynwf._isolate.determinism import World
from dynwf._isolate.forgotten import Forgotten
from dynwf._isolate.lineage import Lineage, current_task
from dynwf._isolate.loop import Loop
from dynwf._isolate.modules import LoadError, Modules
from dynwf._isolate.output import Output
from dynwf._isolate.rebinding import Captured
from dynwf.bindings import Caller, Pending, current_attempt
from dynwf.entrypoint import WorkflowEvent
from dynwf.records import StepContext
from dynwf.step import WorkflowStep


@dataclass(eq=False)
class _Body:
    fn: Callable[..., Any]
    captured: Captured
    context: contextvars.Context


@dataclass(eq=False)
class _Step:
    name: str
    count: int
    where: str | None
    body: _Body | None
    place: tuple[int, ...] = ()


class Session:
    def __init__(self, channel: Channel, world: World) -> None:
        self.output = Output(self._print)
        self._channel, self._world, self._loop = channel, world, Loop()
        self._counts: Counter[str] = Counter()
        self._forgotten = Forgotten()
        self._steps: list[_Step] = []
        self._outcomes: dict[tuple[str, int], asyncio.Future[Message]] = {}
        self._attempts: dict[int, tuple[Attempt, asyncio.Task[Message]]] = {}
        self._position = self._value_limit = 0
        self._last_join: tuple[Lineage | None, list[int]] = None, []
        self._main = ""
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
        self._forgotten.install()
        self._world.begin(message["seed"], message["time"])
        self._value_limit = message["value_limit"]
        self._loop.create_task(self._run(message))

    async def _run(self, start: Message) -> None:
        code = start["code"]
        self._main = code["root"] + code["main"]
        try:
            modules = Modules(code["root"], values.decode(code["files"]))
            workflow = modules.entrypoint(code["main"], code["class_name"])
            created = datetime.fromtimestamp(start["time"], UTC)
            event = WorkflowEvent(values.decode(start["payload"]), start["instance_id"], created)
            running = workflow.run(event, WorkflowStep(self._submit, start["longest_wait"]))
            if not asyncio.iscoroutine(running):
                raise LoadError(f"{self._main}:{workflow.run.__code__.co_firstlineno}: `run` must be `async def`")
            output = await running
            self._forgotten.check_at_end({task.get_coro() for task in self._loop.tasks[None]})
            ending = {"value": encode_within(self._value_limit, "the run's output", output)}
        except BaseException as error:
            sys.stderr.write(failures.format_traceback(error))
            ending = {"error": failures.to_run_error(error, self._main)}
        self.output.flush()
        self._ended = True
        self._channel.send({"op": "end", **ending})

    def _submit(self, name: str, plan: Message, fn: Callable[..., Any] | None = None) -> Pending[Any]:
        if outer := current_attempt.get():
            raise RuntimeError(
                f"step {name!r} was called inside step {outer.name!r}, and steps do not nest; "
                "group steps in a plain `async def` and await that"
            )
        self._counts[name] += 1
        body = _Body(fn, Captured(fn), contextvars.copy_context()) if fn else None
        step = _Step(name, self._counts[name], failures.place_of(traceback.walk_stack(sys._getframe())), body)
        coroutine = self._await_outcome(step, plan)
        self._forgotten.unstarted[step] = coroutine, f"{step.where}: step {name!r}"
        return coroutine

    async def _await_outcome(self, step: _Step, plan: Message) -> Any:
        del self._forgotten.unstarted[step]
        self._forgotten.check()
        task = current_task()
        if task is None or current_attempt.get():
            raise RuntimeError(f"step {step.name!r} must be awaited by the workflow's own code, outside any step")
        before, number, step.place = task.lineage, len(self._steps), task.next_place()
        if before is not self._last_join[0]:  # The branches of a gather all start from one.
            self._last_join = before, sorted(before.latest(), key=lambda earlier: self._steps[earlier].place)
        after = self._last_join[1]
        self._steps.append(step)
        outcome = self._outcomes[step.name, step.count] = self._loop.create_future()
        self._channel.send({"op": "call", "name": step.name, "count": step.count, "after": after, "plan": plan})
        try:
            message: Message = await outcome
        except asyncio.CancelledError:
            self._channel.send({"op": "cancel", "step": number})
            raise
        task.lineage, step.body = before.followed_by(number), None
        if "failure" in message:
            raise failures.from_failure(message["failure"], step.name, step.where)
        return values.decode(message["value"])

    def _on_outcome(self, message: Message) -> None:
        if self._ended:
            return
        outcome = self._outcomes.pop((message["name"], message["count"]), None)
        self._position, self._world.now = message["position"], max(self._world.now, message["time"])
        if outcome is None:
            self._channel.send({"op": "unexpected", "name": message["name"]})
        elif not outcome.cancelled():
            outcome.set_result(message)

    def _on_execute(self, message: Message) -> None:
        self._channel.flush()  # The function may block, and the engine should know all that came before.
        step = self._steps[message["step"]]
        assert step.body
        attempt = Attempt(message["step"], step.name, self._channel, self._value_limit, step.body.captured)
        context = step.body.context.copy()
        context.run(current_attempt.set, attempt)
        about = StepContext(step.name, message["attempt"], message["idempotency_key"])
        task = context.run(self._loop.create_task, attempt.run(step.body.fn, about))
        self._attempts[attempt.step] = attempt, task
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
