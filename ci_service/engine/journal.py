"""All that one stretch writes. Each transaction checks the stretch's token first."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from copy import copy
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from ci_service.database import Series, Transaction
from ci_service.engine.core import Engine
from ci_service.engine.events import consume_next
from ci_service.engine.feed import Item, note, step_item
from ci_service.engine.gates import Answer, Closed, Gate, Gates, earliest
from ci_service.engine.lifecycle import Locked
from ci_service.engine.protocol import RunFailed
from ci_service.engine.steps import Outcome, Step
from ci_service.engine.tables import ENDED, Entry, Status, runs, steps
from ci_service.engine.wake import Job

T = TypeVar("T")

# Progress and output wait this long to share a commit with whatever follows. Outcomes never wait.
_BATCH_SECONDS = 0.05
_BATCH_BYTES = 512 * 1024

_OF_RUN = steps.c.run_id == sa.bindparam("run")
_STEPS = sa.select(steps).where(_OF_RUN).order_by(steps.c.number)
_TIMERS = sa.select(steps.c.number, steps.c.wake_at).where(_OF_RUN, steps.c.wake_at.is_not(None))
_INSERT_STEP = steps.insert()
_UPDATE_STEP = steps.update().where(_OF_RUN, steps.c.number == sa.bindparam("step"))


class _Run(NamedTuple):
    id: str
    scope: str
    generation: int
    seed: str
    began_at: float
    queued_at: float | None
    faults: int
    takeovers: int
    printed: int
    printed_bytes: int
    params: str


_RUN = sa.select(*runs.c[_Run._fields]).where(runs.c.id == sa.bindparam("run"))


class Waiters(NamedTuple):
    locked_out: Sequence[Step] = ()
    gated: Sequence[Step] = ()
    for_events: Sequence[Step] = ()
    environments_in_use: Collection[str] = ()


class Found(NamedTuple):
    granted: list[Step]
    """Those that got their concurrency key."""
    at_gates: dict[Step, Answer]
    answered: Step | None

    @property
    def goes_on(self) -> bool:
        return bool(self.granted or self.answered) or not all(isinstance(x, Closed) for x in self.at_gates.values())


class Journal:
    run: _Run
    steps: list[Step]

    def __init__(self, engine: Engine, job: Job) -> None:
        self.engine = engine
        self.on_error: Callable[[BaseException], object] = lambda error: None
        self.paused_at: float | None = None
        """Any write may set it. Only `refresh` clears it, having read the timers that the pause moved."""
        self._job, self._lifecycle = job, engine.lifecycle
        self._position = 0
        self._generation: int | None = None
        self._changed: dict[Step, None] = {}
        self._from_before: set[Step] = set()
        """Those that ended before a restart, and so left their environment then."""
        self._output: dict[Step | None, bytearray] = {}
        self._output_size = 0
        self._run_columns: dict[str, Any] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._writes = Series()
        self._may_hold_locks = job.token > 0

    async def open(self) -> None:
        def begin(tx: Transaction, run: Locked) -> tuple[_Run, list[Step]]:
            self._lifecycle.move(tx, run, Status.RUNNING, worker=self._lifecycle.worker)
            is_new = run.token == 0 and run.status == Status.QUEUED
            every = [] if is_new else list(map(Step.from_row, tx.execute(_STEPS, {"run": run.id})))
            found = _Run._make(tx.execute_hot(_RUN, {"run": run.id}).fetchone())
            if run.status == Status.QUEUED:
                tx.on_commit(lambda: self._observe_start(found, is_first=all(step.discarded for step in every)))
            return found, every

        self.run, every = await self._commit(begin)
        self.steps, self._generation = every, self.run.generation
        self._printed_bytes = self.run.printed_bytes
        self._results_bytes = sum(len(step.value or step.failure or "") for step in every if not step.discarded)
        self._position = max((step.position or 0 for step in self.steps), default=0)
        self._may_hold_locks |= bool(every)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def changed(self, step: Step) -> None:
        self._changed[step] = None
        self._flush_soon()

    def loaded(self, gate: Gate, key_space: str) -> None:
        self._gates, self._key_space = Gates(self.engine, gate, self.run.generation), key_space
        if self.run.faults:
            self._run_columns["faults"] = 0

    def log(self, step: Step | None, data: bytes) -> None:
        self._output.setdefault(step, bytearray()).extend(data)
        self._output_size += len(data)
        self._flush_soon()

    def note(self, step: Step | None, text: str) -> None:
        self.log(step, note(text))

    def printed(self, step: Step | None, position: int, data: bytes) -> None:
        """The output of the workflow's code, unless an earlier stretch has logged it."""
        if step is None and position <= self.run.printed:
            return
        self._printed_bytes += len(data)
        if self._printed_bytes > (limit := self.engine.settings.max_log_bytes):
            raise RunFailed(f"the workflow printed over {limit} bytes (DYNWF_MAX_LOG_BYTES)")
        self._run_columns["printed_bytes"] = self._printed_bytes
        if step is None:
            self._run_columns["printed"] = position
        self.log(step, data)

    def check_size(self) -> None:
        """Each wake loads all of it into the service's memory."""
        if self._results_bytes > (limit := self.engine.settings.max_results_bytes):
            raise RunFailed(f"the steps' results together are over {limit} bytes (DYNWF_MAX_RESULTS_BYTES)")

    async def drain(self) -> None:
        """Holds back whoever writes output faster than it can be stored."""
        if self._output_size >= _BATCH_BYTES:
            await self.flush()

    async def flush(self) -> None:
        await self._commit(_nothing_more)

    def record(self, outcomes: Sequence[tuple[Step, Outcome]]) -> asyncio.Future[None]:
        if self.run.takeovers:
            self._run_columns["takeovers"], self.run = 0, self.run._replace(takeovers=0)
        for step, outcome in outcomes:
            self._apply(step, outcome.columns(self._position + 1, self.engine.clock.now()))
            self._changed[step] = None
        return self._commit(_nothing_more)

    async def record_again(self, step: Step) -> None:
        """Gives an outcome that was kept through a restart its place in the new order."""
        self._apply(step, {"position": self._position + 1, "carried": False})
        self._changed[step] = None
        self._from_before.add(step)
        await self.flush()

    async def refresh(self, waiting: Sequence[Step]) -> None:
        """Reads what someone else may have changed: whether the run is paused, and when its timers are due."""

        def read(tx: Transaction, run: Locked) -> dict[int, float]:
            self.paused_at = run.paused_at
            return {row.number: row.wake_at for row in tx.execute(_TIMERS, {"run": run.id})} if waiting else {}

        timers = await self._commit(read)
        for step in waiting:
            if step.wake_at is not None:
                step.wake_at = timers.get(step.number, step.wake_at)

    async def poll(self, waiters: Waiters, until: float | None, *, park: bool) -> Found:
        """Looks for what these steps wait for, counting only events sent by `until`.

        An event is consumed and its outcome recorded together. If nothing can go on, it may park the run until then.
        """
        self._may_hold_locks |= bool(waiters.locked_out or waiters.gated)

        def look(tx: Transaction, run: Locked) -> tuple[Found, dict[str, Any]]:
            found, columns = Found([], {}, None), {}
            if run.paused_at is None:
                locks, space = self.engine.locks, self._key_space
                granted = locks.acquire(tx, run, waiters.locked_out, space) if waiters.locked_out else []
                found = Found(granted, self._gates.ask(tx, run, waiters.gated), None)
                if until is not None and (
                    event := consume_next(tx, run.id, waiters.for_events, until, self.engine.clock.now())
                ):
                    step, columns = event[0], event[1].columns(self._position + 1, self.engine.clock.now())
                    tx.execute(_UPDATE_STEP, {"run": run.id, "step": step.number, **columns})
                    self.engine.feed.append(tx, run.id, [step_item(Step(**step.columns() | columns))])
                    found = found._replace(answered=step)
            if park and not found.goes_on:
                if self._may_hold_locks and (waiters.for_events or waiters.gated):
                    self._gates.release_idle(tx, run, waiters.environments_in_use)
                self._lifecycle.move(tx, run, Status.WAITING, wake_at=earliest(until, found.at_gates.values()))
            return found, columns

        found, columns = await self._commit(look)
        if found.answered:
            self._apply(found.answered, columns)
        return found

    async def park_until(self, when: Callable[[Transaction], float | None]) -> bool:
        def park(tx: Transaction, run: Locked) -> bool | RunFailed:
            try:
                wake_at = when(tx)
            except RunFailed as error:  # A write that fails takes all later ones with it, the run's end included.
                return error
            if wake_at is not None:
                self._lifecycle.move(tx, run, Status.WAITING, wake_at=wake_at)
            return wake_at is not None

        if isinstance(result := await self._commit(park), RunFailed):
            raise result
        return result

    async def move(self, status: Status, **columns: Any) -> None:
        def move(tx: Transaction, run: Locked) -> None:
            self._lifecycle.move(tx, run, status, **columns)
            if status in ENDED and self._may_hold_locks:
                self.engine.locks.release(tx, run.id)

        await self._commit(move)

    def _observe_start(self, run: _Run, *, is_first: bool) -> None:
        waited = None if run.queued_at is None else self.engine.clock.now() - run.queued_at
        self.engine.observer.stretch_began(run.id, run.scope, waited, is_first=is_first)

    def _apply(self, step: Step, columns: dict[str, Any]) -> None:
        vars(step).update(columns)
        self._position += 1
        self._results_bytes += len(columns.get("value") or columns.get("failure") or "")
        if "finished_at" in columns:
            self.engine.observer.step_ended(step.kind, step.status, columns["finished_at"] - step.started_at)

    def _flush_soon(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._flush_now)

    def _flush_now(self) -> None:
        def check(write: asyncio.Future[None]) -> None:
            if error := write.exception():
                self.on_error(error)

        self._commit(_nothing_more).add_done_callback(check)

    def _take_items(self) -> list[Item]:
        """A step is announced before its output, and its end after."""
        news = [step for step in self._changed if step.announced != (step.status, step.attempts)]
        items = [step_item(step) for step in news if step.finished_at is None]
        items += [Item(Entry.LOG, step.number if step else None, bytes(data)) for step, data in self._output.items()]
        for step in news:
            step.announced = step.status, step.attempts
        self._output, self._output_size = {}, 0
        return items + [step_item(step) for step in news if step.finished_at is not None]

    def _commit(self, then: Callable[[Transaction, Locked], T]) -> asyncio.Future[T]:
        self.close()
        run_id, run_columns, items = self._job.run_id, self._run_columns, self._take_items()
        new = [{"run_id": run_id, **step.columns()} for step in self._changed if not step.stored]
        known = [{"run": run_id, "step": step.number, **step.columns()} for step in self._changed if step.stored]
        unlocking = {step.number for step in self._changed if step.lock_key and step.finished_at is not None}
        ended = (step for step in self._changed if step.environment and step.finished_at is not None)
        leaving = [copy(step) for step in ended if step not in self._from_before]
        for step in self._changed:
            step.stored = True
        self._changed, self._run_columns, self._timer = {}, {}, None

        def write(tx: Transaction) -> T:
            run = self._lifecycle.hold(tx, self._job, self._generation)
            self.paused_at = run.paused_at or self.paused_at
            if new:
                tx.send(_INSERT_STEP, *new)
            if known:
                tx.send(_UPDATE_STEP, *known)
            if items:
                self.engine.feed.append(tx, run_id, items)
            if unlocking:
                self.engine.locks.release(tx, run_id, unlocking)
            if leaving:
                self._gates.leave(tx, run, leaving)
            if run_columns:
                self._lifecycle.update(tx, run, **run_columns)
            return then(tx, run)

        narrow = then is _nothing_more and not (unlocking or leaving or any(item.about_wait for item in items))
        return self.engine.database.write(write, self._writes, narrow=narrow)


def _nothing_more(tx: Transaction, run: Locked) -> None:
    """Such a write touches only its own run's rows."""
