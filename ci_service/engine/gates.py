"""Steps with an environment. The host says who may enter one, and the engine lets one run be in it at a time."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

import sqlalchemy as sa

from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.feed import Item, note
from ci_service.engine.lifecycle import Locked
from ci_service.engine.protocol import Failure
from ci_service.engine.steps import Step
from ci_service.engine.tables import Entry, Status, steps

_UNFINISHED = sa.select(steps.c.number).where(
    steps.c.run_id == sa.bindparam("run"),
    steps.c.environment == sa.bindparam("name"),
    steps.c.finished_at.is_(None),
    ~steps.c.discarded,
)


class Closed(NamedTuple):
    until: float | None = None
    """When to ask again, if the run is not signalled before."""
    news: str | None = None
    """For the step's log."""


Answer = Closed | Failure | None
"""Not yet, never, or now."""


def earliest(due: float | None, answers: Iterable[Answer]) -> float | None:
    times = [due, *(answer.until for answer in answers if isinstance(answer, Closed))]
    return min((time for time in times if time is not None), default=None)


class Gate(Protocol):
    def ask(self, tx: Transaction, step: Step) -> Answer:
        """Asked at each wake, for the first of the steps that wait for one environment, and of those cut off in it."""

    async def enter(self, step: Step) -> Failure | None:
        """The last word, once the run holds the environment."""

    def leave(self, tx: Transaction, step: Step, *, is_last: bool) -> None:
        """In the transaction that stores the step's end. `is_last` says that no other is in or before its gate."""


class NoGate:
    def ask(self, tx: Transaction, step: Step) -> Answer:
        return Failure("NonRetryableError", "only CI pipelines have environments")

    async def enter(self, step: Step) -> Failure | None:
        raise AssertionError("nothing gets this far")

    def leave(self, tx: Transaction, step: Step, *, is_last: bool) -> None:
        """Nothing was recorded."""


class Gates:
    """One stretch's."""

    def __init__(self, engine: Engine, gate: Gate, generation: int) -> None:
        self._locks, self._feed, self._gate, self._generation = engine.locks, engine.feed, gate, generation

    def ask(self, tx: Transaction, run: Locked, gated: Sequence[Step]) -> dict[Step, Answer]:
        answers: dict[tuple[str | None, bool], Answer] = {}
        questions = {step: (step.environment, step.status == Status.RUNNING) for step in gated}
        for step, question in questions.items():
            if question not in answers:
                answer = answers[question] = self._gate.ask(tx, step) or self._hold(tx, run, step)
                if isinstance(answer, Closed) and answer.news:
                    self._feed.append(tx, run.id, [Item(Entry.LOG, step.number, note(answer.news))])
        return {step: answers[question] for step, question in questions.items()}

    def leave(self, tx: Transaction, run: Locked, finished: Sequence[Step]) -> None:
        for step in finished:
            is_last = not tx.execute(_UNFINISHED, {"run": run.id, "name": step.environment}).first()
            self._gate.leave(tx, step, is_last=is_last)
            if is_last:
                self._locks.leave_queue(tx, run, str(step.environment))

    def release_idle(self, tx: Transaction, run: Locked, in_use: Collection[str]) -> None:
        self._locks.release_environments(tx, run, self._generation, but=in_use)

    def _hold(self, tx: Transaction, run: Locked, step: Step) -> Closed | None:
        is_held, is_new = self._locks.acquire_environment(tx, run, self._generation, str(step.environment))
        if is_held:
            return None
        return Closed(news=f"waiting for another run to leave {step.environment!r}" if is_new else None)
