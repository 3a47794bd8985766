"""Whether an attempt still needs what it gave a lasting name."""

import sqlalchemy as sa

from ci_service.database import Transaction
from ci_service.engine.tables import ENDED, Status, runs, steps

_STATE = (
    sa.select(runs.c.status, runs.c.generation, runs.c.worker, steps.c.status, steps.c.attempts)
    .outerjoin(steps, (steps.c.run_id == runs.c.id) & (steps.c.number == sa.bindparam("step")))
    .where(runs.c.id == sa.bindparam("run"))
)


def is_needed(tx: Transaction, name: str, worker: str | None) -> bool:
    run_id, *numbers = name.split("-")[:4]
    generation, step, attempt = map(int, numbers)
    if (row := tx.execute_hot(_STATE, {"run": run_id, "step": step}).fetchone()) is None:
        return False
    run_status, current_generation, current_worker, status, attempts = row
    if run_status in ENDED or (current_generation, current_worker) != (generation, worker) or status in ENDED:
        return False
    # The start of an attempt is stored a moment after it happens.
    return attempts is None or attempts < attempt or (attempts == attempt and status == Status.RUNNING)
