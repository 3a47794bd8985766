"""Which attempt a row came from, and whether that attempt still counts."""

from typing import Any

import sqlalchemy as sa

from ci_service.database import Transaction
from ci_service.engine.attempt import Attempt
from ci_service.engine.tables import steps
from ci_service.errors import NotFound


def columns_of(attempt: Attempt) -> dict[str, Any]:
    step = attempt.step
    return {
        "run_id": attempt.run_id,
        "step": step.number,
        "step_started_at": step.started_at,
        "attempt": attempt.number,
    }


def of_attempt(table: sa.Table, attempt: Attempt) -> sa.ColumnElement[bool]:
    return sa.and_(*(table.c[name] == value for name, value in columns_of(attempt).items()))


def of_last_attempt(table: sa.Table) -> sa.ColumnElement[bool]:
    """Joins a row to its step, unless a later attempt or a restart has overtaken it."""
    return sa.and_(
        steps.c.run_id == table.c.run_id,
        steps.c.number == table.c.step,
        steps.c.started_at == table.c.step_started_at,
        steps.c.attempts == table.c.attempt,
        ~steps.c.discarded,
    )


def chosen_steps(tx: Transaction, run_id: str, step: str | None) -> sa.ColumnElement[bool]:
    """Those with this name, else the one with this number."""
    if step is None:
        return sa.true()
    for chosen in (steps.c.name == step, sa.cast(steps.c.number, sa.String) == step):
        if tx.execute(sa.select(steps.c.number).where(steps.c.run_id == run_id, ~steps.c.discarded, chosen)).first():
            return chosen
    raise NotFound(f"the run has no step {step!r:.200}")
