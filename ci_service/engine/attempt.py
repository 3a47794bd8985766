"""One attempt at a step, seen from the trusted side: its timeout, its binding calls and its files."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NoReturn

from msgspec import Raw

from ci_service.engine.bindings import CALL_LIMIT, Caller, Host
from ci_service.engine.journal import Journal
from ci_service.engine.protocol import Channel, Do, Failure, Invoke
from ci_service.engine.slots import FairSlots
from ci_service.engine.steps import Outcome, Step

_PROBE_SECONDS, _ABORT_PROBES = 0.1, 20


class Attempt(Caller):
    def __init__(
        self, step: Step, journal: Journal, channel: Channel, host: Host, send: Callable[[dict[str, Any]], None]
    ) -> None:
        assert isinstance(step.plan, Do)
        # The same on every attempt, and new only if a restart has thrown the step's result away.
        key = f"{journal.run.id}-{step.key or step.number}"
        super().__init__(journal.engine, journal.run.id, key, step.attempts)
        self.step = step
        self._layers: list[list[str]] = []
        self.failed_layers: list[str] = []
        self.unaccounted = set(step.unsafe)
        """What it began before a crash, and has not found again."""
        self._commands = 0
        self.detached = False
        """A later stretch will take it up, so what it has started must go on."""
        self._named = Counter[str]()
        self.stuck = self.moves = False
        self.label: str | None = None
        """Of the worker that its first command asked for."""
        self.placing, self.is_placed = asyncio.Lock(), False
        self._excused = False
        self._journal, self._channel, self._host, self._send = journal, channel, host, send
        self._loop = asyncio.get_running_loop()
        self._outcome: asyncio.Future[Outcome] = self._loop.create_future()
        self._returned = asyncio.Event()
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._queued = self._calls_made = 0
        self._stalled: set[object] = set()
        self._timeout = self._time_left = step.plan.timeout
        self._timer: asyncio.TimerHandle | None = None
        self._timer_set = 0.0

    @property
    def run_id(self) -> str:
        return str(self._journal.run.id)

    @property
    def layers(self) -> list[str]:
        """Committed with the step if it succeeds, and then seen by the steps that await it."""
        return [layer for of_command in self._layers for layer in of_command]

    def next_layers(self) -> list[str]:
        """Where a command that starts now puts its layers, so that they lie in the order of starting."""
        self._layers.append([])
        return self._layers[-1]

    def lasting_name(self, what: str) -> str:
        """Names something that outlives the service. After a crash, this attempt gets the same names again."""
        self._named[what] += 1
        run = self._journal.run
        return f"{run.id}-{run.generation}-{self.step.number}-{self.number}-{what}-{self._named[what]}"

    async def log(self, name: str, data: bytes, logged: int) -> None:
        """Stores the output and, in the same transaction, how much of it there has been."""
        self.step.logged = {**self.step.logged, name: logged}
        self._journal.changed(self.step)
        self._journal.log(self.step, data)
        await self._journal.drain()

    def forget_log(self, name: str) -> None:
        self.step.logged = {other: size for other, size in self.step.logged.items() if other != name}

    async def drain(self) -> None:
        await self._channel.drain()

    def note(self, text: str) -> None:
        self._journal.note(self.step, text)

    async def mark_unsafe(self, name: str) -> None:
        """From here on, the attempt fails with `Interrupted` if a crash keeps it from finding this again."""
        self.step.unsafe = [*self.step.unsafe, name]
        self._journal.changed(self.step)
        await self._journal.flush()

    def ran_command(self, *, cached: bool) -> None:
        """A step shows as cached if all its commands were."""
        self._commands += 1
        self.step.cached = cached and (self.step.cached or self._commands == 1)

    def spend(self, seconds: float) -> None:
        """Counts time that passed before a crash towards the timeout."""
        self._time_left = min(self._time_left, self._timeout - seconds)
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._update_timer()

    @asynccontextmanager
    async def slot(self, slots: FairSlots) -> AsyncIterator[None]:
        """Holds one for the run's scope. The wait for it does not count towards the timeout."""
        scope = self._journal.run.scope
        self._queued += 1
        self._update_timer()
        try:
            await slots.acquire(scope)
        finally:
            self._queued -= 1
            self._update_timer()
        try:
            yield
        finally:
            slots.release(scope)

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """The time that a binding call spends in the block does not count towards the timeout. Blocks may nest."""
        outermost = (call := asyncio.current_task()) not in self._stalled
        self._stalled.add(call)
        self._update_timer()
        try:
            yield
        finally:
            if outermost:
                self._stalled.discard(call)
                self._update_timer()

    @property
    def calls(self) -> list[asyncio.Task[None]]:
        return list(self._calls.values())

    @property
    def only_queued(self) -> bool:
        return 0 < self._queued == self._calls_made

    async def run(self) -> Outcome:
        """Returns only when nothing of this attempt is running, so attempts never overlap."""
        if self._outcome.done():
            return self._outcome.result()
        undo = {} if self.step.undoes is None else {"undo": Raw(self.step.parents[0].value or "null")}
        about = {"step": self.step.call, "attempt": self.number, "idempotency_key": self.idempotency_key}
        self._send({"op": "execute", **about, **undo})
        self._update_timer()
        try:
            outcome = await self._outcome
            if not self._returned.is_set():
                await self._abort()
            return outcome
        finally:
            self._update_timer()
            if calls := self._cancel_calls():
                await asyncio.wait(calls)

    def returned(self, outcome: Outcome) -> None:
        self._returned.set()
        self._end(outcome)

    def stop(self, failure: Failure) -> None:
        self._end(Outcome(failure=failure))

    async def move(self) -> NoReturn:
        """Stops the attempt, which begins again on a worker with its label."""
        self.moves |= not self._outcome.done()
        self.stop(Failure("StepFailed", "moved"))
        await self._loop.create_future()
        raise AssertionError("only a cancellation ends that wait")

    def excuse(self) -> None:
        """Another step's function is blocking the workflow's process, so this one cannot answer."""
        self._excused = True

    def invoke(self, request: Invoke) -> None:
        if self._outcome.done():
            self._reply(request, Outcome(failure=Failure("NonRetryableError", "the attempt has been stopped")))
        elif len(self._calls) >= CALL_LIMIT or request.call in self._calls:
            message = f"a step may have {CALL_LIMIT} binding calls under way at once"
            self._reply(request, Outcome(failure=Failure("NonRetryableError", message)))
        else:
            self._calls_made += 1
            call = self._calls[request.call] = self._loop.create_task(self._invoke(request))
            call.add_done_callback(lambda call: self._call_ended(request.call))
            self._update_timer()

    def abandon(self, call: int) -> None:
        if (task := self._calls.get(call)) and not task.cancelling():
            task.cancel()

    async def _invoke(self, request: Invoke) -> None:
        self._reply(request, await self._host.invoke(self, request))

    def _call_ended(self, number: int) -> None:
        call = self._calls.pop(number)
        self._update_timer()
        if not call.cancelled() and (error := call.exception()):
            self._journal.on_error(error)

    def _reply(self, request: Invoke, outcome: Outcome) -> None:
        self._send(outcome.reply_to(request))

    def _end(self, outcome: Outcome) -> None:
        if not self._outcome.done():
            self._outcome.set_result(outcome)

    def _cancel_calls(self) -> list[asyncio.Task[None]]:
        for call in self._calls:
            self.abandon(call)
        return list(self._calls.values())

    async def _abort(self) -> None:
        self._cancel_calls()
        self._send({"op": "abort", "step": self.step.call})
        unanswered = 0
        while unanswered < _ABORT_PROBES:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._returned.wait(), _PROBE_SECONDS)
                return
            unanswered = 0 if self._excused else unanswered + 1
            self._excused = False
            self._channel.interrupt()
        self.stuck = True

    def _update_timer(self) -> None:
        counting = not self._outcome.done() and not 0 < self._queued + len(self._stalled) == len(self._calls)
        if counting and not self._timer:
            self._timer_set = self._loop.time()
            self._timer = self._loop.call_later(max(self._time_left, 0), self._time_out)
        elif self._timer and not counting:
            self._timer.cancel()
            self._timer, self._time_left = None, self._time_left - (self._loop.time() - self._timer_set)

    def _time_out(self, probed: bool = False) -> None:
        # Its last call has been answered, so it may be finished and only held up by another step. Ask first.
        if self._calls_made and not self._calls and (self._excused or not probed):
            self._excused = False
            self._channel.interrupt()
            self._timer = self._loop.call_later(_PROBE_SECONDS, self._time_out, True)
        else:
            self.stop(Failure("StepTimeout", f"timed out after {self._timeout:g} seconds"))
