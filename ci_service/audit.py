"""Who changed what. An entry outlives the repo and the run that it names."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.database import BIG_ID, Model, Transaction, tables_of


@dataclass(frozen=True)
class Actor:
    name: str
    """A token's name, or `@` and a person's login."""
    aliases: frozenset[str] = frozenset()
    """Other names that mean this actor in a list of approvers, in lower case."""


class AuditRow(Model, table=True):
    __tablename__ = "audit"
    __table_args__ = (
        sa.Index("audit_by_repo", "repo_id", "id"),
        sa.Index("audit_by_actor", "actor", "at"),
        {"sqlite_autoincrement": True},
    )

    id: int | None = Field(default=None, primary_key=True, sa_type=BIG_ID)
    at: float
    actor: str
    action: str
    target: str
    repo_id: int | None
    details: dict[str, Any] = Field(sa_type=sa.JSON)
    outcome: str


(audit,) = tables_of(AuditRow)


def record(
    tx: Transaction,
    at: float,
    actor: str,
    action: str,
    target: str,
    *,
    repo_id: int | None = None,
    details: dict[str, Any] | None = None,
    outcome: str = "done",
) -> int:
    row = {"at": at, "actor": actor, "action": action, "target": target, "repo_id": repo_id, "outcome": outcome}
    return int(tx.execute(audit.insert().returning(audit.c.id), {**row, "details": details or {}}).scalar_one())
