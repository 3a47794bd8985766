"""Creating runs, reading them back, and deleting them."""

import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.clock import Clock
from ci_service.database import Transaction
from ci_service.engine.lifecycle import Lifecycle
from ci_service.engine.locks import Locks
from ci_service.engine.tables import ENDED, Status, logs, runs, steps
from ci_service.errors import Conflict, NotFound

SUMMARY = runs.c["id", "status", "error", "created_at", "finished_at", "scope", "key"]

_LOG_SLICE, _TURN_SECONDS = 100, 0.02
_STAMP_DIGITS = 14
_INSERT, _NEWEST = runs.insert(), sa.select(sa.func.max(runs.c.id))
_NEW = {
    "status": Status.QUEUED,
    "token": 0,
    "generation": 0,
    "faults": 0,
    "takeovers": 0,
    "printed": -1,
    "printed_bytes": 0,
    "files_expired": False,
}
_STATE = sa.select(*runs.c["id", "status", "output", "error", "owner", "origin"])
_BY_ID = _STATE.where(runs.c.id == sa.bindparam("run"))
_BY_KEY = _STATE.where(runs.c.owner == sa.bindparam("owner"), runs.c.key == sa.bindparam("key"))
_UNSHOWN = ("value", "unsafe", "logged", "layers", "failed_layers")
_STEPS = (
    sa.select(*(column for column in steps.c if column.name not in _UNSHOWN))
    .where(steps.c.run_id == sa.bindparam("run"), ~steps.c.discarded)
    .order_by(steps.c.number)
)


@dataclass(frozen=True)
class NewRun:
    params: str
    """As JSON text."""
    scope: str
    owner: str
    key: str | None = None
    origin: str | None = None


class Runs:
    def __init__(self, lifecycle: Lifecycle, locks: Locks, clock: Clock) -> None:
        self._lifecycle, self._locks, self._clock = lifecycle, locks, clock
        self._newest = math.inf
        self._file_keepers: list[Callable[[str], None]] = []
        self._slices: list[sa.Delete] = []
        self.delete_in_slices(sa.select(logs.c.id).where(logs.c.run_id == sa.bindparam("run")).limit(_LOG_SLICE))

    def delete_in_slices(self, some: sa.Select[Any]) -> None:
        """For a table of which one run may have a great many rows. It selects a few of their keys, given `run`."""
        key: Any = some.selected_columns[0]
        self._slices.append(key.table.delete().where(key.in_(some.correlate(None))))

    def on_files_unneeded(self, remove: Callable[[str], None]) -> None:
        """It is given a run's id once the run has been deleted or its files have expired."""
        self._file_keepers.append(remove)

    def create(self, tx: Transaction, run: NewRun) -> str:
        """Returns the id. Ids sort by age."""
        times = dict.fromkeys(("created_at", "began_at", "queued_at"), self._clock.now())
        run_id = f"{self._next_stamp(tx):0{_STAMP_DIGITS}x}{secrets.token_hex(5)}"
        tx.send(
            _INSERT,
            {**_NEW, **vars(run), "id": run_id, "seed": secrets.token_hex(32), **times},
        )
        self._lifecycle.created(tx, run_id, run.scope)
        return run_id

    def _next_stamp(self, tx: Transaction) -> int:
        """The time in microseconds, unless the clock has been put back behind the newest run's."""
        if (stamp := int(self._clock.now() * 1e6)) <= self._newest:
            stamp = max(stamp, int((tx.execute(_NEWEST).scalar() or "0")[:_STAMP_DIGITS], 16) + 1)
        self._newest = stamp
        return stamp

    def state(self, tx: Transaction, run_id: str) -> sa.Row[Any]:
        if (run := tx.execute(_BY_ID, {"run": run_id}).first()) is None:
            raise NotFound(f"there is no run {run_id!r}")
        return run

    def with_key(self, tx: Transaction, owner: str, key: str) -> sa.Row[Any] | None:
        return tx.execute(_BY_KEY, {"owner": owner, "key": key}).first()

    def owned(self, tx: Transaction, owner: str, id: str) -> sa.Row[Any]:
        """By its id or its key. Someone else's run is not told apart from none."""
        run = tx.execute(_BY_ID, {"run": id}).first()
        if run is None or run.owner != owner:
            run = self.with_key(tx, owner, id)
        if run is None:
            raise NotFound(f"there is no instance {id!r:.200}")
        return run

    def steps(self, tx: Transaction, run_id: str) -> list[sa.Row[Any]]:
        return list(self.each_step(tx, run_id))

    def each_step(self, tx: Transaction, run_id: str) -> Iterator[sa.Row[Any]]:
        """Thousands of rows that are held at once set off a full garbage collection, which stops every thread."""
        return iter(tx.execute(_STEPS, {"run": run_id}))

    def delete_some(self, tx: Transaction, run_ids: Iterable[str]) -> bool:
        """It stops when other writes have waited long enough. Returns whether there may be more to delete."""
        deadline = time.monotonic() + _TURN_SECONDS
        for run_id in run_ids:
            self._check_deletable(tx, run_id)
            for statement in self._slices:
                while tx.execute(statement, {"run": run_id}).rowcount:
                    if time.monotonic() > deadline:
                        self.expire_files(tx, [run_id])  # Or a retry could keep steps whose artifacts have gone.
                        return True
            tx.execute(runs.delete().where(runs.c.id == run_id))
            self._drop_files(tx, [run_id])
        return False

    def _check_deletable(self, tx: Transaction, run_id: str) -> None:
        if self._lifecycle.lock(tx, run_id).status not in ENDED:
            raise Conflict(f"run {run_id} has not ended; terminate it first")
        if self._locks.holds_any(tx, run_id):
            raise Conflict(f"run {run_id} is still stopping its commands")

    def expire_files(self, tx: Transaction, run_ids: Sequence[str]) -> None:
        tx.execute(runs.update().where(runs.c.id.in_(run_ids)), {"files_expired": True})
        self._drop_files(tx, run_ids)

    def _drop_files(self, tx: Transaction, run_ids: Sequence[str]) -> None:
        def remove() -> None:
            for keeper in self._file_keepers:
                for run_id in run_ids:
                    keeper(run_id)

        tx.on_commit(remove)
