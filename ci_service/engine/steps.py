"""A step as a live stretch holds it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec import Raw

from ci_service.engine.protocol import NULL, Failure, Plan
from ci_service.engine.tables import Status, StepRow

_COLUMNS = [name for name in StepRow.model_fields if name != "run_id"]


class Outcome(NamedTuple):
    value: Raw = NULL
    failure: Failure | None = None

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
    number: int
    name: str
    count: int
    kind: str
    after: list[int]
    started_at: float
    status: str = Status.QUEUED
    attempts: int = 0
    cached: bool = False
    unsafe: bool = False
    finished_at: float | None = None
    wake_at: float | None = None
    event_type: str | None = None
    position: int | None = None
    layers: list[str] = field(default_factory=list)
    failed_layers: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    failure: str | None = None
    value: str | None = None

    stored: bool = False
    # Known once the workflow has called it in this stretch:
    plan: Plan | None = None
    parents: list["Step"] = field(default_factory=list, repr=False)
    call: int = -1
    cancelled: bool = False

    @classmethod
    def from_row(cls, row: sa.Row[Any]) -> "Step":
        return cls(**dict(zip(_COLUMNS, row[1:], strict=True)), stored=True)

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COLUMNS}

    def outcome_message(self) -> dict[str, Any]:
        body = {"failure": Raw(self.failure)} if self.failure else {"value": Raw(self.value or "null")}
        when = {"position": self.position, "time": self.finished_at}
        return {"op": "outcome", "name": self.name, "count": self.count, **when, **body}
