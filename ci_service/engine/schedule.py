"""Takes each step that was called through its attempts or its wait, up to an outcome."""

import asyncio
from collections.abc import Callable

from ci_service.clock import Clock
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import Host
from ci_service.engine.gates import Answer, Closed
from ci_service.engine.journal import Journal, Waiters
from ci_service.engine.protocol import Do, Failure, Sleep, SleepUntil, Wait
from ci_service.engine.retries import retry_delay
from ci_service.engine.steps import Outcome, Step
from ci_service.engine.tables import Status

_INTERRUPTED = Failure(
    "Interrupted", "this step was cut off in a command with secrets or an environment; check whether it took effect"
)


class Schedule:
    def __init__(
        self,
        journal: Journal,
        clock: Clock,
        host: Host,
        new_attempt: Callable[[Step], Attempt],
        on_change: Callable[[], object],
        longest_wait: float,
    ) -> None:
        self.attempts: dict[int, Attempt] = {}
        """By the number of the call."""
        self.locked_out: dict[Step, None] = {}
        self.gated: dict[Step, Closed | None] = {}
        """None until the gate has been asked."""
        self.elsewhere: dict[Step, str] = {}
        """With the label of the worker that each needs."""
        self.waiting: dict[Step, None] = {}
        self.finished: list[tuple[Step, Outcome]] = []
        self.stuck = False
        self._journal, self._clock, self._host = journal, clock, host
        self._new_attempt, self._on_change, self._longest_wait = new_attempt, on_change, longest_wait
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = self._abandoned = False

    @property
    def busy(self) -> bool:
        return bool(self.attempts or self.waiting or self.locked_out or self.gated or self.elsewhere)

    async def start(self, step: Step) -> None:
        """Starts a new step, or takes up one that an earlier stretch left unfinished."""
        if step.cancelled or (self._is_closed_to(step) and step.status != Status.RUNNING):
            self._terminate(step)
        elif step.environment and not step.is_admitted:  # First, so that nobody holds a key while it waits for people.
            self.gated[step] = None
        elif step.lock_key and not step.has_lock:
            self.locked_out[step] = None
        elif step.wake_at is not None:
            self.waiting[step] = None
        elif step.status == Status.RUNNING:
            self._journal.note(None, f"step {step.name!r} was cut off, and is taken up again")
            self._attempt(step, step.attempts)
        elif step.attempts:  # It needed another worker.
            self._attempt(step, step.attempts)
        else:
            await self._list_conflicts(step)
            now = self._clock.now()
            match step.plan:
                case Do():
                    self._attempt(step, 1)
                case Sleep(seconds):
                    self._wait(step, seconds)
                case SleepUntil(when):
                    self._wait(step, when - now)
                case Wait(type, timeout):
                    step.event_type = type
                    self._wait(step, timeout)

    async def unlock(self, granted: list[Step]) -> None:
        """Starts the steps that got their concurrency key, and shows the others as waiting."""
        for step in granted:
            del self.locked_out[step]
            step.has_lock = True
            await self.start(step)
        for step in self.locked_out:
            if step.status == Status.QUEUED:
                step.status = Status.WAITING
                self._journal.note(step, f"waiting for the concurrency key {step.lock_key!r}")
                self._journal.changed(step)

    async def admit(self, answers: dict[Step, Answer]) -> None:
        for step, answer in answers.items():
            if answer is None:
                answer = await self._host.gate.enter(step)
            if step not in self.gated:  # It was cancelled meanwhile.
                continue
            if isinstance(answer, Closed):
                self.gated[step] = answer
                if step.status == Status.QUEUED:
                    step.status = Status.WAITING
                    self._journal.changed(step)
                continue
            del self.gated[step]
            if answer:
                self._fail(step, answer)
            else:
                step.is_admitted = True
                await self.start(step)

    def waiters(self) -> Waiters:
        in_use = {step.environment for step in (*self.waiting, *self.locked_out, *self.elsewhere) if step.environment}
        return Waiters(list(self.locked_out), list(self.gated), [s for s in self.waiting if s.event_type], in_use)

    def cancel(self, step: Step) -> None:
        step.cancelled = True
        if (attempt := self.attempts.get(step.call)) and attempt.step is step:
            attempt.stop(Failure("StepFailed", "cancelled"))
        elif step in self.waiting or step in self.locked_out or step in self.gated or step in self.elsewhere:
            self.elsewhere.pop(step, None)
            self.gated.pop(step, None)
            self.waiting.pop(step, None)
            self.locked_out.pop(step, None)
            self._terminate(step)

    def close(self) -> None:
        """The workflow has ended: what executes may finish, and nothing but rollbacks goes on."""
        self._closing = True
        queued = [attempt.step for attempt in self.attempts.values() if attempt.only_queued]
        for step in [
            *self.waiting,
            *(step for step in (*self.locked_out, *self.gated) if step.status != Status.RUNNING),
            *queued,
            *self.elsewhere,
        ]:
            self.cancel(step)

    async def abandon(self, *, detach: bool) -> None:
        """Ends every attempt and records nothing. With `detach`, their commands go on, as after a crash."""
        self._abandoned = True
        for attempt in self.attempts.values():
            attempt.detached = detach
            attempt.returned(Outcome())
        if self._tasks:
            await asyncio.wait(self._tasks)

    def next_due(self) -> float | None:
        return min((step.wake_at or 0 for step in self.waiting), default=None)

    def fire(self, until: float) -> None:
        """Ends the sleeps, waits and retry delays that are due by then, earliest first."""
        due = [step for step in self.waiting if (step.wake_at or 0) <= until]
        for step in sorted(due, key=lambda step: (step.wake_at, step.number)):
            del self.waiting[step]
            match step.plan:
                case Do():
                    self._attempt(step, step.attempts + 1)
                case Wait(type, timeout):
                    self._fail(step, Failure("EventTimeout", f"no {type!r} event came within {timeout:g} seconds"))
                case _:
                    self.finished.append((step, Outcome()))

    def _is_closed_to(self, step: Step) -> bool:
        return self._closing and step.undoes is None

    async def _list_conflicts(self, step: Step) -> None:
        if len(step.parents) > 1 and self._host.find_conflicts:
            step.conflicts = await self._host.find_conflicts(step)
            if step.conflicts:
                paths = ", ".join(map(repr, step.conflicts[:3])) + " and more" * (len(step.conflicts) > 3)
                self._journal.note(step, f"parallel branches changed {paths} differently; the last one started wins")

    def _wait(self, step: Step, seconds: float) -> None:
        now = self._journal.paused_at or self._clock.now()  # Resuming adds the length of the pause.
        step.status, step.wake_at = Status.WAITING, now + min(max(seconds, 0), self._longest_wait)
        self.waiting[step] = None
        self._journal.changed(step)

    def _attempt(self, step: Step, number: int) -> None:
        if number != step.attempts:
            step.unsafe, step.logged, step.allowed_failure = [], {}, False
        step.status, step.attempts, step.wake_at = Status.RUNNING, number, None
        self._journal.changed(step)
        attempt = self.attempts[step.call] = self._new_attempt(step)
        task = asyncio.create_task(self._run(attempt))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self, attempt: Attempt) -> None:
        step, outcome = attempt.step, await attempt.run()
        if self._abandoned:
            return
        del self.attempts[step.call]
        self.stuck |= attempt.stuck
        if attempt.moves and not step.cancelled:
            step.status, self.elsewhere[step] = Status.WAITING, str(attempt.label)
            self._journal.changed(step)
            self._on_change()
            return
        step.failed_layers = attempt.failed_layers
        if attempt.unaccounted:
            outcome = Outcome(failure=_INTERRUPTED)
        if not outcome.failure:
            step.layers = attempt.layers
            self.finished.append((step, outcome))
        else:
            step.failed_layers = attempt.layers + attempt.failed_layers
            self._after_failure(step, outcome.failure, attempt.retry_after)
        self._on_change()

    def _after_failure(self, step: Step, failure: Failure, retry_after: float) -> None:
        delay = None if self._is_closed_to(step) else retry_delay(step, failure)
        if step.cancelled:
            self._terminate(step)
        elif delay is None:
            if failure.type == "PassingFault":
                failure.type = "StepFailed"
            self._fail(step, failure)
        else:
            delay = max(delay, retry_after)
            self._journal.note(
                step, f"attempt {step.attempts} failed: {failure.message}; retrying in {delay:g} seconds"
            )
            self._wait(step, delay)

    def _fail(self, step: Step, failure: Failure) -> None:
        self._journal.note(step, failure.message)
        self.finished.append((step, Outcome(failure=failure)))

    def _terminate(self, step: Step) -> None:
        step.status, step.finished_at, step.wake_at = Status.TERMINATED, self._clock.now(), None
        self._journal.changed(step)
