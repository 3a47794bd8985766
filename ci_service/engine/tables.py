"""What the engine stores. Times are Unix seconds, and values are JSON text."""

from enum import StrEnum

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from ci_service.database import tables_of


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    COMPLETE = "complete"
    ERRORED = "errored"
    TERMINATED = "terminated"


ENDED = frozenset({Status.COMPLETE, Status.ERRORED, Status.TERMINATED})


class Verdict(StrEnum):
    APPROVED = "approved"
    REJECTED = "rejected"


class RunRow(SQLModel, table=True):
    __tablename__ = "runs"
    __table_args__ = (sa.Index("runs_by_status", "status", "id"), sa.Index("runs_by_wake", "wake_at"))

    id: str = Field(primary_key=True)
    status: str
    token: int = Field(description="Goes up whenever a stretch is replaced. Every write of a stretch checks it.")
    seed: str
    created_at: float
    finished_at: float | None
    wake_at: float | None
    faults: int = Field(description="How often in a row its code could not be loaded.")
    printed: int = Field(description="The journal position up to which the workflow's own output is logged.")
    failed_step: str | None
    error: str | None
    output: str | None
    params: str


class StepRow(SQLModel, table=True):
    __tablename__ = "steps"

    run_id: str = Field(primary_key=True, foreign_key="runs.id", ondelete="CASCADE")
    number: int = Field(primary_key=True)
    name: str
    count: int
    kind: str
    after: list[int] = Field(sa_type=sa.JSON, description="The last step of each branch that it awaited, in order.")
    status: str
    attempts: int
    cached: bool
    unsafe: bool = Field(description="Its attempt has begun something that must not be repeated blindly.")
    started_at: float
    finished_at: float | None
    wake_at: float | None
    event_type: str | None
    position: int | None = Field(description="Where its outcome stands in the order of delivery.")
    layers: list[str] = Field(sa_type=sa.JSON)
    failed_layers: list[str] = Field(sa_type=sa.JSON)
    conflicts: list[str] = Field(sa_type=sa.JSON)
    failure: str | None
    value: str | None


class EventRow(SQLModel, table=True):
    __tablename__ = "events"
    __table_args__ = (sa.Index("events_by_step", "run_id", "step", "type", "id"),)

    id: int | None = Field(default=None, primary_key=True)
    run_id: str = Field(foreign_key="runs.id", ondelete="CASCADE")
    step: int | None = Field(description="The step that consumed it, or that a verdict was given for.")
    type: str
    verdict: str | None
    sender: str
    created_at: float
    payload: str


class LogRow(SQLModel, table=True):
    __tablename__ = "logs"
    __table_args__ = (sa.Index("logs_by_step", "run_id", "step", "id"),)

    id: int | None = Field(default=None, primary_key=True)
    run_id: str = Field(foreign_key="runs.id", ondelete="CASCADE")
    step: int | None
    data: bytes


runs, steps, events, logs = tables_of(RunRow, StepRow, EventRow, LogRow)
