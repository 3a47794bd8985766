"""A test's handle on a run. It always shows the present state."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import sqlalchemy as sa

from ci_service.audit import Actor
from ci_service.ci.builds import summary
from ci_service.ci.environments.approvals import Request, open_requests
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.json_values import load
from ci_service.engine.tables import ENDED, Status, Verdict
from ci_service.testing.records import Effects
from ci_service.testing.rig import Rig
from ci_service.testing.script import Script
from dynwf import Duration
from dynwf.durations import to_seconds

T = TypeVar("T")


class Run:
    def __init__(self, rig: Rig, script: Script, id: str) -> None:
        self.id = id
        self._rig, self._script, self._engine = rig, script, rig.parts.engine
        effects: Effects = script.effects[id]
        self.commands, self.images, self.comments = effects.commands, effects.images, effects.comments

    def __repr__(self) -> str:
        if self._script not in self._rig.parts.scripts.values():
            return f"<Run {self.id}, of a test that is over>"
        return f"<Run {self.status}{f': {error}' if (error := self.error) else ''} {self.steps}>"

    @property
    def status(self) -> str:
        return str(self._state().status)

    @property
    def error(self) -> str | None:
        error: str | None = self._state().error
        return error

    @property
    def output(self) -> Any:
        """What `run` returned. It fails, with the error and the log, unless the run is complete."""
        __tracebackhide__ = True
        if (state := self._state()).status != Status.COMPLETE:
            raise AssertionError(f"the run is not complete: {self.report()}")
        return load(state.output or "null")

    @property
    def skipped(self) -> bool:
        return bool(self._read(lambda tx: summary(tx, self.id)).skipped)

    @property
    def steps(self) -> dict[str, str]:
        """Statuses by name, in order. A name that repeats has that of its last use."""
        return {step.name: str(step.status) for step in self._read(lambda tx: self._engine.runs.steps(tx, self.id))}

    @property
    def approvals(self) -> list[Request]:
        """What waits for a person now."""
        return self._read(lambda tx: open_requests(tx, self.id, self._engine.clock.now()))

    @property
    def children(self) -> list["Run"]:
        query = sa.select(builds.c.run_id).filter_by(parent=self.id).order_by(builds.c.run_id)
        return [Run(self._rig, self._script, id) for id in self._read(lambda tx: tx.execute(query).scalars().all())]

    def log(self, step: str | None = None) -> str:
        async def read() -> bytes:
            return b"".join([part async for part in await self._engine.logs.read(self.id, step)])

        return self._rig.call(read).decode(errors="replace")

    def report(self) -> str:
        return f"{self!r}\n{self.log()}"

    def approve(
        self, step: str | None = None, *, by: str = "maintainer", comment: str | None = None, rollback: bool = False
    ) -> Self:
        return self._answer(Verdict.APPROVED, step, by, comment, rollback)

    def reject(self, step: str | None = None, *, by: str = "maintainer", comment: str | None = None) -> Self:
        return self._answer(Verdict.REJECTED, step, by, comment, False)

    def send_event(self, type: str, payload: Any = None, *, by: str = "maintainer") -> Self:
        self._rig.act(lambda: self._engine.events.send(self.id, type, payload, by))
        return self

    def retry(self) -> Self:
        self._rig.act(lambda: self._engine.control.retry(self.id))
        return self

    def restart(self, from_step: str | None = None) -> Self:
        self._rig.act(lambda: self._engine.control.restart(self.id, from_step))
        return self

    def terminate(self) -> Self:
        self._rig.act(lambda: self._engine.control.terminate(self.id))
        return self

    def finish(self, within: Duration = "30 days") -> Self:
        """Advances time until the run has ended, and no further."""
        __tracebackhide__ = True
        parts = self._rig.parts
        until = parts.clock.now() + to_seconds(within)
        while self.status not in ENDED:
            if not self._rig.call(lambda: parts.timeline.to_next_timer(until)):
                raise AssertionError(f"the run would not end within {within}: {self.report()}")
        return self

    def _answer(self, verdict: Verdict, step: str | None, by: str, comment: str | None, rollback: bool) -> Self:
        approvals, actor = self._rig.parts.approvals, Actor(by, frozenset({by.lower()}))
        self._rig.act(lambda: approvals.answer(self.id, verdict, actor, step=step, comment=comment, rollback=rollback))
        return self

    def _state(self) -> sa.Row[Any]:
        return self._read(lambda tx: self._engine.runs.state(tx, self.id))

    def _read(self, work: Callable[[Transaction], T]) -> T:
        return self._rig.call(lambda: self._engine.database.read(work))
