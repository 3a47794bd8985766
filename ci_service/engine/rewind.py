"""Takes steps out of a journal, so that they and all that awaited them run again. The rest stay, with their files."""

import secrets
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from ci_service.database import Transaction
from ci_service.engine.tables import Status, events, runs, steps
from ci_service.errors import Conflict

Choice = Callable[[list[sa.Row[Any]]], set[int]]

_OF_RUN = steps.c.run_id == sa.bindparam("run")
_LIVE = (
    sa.select(*steps.c["number", "name", "after", "beside", "status", "position", "undoes", "key", "layers", "failure"])
    .where(_OF_RUN, ~steps.c.discarded)
    .order_by(steps.c.number)
)
_UPDATE = steps.update().where(_OF_RUN, steps.c.number == sa.bindparam("step"))
_CONSUMED = events.delete().where(events.c.run_id == sa.bindparam("run"), events.c.step == sa.bindparam("number"))
_DISCARDED = {"discarded": True, "position": None, "wake_at": None, "status": Status.TERMINATED}
_FRESH = {
    **dict.fromkeys(("finished_at", "wake_at", "position", "failure", "value")),
    **dict.fromkeys(("layers", "failed_layers", "conflicts"), ()),
    **{
        "status": Status.QUEUED,
        "attempts": 0,
        "cached": False,
        "allowed_failure": False,
        "unsafe": (),
        "logged": {},
        "carried": True,
    },
}


def forget_everything(tx: Transaction, run_id: str) -> None:
    tx.execute(steps.update().where(steps.c.run_id == run_id), {**_DISCARDED, "key": None})
    tx.execute(events.delete().where(events.c.run_id == run_id))


def rewind(tx: Transaction, run_id: str, choose: Choice, now: float) -> int:
    """Returns the position up to which the journal still replays as it was written."""
    rows = list(tx.execute(_LIVE, {"run": run_id}))
    # What was cancelled or rolled back has no result to keep. If it is cancelled again, it never starts.
    again = choose([row for row in rows if row.undoes is None])
    again |= {row.number if row.undoes is None else row.undoes for row in rows if _was_undone(row)}
    discarded: set[int] = set()
    for row in rows:
        if row.undoes is not None or row.beside in discarded or not again.isdisjoint(row.after):
            discarded.add(row.number)
            again.add(row.number)
    kept = [row for row in rows if row.number not in again]
    if (
        any(row.layers for row in kept)
        and tx.execute(sa.select(runs.c.files_expired).where(runs.c.id == run_id)).scalar()
    ):
        raise Conflict(
            "the files of the steps to keep have expired (DYNWF_KEEP_FILES_DAYS, DYNWF_MAX_CACHE_BYTES); restart it all"
        )
    positions = [row.position - 1 for row in rows if row.number in again and row.position]
    intact = min(positions, default=max((row.position or 0 for row in rows), default=0))

    def update(chosen: list[sa.Row[Any]], columns: Callable[[sa.Row[Any]], dict[str, Any]]) -> None:
        if chosen:
            tx.execute(_UPDATE, [{"run": run_id, "step": row.number, **columns(row)} for row in chosen])

    update(
        [row for row in kept if not row.position or row.position > intact],
        lambda row: {"carried": True, "position": None},
    )
    update(
        [row for row in rows if row.number in again and row.number not in discarded],
        lambda row: {
            **_FRESH,
            "started_at": now,
            "key": secrets.token_hex(4) if row.status == Status.COMPLETE else row.key,
        },
    )
    update(
        [row for row in rows if row.number in discarded],
        lambda row: {**_DISCARDED, "key": None if row.status == Status.COMPLETE else row.key or str(row.number)},
    )
    if again:
        tx.execute(_CONSUMED, [{"run": run_id, "number": number} for number in again])
    return int(intact)


def _was_undone(row: sa.Row[Any]) -> bool:
    return bool(row.undoes is not None or row.status == Status.TERMINATED)
