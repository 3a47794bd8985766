"""One active stretch of a run: replay the journal, then go on until the run ends or only waits.

The workflow's code moves only when it is given an outcome, and outcomes are committed before anything
follows from them. So delivering the journal again, in order, brings fresh code to the same point.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

import sqlalchemy as sa
from msgspec import Raw

from ci_service.database import Transaction
from ci_service.engine import protocol
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import Host
from ci_service.engine.gates import earliest
from ci_service.engine.journal import Journal, Waiters
from ci_service.engine.json_values import check_size, dump_aside
from ci_service.engine.lifecycle import Fenced
from ci_service.engine.protocol import Channel, Failure, RunFailed
from ci_service.engine.replay import Replay, mismatch
from ci_service.engine.schedule import Schedule
from ci_service.engine.steps import Outcome, Step
from ci_service.engine.tables import Status
from ci_service.engine.wake import ANYWHERE
from ci_service.errors import TooLarge
from dynwf import WorkflowEvent

# A timer this near is cheaper to sit out than a replay.
_LINGER_SECONDS = 0.25
_MESSAGES_PER_TURN = 200


class Parked(BaseException):
    """The run is only a row now. Unwinds the stretch."""


class Restart(BaseException):
    """The workflow's process cannot go on; a fresh one takes over from the journal."""


class Stretch:
    """The `step` that the engine gives an entrypoint."""

    def __init__(self, journal: Journal) -> None:
        self.scope: str = journal.run.scope
        self._journal, self._clock, self._settings = journal, journal.engine.clock, journal.engine.settings
        self._replay = Replay(journal.steps, self._settings.max_steps)
        self._unstarted: deque[Step] = deque()
        self._cut_off = [step for step in journal.steps if step.status == Status.RUNNING and not step.discarded]
        self._changed = asyncio.Event()
        self._sent = self._handled = 0
        self._signalled = self._poll = self._leaving = self.driving = False
        self._end: protocol.End | None = None
        self._error: BaseException | None = None
        journal.on_error = self.fail

    def signal(self) -> None:
        self._signalled = True
        self._changed.set()

    def hand_over(self) -> None:
        """It starts nothing more, and leaves for another worker once its attempts have ended."""
        self._leaving = True
        self._changed.set()

    @property
    def is_at_the_start(self) -> bool:
        """The run has stored no step, and has never been restarted."""
        return not (self._journal.steps or self._journal.run.generation)

    @property
    def may_leave(self) -> bool:
        """Not before it has taken up the steps that were cut off, whose commands may be running here."""
        attempts = self._schedule.attempts if self.driving else {}
        return all(step.status != Status.RUNNING or step.call in attempts for step in self._cut_off)

    def fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._changed.set()

    def log(self, text: str) -> None:
        self._journal.log(None, text.encode())

    async def flush(self) -> None:
        await self._journal.flush()

    def held_up_by(self) -> list[asyncio.Task[None]] | None:
        """The binding calls that its attempts wait for, or None while any of the workflow's own code is at work."""
        if not self.driving or self._handled != self._sent:
            return None
        calls = [attempt.calls for attempt in self._schedule.attempts.values()]
        return [call for of_attempt in calls for call in of_attempt] if all(calls) else None

    async def park_until(self, when: Callable[[Transaction], float | None]) -> None:
        """Before any code is driven: parks the run until then or its next signal, unless `when` gives None."""
        if await self._journal.park_until(when):
            raise Parked

    async def leave_for(self, label: str) -> NoReturn:
        await self._journal.move(Status.QUEUED, label=label)
        raise Parked

    async def drive(self, event: WorkflowEvent[Any], code: dict[str, Any], channel: Channel, host: Host) -> Raw:
        """Runs the workflow at the other end of `channel`, and returns its output."""
        self._channel, self.driving = channel, True
        self._schedule = Schedule(
            self._journal,
            self._clock,
            host,
            lambda step: Attempt(step, self._journal, channel, host, self._send),
            self._changed.set,
            self._settings.max_wait_seconds,
        )
        self._journal.loaded(host.gate, host.key_space)
        listener = asyncio.create_task(self._listen())
        detach = False
        try:
            await self._catch_up(event, code)
            end = await self._go_on()
        except (asyncio.CancelledError, Restart, sa.exc.SQLAlchemyError):
            detach = True
            raise
        except Fenced as fenced:
            detach = fenced.keeps_commands
            raise
        finally:
            listener.cancel()
            await self._schedule.abandon(detach=detach)
        if end.error:
            raise RunFailed(end.error.message + self._replay.failed_rollbacks(), end.error.step)
        return end.value

    async def _catch_up(self, event: WorkflowEvent[Any], code: dict[str, Any]) -> None:
        self._send(
            {
                "op": "start",
                "code": code,
                "payload": Raw(await dump_aside(event.payload, "the params")),
                "instance_id": event.instance_id,
                "time": event.timestamp.timestamp(),
                "seed": self._journal.run.seed,
                "value_limit": self._settings.max_value_bytes,
                "longest_wait": self._settings.max_wait_seconds,
                "step_limit": self._settings.max_steps,
            }
        )
        outcomes = self._replay.outcomes()
        for count, step in enumerate(outcomes, 1):
            self._deliver(step)
            if count % _MESSAGES_PER_TURN == 0:
                await asyncio.sleep(0)
        while not self._is_idle():
            await self._wait()
        self._replay.verify(ended=self._end is not None)
        for step in outcomes:
            step.drop_value()

    async def _go_on(self) -> protocol.End:
        schedule, journal = self._schedule, self._journal
        undelivered: list[Step] = []
        while True:
            idle = self._is_idle()
            journal.check_size()
            if schedule.finished:
                outcomes, schedule.finished = schedule.finished, []
                written = journal.record(outcomes)
                undelivered += [step for step, _ in outcomes]
                if not (schedule.attempts or schedule.stuck or self._signalled or journal.paused_at or self._leaving):
                    self._deliver_all(undelivered)  # With no step executing, nothing can come of it before the commit.
                await written
            elif self._signalled:
                self._signalled, self._poll = False, True
                await journal.refresh(list(schedule.waiting))
            elif schedule.stuck:
                await journal.flush()
                raise Restart
            elif journal.paused_at:
                if not schedule.attempts:
                    await journal.poll(Waiters(), self._clock.now(), park=True)
                    raise Parked
                await self._wait()
            elif self._leaving and self.may_leave:
                if not schedule.attempts:
                    await self.leave_for(ANYWHERE)
                await self._wait()
            elif undelivered:
                self._deliver_all(undelivered)
            elif not idle:
                await self._wait()
            elif not self._end and (carried := self._replay.next_carried()):
                await journal.record_again(carried)
                undelivered.append(carried)
            elif self._unstarted:
                await self._start_steps()
            elif schedule.elsewhere and not schedule.attempts and self.may_leave:
                await self.leave_for(next(iter(schedule.elsewhere.values())))
            elif self._end and not schedule.busy:
                if not (self._end.error and (rollback := self._replay.next_rollback(self._clock.now()))):
                    return self._end
                self._enqueue(rollback)
            elif not await self._wake_a_waiter():
                await self._wait(earliest(schedule.next_due(), schedule.gated.values()))

    def _enqueue(self, step: Step) -> None:
        self._unstarted.append(step)
        self._journal.changed(step)

    async def _start_steps(self) -> None:
        for _ in range(min(len(self._unstarted), _MESSAGES_PER_TURN)):
            step = self._unstarted.popleft()
            await self._schedule.start(step)
            self._poll |= bool(step.event_type or step.lock_key)
        if self._unstarted:
            await asyncio.sleep(0)

    async def _wake_a_waiter(self) -> bool:
        """Runs only while the workflow is idle, so an event never goes to a wait that is about to be cancelled."""
        schedule, now = self._schedule, self._clock.now()
        if not schedule.busy:
            raise RunFailed("the workflow can never go on: it waits for something other than a step")
        due, waiters = schedule.next_due(), schedule.waiters()
        is_due, waits = due is not None and due <= now, waiters.for_events
        unasked = None in schedule.gated.values() or any(step.status == Status.QUEUED for step in waiters.locked_out)
        expired = (earliest(None, schedule.gated.values()) or math.inf) <= now
        park = not (schedule.attempts or unasked) and (due is None or due > now + _LINGER_SECONDS)
        if park or unasked or expired or (self._poll and any(waiters)) or (is_due and waits):
            self._poll = False
            found = await self._journal.poll(waiters, due, park=park)
            if park and not found.goes_on:
                raise Parked
            await schedule.unlock(found.granted)
            await schedule.admit(found.at_gates)
            if found.answered:
                del schedule.waiting[found.answered]
                self._deliver(found.answered)
            if found.goes_on or unasked or self._journal.paused_at:
                self._poll |= found.goes_on
                return True
        if is_due and due is not None:
            # An event sent since `due` may come before the next timer.
            schedule.fire(due if waits else now)
            self._poll = True
        return is_due

    def _is_idle(self) -> bool:
        self._changed.clear()
        if self._error:
            raise self._error
        return self._handled == self._sent

    async def _wait(self, until: float | None = None) -> None:
        if self._handled == self._sent or self._schedule.attempts:
            await self._clock.wait(self._changed, until)
            return
        # No step's timeout covers the workflow's own code, and blocking uses no CPU.
        seconds = 4 * self._settings.isolate_cpu_seconds
        reason = f"the workflow blocked for {seconds:g} seconds outside a step (4 times DYNWF_ISOLATE_CPU_SECONDS)"
        timer = asyncio.get_running_loop().call_later(seconds, self._channel.give_up, reason)
        try:
            await self._changed.wait()
        finally:
            timer.cancel()

    def _send(self, message: dict[str, Any]) -> None:
        self._sent += 1
        self._channel.send(message)

    def _deliver(self, step: Step) -> None:
        self._send(step.outcome_message())
        step.drop_value()

    def _deliver_all(self, steps: list[Step]) -> None:
        for step in steps:
            self._deliver(step)
        steps.clear()

    async def _listen(self) -> None:
        try:
            while True:
                for _ in range(_MESSAGES_PER_TURN):
                    self._handle(await self._channel.receive())
                    await self._journal.drain()
                await asyncio.sleep(0)
        except Exception as error:
            self.fail(error)

    def _handle(self, message: protocol.Message) -> None:
        match message:
            case protocol.Idle(received):
                if self._handled < received <= self._sent:
                    self._handled = received
                    self._changed.set()
            case protocol.Call():
                step = self._replay.match(message, self._clock.now())
                if step.finished_at is None:
                    self._enqueue(step)
            case protocol.Cancel(call):
                self._schedule.cancel(self._replay.step(call))
            case protocol.Result(call, value, failure):
                if attempt := self._attempt(call):
                    attempt.returned(self._within_limit(Outcome(value.copy(), failure)))
            case protocol.Invoke(call):
                if attempt := self._attempt(call):
                    attempt.invoke(message)
            case protocol.Abandon(call, number):
                if attempt := self._attempt(call):
                    attempt.abandon(number)
            case protocol.Blocked(call):
                for attempt in self._schedule.attempts.values():
                    if attempt.step.call != call:
                        attempt.excuse()
            case protocol.Print():
                self._print(message)
            case protocol.Unexpected(name):
                raise mismatch(name, "had finished by this point, but was not called")
            case protocol.End(value):
                if failure := self._within_limit(Outcome(value)).failure:
                    raise RunFailed(failure.message)
                self._end = message
                self._schedule.close()

    def _attempt(self, call: int) -> Attempt | None:
        return self._schedule.attempts.get(call)

    def _within_limit(self, outcome: Outcome) -> Outcome:
        try:
            check_size(len(outcome.value), "the result", self._settings.max_value_bytes)
        except TooLarge as error:
            return Outcome(failure=Failure("NonRetryableError", str(error)))
        return outcome

    def _print(self, message: protocol.Print) -> None:
        step = None
        if message.step is not None:
            step = attempt.step if (attempt := self._attempt(message.step)) else self._replay.step(message.step)
        self._journal.printed(step, message.position, message.text.encode())
