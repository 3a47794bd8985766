"""One active stretch of a run: replay the journal, then go on until the run ends or only waits.

The workflow's code moves only when it is given an outcome, and outcomes are committed before they
are given. So delivering the journal again, in order, brings fresh code to the same point.
"""

import asyncio
from collections import deque
from typing import Any

from msgspec import Raw

from ci_service.clock import Clock
from ci_service.engine import protocol
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import Host
from ci_service.engine.journal import Journal
from ci_service.engine.json_values import check_size, dump
from ci_service.engine.protocol import Channel, Failure, RunFailed
from ci_service.engine.replay import Replay, mismatch
from ci_service.engine.schedule import Schedule
from ci_service.engine.steps import Outcome, Step
from ci_service.errors import TooLarge
from ci_service.settings import Settings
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

    def __init__(self, journal: Journal, clock: Clock, settings: Settings) -> None:
        self._journal, self._clock, self._settings = journal, clock, settings
        self._replay = Replay(journal.steps, settings.max_steps)
        self._unstarted: deque[Step] = deque()
        self._changed = asyncio.Event()
        self._sent = self._handled = self._printed = 0
        self._look_for_events = True
        self._end: protocol.End | None = None
        self._error: BaseException | None = None
        journal.on_error = self.fail

    def signal(self) -> None:
        self._look_for_events = True
        self._changed.set()

    def fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._changed.set()

    async def drive(self, event: WorkflowEvent[Any], code: dict[str, Any], channel: Channel, host: Host) -> Raw:
        """Runs the workflow at the other end of `channel`, and returns its output."""
        self._channel = channel
        self._schedule = Schedule(
            self._journal,
            self._clock,
            host,
            lambda step: Attempt(step, self._journal, channel, host, self._send),
            self._changed.set,
            self._settings.max_wait_seconds,
        )
        self._journal.loaded()
        listener = asyncio.create_task(self._listen())
        try:
            await self._catch_up(event, code)
            end = await self._go_on()
        finally:
            listener.cancel()
            await self._schedule.abandon()
        if end.error:
            raise RunFailed(end.error.message, end.error.step)
        return end.value

    async def _catch_up(self, event: WorkflowEvent[Any], code: dict[str, Any]) -> None:
        self._send(
            {
                "op": "start",
                "code": code,
                "payload": Raw(dump(event.payload, "the params")),
                "instance_id": event.instance_id,
                "time": event.timestamp.timestamp(),
                "seed": self._journal.run.seed,
                "value_limit": self._settings.max_value_bytes,
                "longest_wait": self._settings.max_wait_seconds,
            }
        )
        for step in self._replay.outcomes():
            self._deliver(step)
        while not self._is_idle():
            await self._wait()
        self._replay.verify(ended=self._end is not None)

    async def _go_on(self) -> protocol.End:
        schedule = self._schedule
        while True:
            idle = self._is_idle()
            if schedule.finished:
                outcomes, schedule.finished = schedule.finished, []
                await self._journal.record(outcomes)
                for step, _ in outcomes:
                    self._deliver(step)
            elif schedule.stuck:
                await self._journal.flush()
                raise Restart
            elif not idle:
                await self._wait()
            elif self._unstarted:
                await self._start_steps()
            elif self._end and not schedule.attempts:
                return self._end
            elif not await self._wake_a_waiter():
                await self._wait(schedule.next_due())

    async def _start_steps(self) -> None:
        for _ in range(len(self._unstarted)):
            step = self._unstarted.popleft()
            await self._schedule.start(step)
            self._look_for_events |= step.event_type is not None

    async def _wake_a_waiter(self) -> bool:
        """Runs only while the workflow is idle, so an event never goes to a wait that is about to be cancelled."""
        schedule, now = self._schedule, self._clock.now()
        due = schedule.next_due()
        if due is None:
            if not schedule.attempts:
                raise RunFailed("the workflow can never go on: it waits for something other than a step")
            return False
        waits, park = schedule.waits(), not schedule.attempts and due > now + _LINGER_SECONDS
        if park or (waits and (self._look_for_events or due <= now)):
            self._look_for_events = False
            if step := await self._journal.take_event(waits, due, or_park=park):
                del schedule.waiting[step]
                self._look_for_events = True
                self._deliver(step)
                return True
            if park:
                raise Parked
        if due <= now:
            # An event sent since `due` may come before the next timer.
            schedule.fire(due if waits else now)
            self._look_for_events = True
        return due <= now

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
        step.value = None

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
                    self._unstarted.append(step)
                    self._journal.changed(step)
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
        return self._schedule.attempts.get(self._replay.step(call))

    def _within_limit(self, outcome: Outcome) -> Outcome:
        try:
            check_size(len(outcome.value), "the result", self._settings.max_value_bytes)
        except TooLarge as error:
            return Outcome(failure=Failure("NonRetryableError", str(error)))
        return outcome

    def _print(self, message: protocol.Print) -> None:
        data = message.text.encode()
        self._printed += len(data)
        if self._printed > self._settings.max_log_bytes:
            raise RunFailed(f"the workflow printed over {self._settings.max_log_bytes} bytes (DYNWF_MAX_LOG_BYTES)")
        if message.step is None:
            self._journal.printed(message.position, data)
        else:
            self._journal.log(self._replay.step(message.step), data)
