"""All that one stretch writes. Each transaction checks the stretch's token first."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from ci_service.clock import Clock
from ci_service.database import Database, Series, Transaction
from ci_service.engine.events import consume_next
from ci_service.engine.lifecycle import Lifecycle, Locked
from ci_service.engine.logs import note
from ci_service.engine.steps import Outcome, Step
from ci_service.engine.tables import Status, logs, runs, steps

T = TypeVar("T")

# Progress and output wait this long to share a commit with whatever follows. Outcomes never wait.
_BATCH_SECONDS = 0.05
_BATCH_BYTES = 512 * 1024

_RUN = sa.select(runs).where(runs.c.id == sa.bindparam("run"))
_STEPS = sa.select(steps).where(steps.c.run_id == sa.bindparam("run")).order_by(steps.c.number)
_INSERT_STEP, _INSERT_LOG = steps.insert(), logs.insert()
_UPDATE_STEP = steps.update().where(steps.c.run_id == sa.bindparam("run"), steps.c.number == sa.bindparam("step"))


class Journal:
    run: sa.Row[Any]
    steps: list[Step]

    def __init__(self, database: Database, lifecycle: Lifecycle, clock: Clock, run_id: str, token: int) -> None:
        self.on_error: Callable[[BaseException], object] = lambda error: None
        self._database, self._lifecycle, self._clock = database, lifecycle, clock
        self._run_id, self._token = run_id, token
        self._position = 0
        self._changed: dict[Step, None] = {}
        self._output: dict[int | None, bytearray] = {}
        self._output_size = 0
        self._run_columns: dict[str, Any] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._writes = Series()

    async def open(self) -> None:
        def begin(tx: Transaction, run: Locked) -> tuple[sa.Row[Any], Sequence[sa.Row[Any]]]:
            self._lifecycle.move(tx, run, Status.RUNNING)
            return tx.execute(_RUN, {"run": run.id}).one(), tx.execute(_STEPS, {"run": run.id}).all()

        self.run, rows = await self._commit(begin)
        self.steps = [Step.from_row(row) for row in rows]
        self._position = max((step.position or 0 for step in self.steps), default=0)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def changed(self, step: Step) -> None:
        self._changed[step] = None
        self._flush_soon()

    def loaded(self) -> None:
        if self.run.faults:
            self._run_columns["faults"] = 0

    def log(self, step: Step | None, data: bytes) -> None:
        self._output.setdefault(step.number if step else None, bytearray()).extend(data)
        self._output_size += len(data)
        self._flush_soon()

    def note(self, step: Step | None, text: str) -> None:
        self.log(step, note(text))

    def printed(self, position: int, data: bytes) -> None:
        """The workflow's own output, unless an earlier stretch has logged it."""
        if position > self.run.printed:
            self._run_columns["printed"] = position
            self.log(None, data)

    async def drain(self) -> None:
        """Holds back whoever writes output faster than it can be stored."""
        if self._output_size >= _BATCH_BYTES:
            await self.flush()

    async def flush(self) -> None:
        await self._commit(lambda tx, run: None)

    async def record(self, outcomes: Sequence[tuple[Step, Outcome]]) -> None:
        for step, outcome in outcomes:
            self._apply(step, outcome.columns(self._position + 1, self._clock.now()))
            self._changed[step] = None
        await self.flush()

    async def take_event(self, waits: Sequence[Step], until: float, *, or_park: bool) -> Step | None:
        """Gives one waiting step its event and its outcome, in one transaction."""

        def take(tx: Transaction, run: Locked) -> tuple[Step, dict[str, Any]] | None:
            if waits and (found := consume_next(tx, run.id, waits, until)):
                columns = found[1].columns(self._position + 1, self._clock.now())
                tx.execute(_UPDATE_STEP, {"run": run.id, "step": found[0].number, **columns})
                return found[0], columns
            if or_park:
                self._lifecycle.move(tx, run, Status.WAITING, wake_at=until)
            return None

        if taken := await self._commit(take):
            self._apply(*taken)
            return taken[0]
        return None

    async def move(self, status: Status, **columns: Any) -> None:
        await self._commit(lambda tx, run: self._lifecycle.move(tx, run, status, **columns))

    def _apply(self, step: Step, columns: dict[str, Any]) -> None:
        vars(step).update(columns)
        self._position += 1

    def _flush_soon(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._flush_now)

    def _flush_now(self) -> None:
        def check(write: asyncio.Future[None]) -> None:
            if error := write.exception():
                self.on_error(error)

        self._commit(lambda tx, run: None).add_done_callback(check)

    def _commit(self, then: Callable[[Transaction, Locked], T]) -> asyncio.Future[T]:
        self.close()
        run_id, run_columns = self._run_id, self._run_columns
        new = [{"run_id": run_id, **step.columns()} for step in self._changed if not step.stored]
        known = [{"run": run_id, "step": step.number, **step.columns()} for step in self._changed if step.stored]
        output = [{"run_id": run_id, "step": step, "data": bytes(data)} for step, data in self._output.items()]
        for step in self._changed:
            step.stored = True
        self._changed, self._output, self._output_size, self._run_columns, self._timer = {}, {}, 0, {}, None

        def write(tx: Transaction) -> T:
            run = self._lifecycle.hold(tx, run_id, self._token)
            for statement, rows in ((_INSERT_STEP, new), (_UPDATE_STEP, known), (_INSERT_LOG, output)):
                if rows:
                    tx.execute(statement, rows)
            if run_columns:
                self._lifecycle.update(tx, run, **run_columns)
            return then(tx, run)

        return self._database.write(write, self._writes)
