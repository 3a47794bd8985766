"""Runs a workflow's code: its steps are calls to the engine, and their outcomes come back one at a time."""

import asyncio
import contextvars
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dynwf import values
from dynwf._isolate import failures
from dynwf._isolate.attempt import encode_within
from dynwf._isolate.channel import Channel, Message
from dynwf._isolate.forgotten import Forgotten
from dynwf._isolate.lineage import Lineage, current_task, steps_in
from dynwf._isolate.loop import Loop
from dynwf._isolate.rebinding import Captured
from dynwf.bindings import Pending, current_attempt
from dynwf.entrypoint import WorkflowEntrypoint, WorkflowEvent
from dynwf.step import WIDE_JOIN, WorkflowStep


@dataclass(eq=False)
class Step:
    name: str
    count: int
    where: str | None
    functions: list[tuple[Callable[..., Any], Captured]]
    """Its own, then its rollback."""
    context: contextvars.Context
    place: tuple[int, ...] = ()


class Workflow:
    def __init__(self, channel: Channel, loop: Loop, start: Message) -> None:
        self.steps: list[Step] = []
        self._channel, self._loop, self._start = channel, loop, start
        self._counts: Counter[str] = Counter()
        self._forgotten = Forgotten()
        self._outcomes: dict[tuple[str, int], asyncio.Future[Message]] = {}
        self._wide_joins: dict[int, int] = {}
        """The first step that came after each set of steps."""

    async def run(self, entrypoint: WorkflowEntrypoint) -> Any:
        """Returns the output, encoded."""
        start = self._start
        self._forgotten.install()
        created = datetime.fromtimestamp(start["time"], UTC)
        event = WorkflowEvent(values.decode(start["payload"]), start["instance_id"], created)
        output = await entrypoint.run(event, WorkflowStep(self._submit, start["longest_wait"]))
        self._forgotten.check_at_end({task.get_coro() for task in self._loop.tasks[None]})
        return encode_within(start["value_limit"], "the run's output", output)

    def deliver(self, message: Message) -> None:
        outcome = self._outcomes.pop((message["name"], message["count"]), None)
        if outcome is None:
            self._channel.send({"op": "unexpected", "name": message["name"]})
        elif not outcome.cancelled():
            outcome.set_result(message)

    def _submit(self, name: str, plan: Message, *functions: Callable[..., Any]) -> Pending[Any]:
        if outer := current_attempt.get():
            raise RuntimeError(
                f"step {name!r} was called inside step {outer.name!r}, and steps do not nest; "
                "group steps in a plain `async def` and await that"
            )
        self._counts[name] += 1
        where = failures.place_of(traceback.walk_stack(sys._getframe()))
        step = Step(
            name, self._counts[name], where, [(fn, Captured(fn)) for fn in functions], contextvars.copy_context()
        )
        coroutine = self._await_outcome(step, plan)
        self._forgotten.unstarted[step] = coroutine, f"{where}: step {name!r}"
        return coroutine

    async def _await_outcome(self, step: Step, plan: Message) -> Any:
        del self._forgotten.unstarted[step]
        self._forgotten.check()
        task, number = current_task(), len(self.steps)
        if task is None or current_attempt.get():
            raise RuntimeError(f"step {step.name!r} must be awaited by the workflow's own code, outside any step")
        if number >= self._start["step_limit"]:
            raise RuntimeError(f"step {step.name!r} is over the limit of {number} in a run (DYNWF_MAX_STEPS)")
        before, step.place = task.lineage, task.next_place()
        self.steps.append(step)
        outcome = self._outcomes[step.name, step.count] = self._loop.create_future()
        call = {"op": "call", "name": step.name, "count": step.count, "plan": plan, **self._join(before, number)}
        self._channel.send(call)
        try:
            message: Message = await outcome
        except asyncio.CancelledError:
            self._channel.send({"op": "cancel", "step": number})
            raise
        task.lineage = before.followed_by(number)
        if not plan.get("rollback"):
            step.functions = []
        if "failure" in message:
            raise failures.from_failure(message["failure"], step.name, step.where)
        return values.decode(message["value"])

    def _join(self, lineage: Lineage, number: int) -> Message:
        """A long list is sent once, or a gather that follows a gather would cost the square of their size."""
        latest = lineage.latest()
        if latest.bit_count() > WIDE_JOIN and (first := self._wide_joins.setdefault(latest, number)) != number:
            return {"after": [], "beside": first}
        return {"after": sorted(steps_in(latest), key=lambda earlier: self.steps[earlier].place)}
