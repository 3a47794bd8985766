"""What has yet to be told, and to whom."""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.ci.secrets.vault import sealed
from ci_service.database import Model, tables_of


class LetterRow(Model, table=True):
    """One thing that the outside should show. It outlives its run and its repo, so that a last word still leaves."""

    __tablename__ = "outbox"

    key: str = Field(primary_key=True, description="Its kind, a space, and what it is about.")
    service: str
    destination: str = Field(description="Letters to one destination leave one at a time.")
    run_id: str = Field(description="Whose log is told of a refusal.")
    facts: dict[str, Any] = Field(sa_type=sa.JSON, description="What is wanted. Each change replaces it.")
    progress: dict[str, Any] = Field(sa_type=sa.JSON, description="What the destination has been told.")
    version: int
    changed_at: float
    due_at: float | None = Field(index=True, description="None once the destination has it.")
    keep_until: float = Field(index=True)
    faults: int
    refusals: int


class NotificationRow(Model, table=True):
    __tablename__ = "notifications"

    name: str = Field(primary_key=True)
    host: str
    repo_ids: list[int] | None = Field(sa_type=sa.JSON, description="None means every repo.")
    events: list[str] = Field(sa_type=sa.JSON)
    updated_at: float
    url: bytes = sealed("notification url {name}")
    secret: bytes = sealed("notification secret {name}")


class TokenRuleRow(Model, table=True):
    """What `github_token=` may ask for, beyond reading."""

    __tablename__ = "github_token_rules"

    repo_id: int = Field(primary_key=True, foreign_key="repos.id", ondelete="CASCADE")
    name: str = Field(primary_key=True)
    refs: list[str] | None = Field(sa_type=sa.JSON, description="None means the default branch, or the environment's.")
    environment: str | None = Field(description="If set, only steps that have passed its gate may.")
    permissions: dict[str, str] = Field(sa_type=sa.JSON)
    updated_at: float


letters, notifications, token_rules = tables_of(LetterRow, NotificationRow, TokenRuleRow)
