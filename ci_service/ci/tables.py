"""What CI stores beside each of the engine's runs."""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.database import Model, tables_of


class BuildRow(Model, table=True):
    """What a CI run is for. Only the service writes it, so every rule of trust reads it and not the params."""

    __tablename__ = "builds"
    __table_args__ = (
        sa.Index("builds_by_repo", "repo_id", "run_id"),
        sa.Index("builds_by_commit", "repo_id", "sha"),
        sa.Index("builds_by_ref", "repo_id", "ref", "run_id"),
        sa.UniqueConstraint("repo_id", "event_key"),
    )

    run_id: str = Field(primary_key=True, foreign_key="runs.id", ondelete="CASCADE")
    repo_id: int = Field(foreign_key="repos.id")
    event_key: str | None
    parent: str | None = Field(description="The run that created it. A child has its parent's commit, ref and trust.")
    trigger: str
    ref: str
    sha: str
    sha_is_commit: bool = Field(description="False while it may be a tag object.")
    default_branch: str
    actor: str
    subject: str | None = Field(description="The pull request's title, or else from admission the commit's subject.")
    before: str | None = Field(description="What the ref pointed at until then.")
    happened_at: float | None = Field(description="By the forge's clock.")
    base_sha: str | None
    from_fork: bool
    supersedable: bool | None = Field(description="None until it is held, or its class has been read.")
    facts: dict[str, Any] | None = Field(
        sa_column=sa.Column(sa.JSON(none_as_null=True)),
        description="Set on admission: the default inputs and changed paths, which every replay must see alike.",
    )
    skip_reason: str | None
    end_reason: str | None = Field(description="Why the service terminated it.")


(builds,) = tables_of(BuildRow)
