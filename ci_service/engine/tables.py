"""What the engine stores. Times are Unix seconds, and values are JSON text."""

from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.database import BIG_ID, Model, tables_of


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    COMPLETE = "complete"
    ERRORED = "errored"
    TERMINATED = "terminated"


ENDED = frozenset({Status.COMPLETE, Status.ERRORED, Status.TERMINATED})


class Entry(StrEnum):
    """What a row of the log holds: printed bytes, or a step's or the run's new state as JSON."""

    LOG = "log"
    STEP = "step"
    RUN = "run"


class Verdict(StrEnum):
    APPROVED = "approved"
    REJECTED = "rejected"


def _where_set(name: str, *columns: str, unique: bool = False) -> sa.Index:
    """An index of only the rows whose last column is set."""
    condition = sa.column(columns[-1]).is_not(None)
    return sa.Index(name, *columns, unique=unique, sqlite_where=condition, postgresql_where=condition)


class RunRow(Model, table=True):
    __tablename__ = "runs"
    __table_args__ = (
        sa.Index("runs_by_status", "status", "id"),
        sa.Index("runs_by_scope", "scope", "id"),
        _where_set("runs_by_wake", "wake_at"),
        _where_set("runs_by_end", "files_expired", "finished_at"),
        _where_set("runs_by_key", "owner", "key", unique=True),
    )

    id: str = Field(primary_key=True)
    status: str
    token: int = Field(description="Goes up whenever a stretch is replaced. Every write of a stretch checks it.")
    scope: str = Field(description="Runs of one scope share concurrency keys, and one fair share of the slots.")
    owner: str = Field(description="Whose binding can reach it.")
    key: str | None = Field(description="The id that its owner chose.")
    origin: str | None = Field(description="The binding call that created it, which a crash may repeat.")
    seed: str
    created_at: float
    began_at: float = Field(description="When it was created, or last restarted from the top.")
    queued_at: float | None = Field(description="When it was created or last woken, unless a crash came since.")
    finished_at: float | None
    wake_at: float | None
    generation: int = Field(description="How often it has been restarted or retried.")
    paused_at: float | None
    files_expired: bool
    faults: int = Field(description="How often in a row its code could not be loaded.")
    worker: str | None = Field(description="The one that last had it, in a cluster.")
    takeovers: int = Field(description="How often it has lost its worker since a step last finished.")
    printed: int = Field(description="The journal position up to which the workflow's own output is logged.")
    printed_bytes: int = Field(description="How much its code has printed since it was created or last restarted.")
    failed_step: str | None
    error: str | None
    output: str | None
    params: str


class StepRow(Model, table=True):
    __tablename__ = "steps"

    run_id: str = Field(primary_key=True, foreign_key="runs.id", ondelete="CASCADE")
    number: int = Field(primary_key=True)
    name: str
    count: int
    kind: str
    after: list[int] = Field(sa_type=sa.JSON, description="The last step of each branch that it awaited, in order.")
    started_at: float
    status: str
    attempts: int
    cached: bool
    allowed_failure: bool
    unsafe: list[str] = Field(sa_type=sa.JSON, description="What its attempt has begun that must never be repeated.")
    logged: dict[str, int] = Field(sa_type=sa.JSON, description="How much of each of its commands' output is stored.")
    finished_at: float | None
    wake_at: float | None
    event_type: str | None
    environment: str | None
    position: int | None = Field(description="Where its outcome stands in the order of delivery.")
    undoes: int | None = Field(description="The step that this one rolls back.")
    key: str | None = Field(description="What its idempotency key ends in, if not its number.")
    carried: bool = Field(description="Kept through a restart, and not yet met again by the workflow.")
    discarded: bool = Field(description="It came after a step that a restart ran again. Only its log still shows.")
    layers: list[str] = Field(sa_type=sa.JSON)
    failed_layers: list[str] = Field(sa_type=sa.JSON)
    conflicts: list[str] = Field(sa_type=sa.JSON)
    command: dict[str, Any] | None = Field(sa_type=sa.JSON, description="What the host notes of its last command.")
    failure: str | None
    value: str | None
    beside: int | None = Field(description="In place of a long `after`: an earlier step that has the same.")


class EventRow(Model, table=True):
    __tablename__ = "events"
    __table_args__ = (sa.Index("events_by_step", "run_id", "step", "type", "id"),)

    id: int | None = Field(default=None, primary_key=True, sa_type=BIG_ID)
    run_id: str = Field(foreign_key="runs.id", ondelete="CASCADE")
    step: int | None = Field(description="The step that consumed it, or that a verdict was given for.")
    type: str
    verdict: str | None
    sender: str
    created_at: float
    payload: str


class LogRow(Model, table=True):
    """All that happens in a run, in order."""

    __tablename__ = "logs"
    __table_args__ = (sa.Index("logs_by_run", "run_id", "id"),)

    id: int | None = Field(default=None, primary_key=True, sa_type=BIG_ID)
    run_id: str = Field(foreign_key="runs.id", ondelete="CASCADE")
    kind: str
    step: int | None
    data: bytes


class LockRow(Model, table=True):
    """A step's place in the queue for a concurrency key, or a run's in that for an environment."""

    __tablename__ = "locks"
    __table_args__ = (sa.Index("locks_by_key", "key", "id"),)

    id: int | None = Field(default=None, primary_key=True, sa_type=BIG_ID)
    key: str
    run_id: str = Field(index=True, foreign_key="runs.id", ondelete="CASCADE")
    step: int | None
    generation: int | None = Field(description="The run's, if the place is not one step's.")
    held: bool


runs, steps, events, logs, locks = tables_of(RunRow, StepRow, EventRow, LogRow, LockRow)
