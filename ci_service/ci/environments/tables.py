"""Environments, and the history of what went to each."""

from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.database import Model, tables_of


class State(StrEnum):
    WAITING = "waiting"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    REFUSED = "refused"
    CANCELLED = "cancelled"
    DEPLOYING = "deploying"
    DEPLOYED = "deployed"
    FAILED = "failed"
    ROLLED_BACK = "rolled_back"


class EnvironmentRow(Model, table=True):
    __tablename__ = "environments"

    repo_id: int = Field(primary_key=True, foreign_key="repos.id", ondelete="CASCADE")
    name: str = Field(primary_key=True)
    refs: list[str] | None = Field(sa_type=sa.JSON, description="None means the default branch alone.")
    approvers: list[str] = Field(sa_type=sa.JSON, description="Empty means whoever may operate the repo.")
    required_approvals: int
    approval_timeout: float
    updated_at: float


class DeploymentRow(Model, table=True):
    """One run's way into one environment. It outlives the run."""

    __tablename__ = "deployments"
    __table_args__ = (
        sa.Index("deployments_by_environment", "repo_id", "environment", "id"),
        sa.Index("deployments_by_state", "state", "repo_id", "environment", "started_at"),
        {"sqlite_autoincrement": True},
    )

    id: int | None = Field(default=None, primary_key=True)
    repo_id: int = Field(foreign_key="repos.id", ondelete="CASCADE")
    environment: str
    run_id: str = Field(index=True)
    is_open: bool = Field(description="False once the run has ended or been restarted, so that its approval is spent.")
    step: str = Field(description="The name of the step that asked.")
    sha: str
    ref: str
    actor: str
    summary: str | None
    state: str
    verdicts: list[dict[str, Any]] = Field(sa_type=sa.JSON)
    created_at: float
    expires_at: float
    started_at: float | None = Field(description="When a step last began in the environment.")
    finished_at: float | None


environments, deployments = tables_of(EnvironmentRow, DeploymentRow)
