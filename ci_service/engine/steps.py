"""A step as a live stretch holds it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec import Raw

from ci_service.engine.protocol import NULL, Do, Failure, Invoke, Plan
from ci_service.engine.tables import Status, StepRow

_COLUMNS = [name for name in StepRow.model_fields if name != "run_id"]


class Outcome(NamedTuple):
    value: Raw = NULL
    failure: Failure | None = None

    def reply_to(self, request: Invoke) -> dict[str, Any]:
        body = {"failure": self.failure} if self.failure else {"value": self.value}
        return {"op": "reply", "step": request.step, "call": request.call, **body}

    def columns(self, position: int, now: float) -> dict[str, Any]:
        return {
            "status": Status.ERRORED if self.failure else Status.COMPLETE,
            "value": None if self.failure else bytes(self.value).decode(),
            "failure": msgspec.json.encode(self.failure).decode() if self.failure else None,
            "position": position,
            "finished_at": now,
            "wake_at": None,
        }


@dataclass(eq=False)
class Step:
    """Its first fields are the table's columns, in order."""

    number: int
    name: str
    count: int
    kind: str
    after: list[int]
    started_at: float
    status: str = Status.QUEUED
    attempts: int = 0
    cached: bool = False
    allowed_failure: bool = False
    unsafe: list[str] = field(default_factory=list)
    logged: dict[str, int] = field(default_factory=dict)
    finished_at: float | None = None
    wake_at: float | None = None
    event_type: str | None = None
    environment: str | None = None
    position: int | None = None
    undoes: int | None = None
    key: str | None = None
    carried: bool = False
    discarded: bool = False
    layers: list[str] = field(default_factory=list)
    failed_layers: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    command: dict[str, Any] | None = None
    failure: str | None = None
    value: str | None = None
    beside: int | None = None

    stored: bool = False
    announced: tuple[str, int] | None = None
    # Known once the workflow has called it in this stretch:
    plan: Plan | None = None
    parents: tuple["Step", ...] = field(default=(), repr=False)
    call: int = -1
    cancelled: bool = False
    has_lock: bool = False
    is_admitted: bool = False
    """To its environment."""

    @classmethod
    def from_row(cls, row: sa.Row[Any]) -> "Step":
        columns: Sequence[Any] = row[1:]
        step = cls(*columns)
        step.stored, step.announced = True, (step.status, step.attempts)
        return step

    @property
    def lock_key(self) -> str | None:
        return self.plan.concurrency if isinstance(self.plan, Do) else None

    @property
    def has_rollback(self) -> bool:
        return isinstance(self.plan, Do) and self.plan.rollback and self.undoes is None

    @property
    def error(self) -> str | None:
        return msgspec.json.decode(self.failure, type=Failure).message if self.failure else None

    def drop_value(self) -> None:
        """Frees a delivered result, unless a rollback needs it or the step has not yet been called to say so."""
        if self.plan and not self.has_rollback:
            self.value = None

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COLUMNS}

    def outcome_message(self) -> dict[str, Any]:
        body = {"failure": Raw(self.failure)} if self.failure else {"value": Raw(self.value or "null")}
        when = {"position": self.position, "time": self.finished_at}
        return {"op": "outcome", "name": self.name, "count": self.count, **when, **body}
