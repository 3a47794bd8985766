"""What decides whether and when a commit runs."""

from sqlmodel import Field

from ci_service.database import Model, tables_of


class HoldRow(Model, table=True):
    """A fork's run, before a maintainer."""

    __tablename__ = "holds"

    run_id: str = Field(primary_key=True, foreign_key="runs.id", ondelete="CASCADE")
    expires_at: float
    verdict: str | None
    words: str | None


class PullRow(Model, table=True):
    """A pull request from one of the repo's own branches."""

    __tablename__ = "pulls"

    repo_id: int = Field(primary_key=True, foreign_key="repos.id", ondelete="CASCADE")
    ref: str = Field(primary_key=True)
    branch: str | None = Field(index=True, description="None once it is closed.")
    happened_at: float | None


class ScheduleRow(Model, table=True):
    __tablename__ = "schedules"

    repo_id: int = Field(primary_key=True, foreign_key="repos.id", ondelete="CASCADE")
    name: str = Field(primary_key=True)
    cron: str
    timezone: str
    branch: str
    sha: str = Field(description="The default branch's newest commit.")
    next_at: float = Field(index=True)


holds, pulls, schedules = tables_of(HoldRow, PullRow, ScheduleRow)
