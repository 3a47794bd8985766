"""Finds a run's artifacts: those of the last attempt of each step that a restart has not discarded."""

import os
from typing import Any

import sqlalchemy as sa

from ci_service.ci.outputs.attempts import chosen_steps, of_last_attempt
from ci_service.ci.outputs.links import destination
from ci_service.ci.outputs.tables import Kind, artifacts
from ci_service.database import Transaction
from ci_service.engine.tables import steps
from ci_service.errors import Conflict, NotFound
from ci_service.workspaces.layers.files import as_written

_MOST_LINKS = 40

_CURRENT = (
    sa.select(artifacts, steps.c.name.label("step_name"))
    .select_from(artifacts.join(steps, of_last_attempt(artifacts)))
    .order_by(artifacts.c.id)
)
_NO_FOLDER = artifacts.c.kind != Kind.FOLDER


def page(tx: Transaction, run_id: str, step: str | None, after: int, limit: int) -> list[sa.Row[Any]]:
    return list(tx.execute(_of_step(tx, run_id, step).where(_NO_FOLDER, artifacts.c.id > after).limit(limit)))


def everything(tx: Transaction, run_id: str, step: str | None) -> list[sa.Row[Any]]:
    """With the folders. A `step` must mean just one."""
    rows = list(tx.execute(_of_step(tx, run_id, step)))
    if step is not None:
        _check_one_step(rows, "artifacts")
    return rows


def file_at(tx: Transaction, run_id: str, path: str, step: str | None) -> sa.Row[Any]:
    """A link gives the file that it leads to, if the same step kept that too."""
    rows = list(tx.execute(_of_step(tx, run_id, step).where(_NO_FOLDER, artifacts.c.path == path)))
    if not rows:
        raise NotFound(f"the run has no artifact {path!r:.200}" + (f" from step {step!r}" if step else ""))
    _check_one_step(rows, repr(path))
    row: sa.Row[Any] | None = rows[0]
    beside = _CURRENT.where(artifacts.c.run_id == run_id, artifacts.c.step == rows[0].step, _NO_FOLDER)
    for _ in range(_MOST_LINKS):
        if row is not None and row.kind == Kind.FILE:
            return row
        if row is None or (source := destination(os.fsdecode(row.source), os.fsdecode(row.target))) is None:
            break
        row = tx.execute(beside.where(artifacts.c.path == as_written(source))).first()
    target = rows[0].target.decode(errors="replace")
    raise NotFound(f"{path!r} is a link to {target!r:.200}, which is not a file that its step kept")


def _of_step(tx: Transaction, run_id: str, step: str | None) -> sa.Select[Any]:
    return _CURRENT.where(artifacts.c.run_id == run_id, chosen_steps(tx, run_id, step))


def _check_one_step(rows: list[sa.Row[Any]], what: str) -> None:
    if len(names := {row.step: row.step_name for row in rows}) > 1:
        listed = ", ".join(f"{name!r} (number {number})" for number, name in sorted(names.items())[:20])
        raise Conflict(f"several steps kept {what}; choose one with ?step=, by name or number: {listed}")
