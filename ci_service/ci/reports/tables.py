"""What has yet to be told."""

from sqlmodel import Field, SQLModel

from ci_service.database import tables_of


class ReportRow(SQLModel, table=True):
    """The status that a run's commit should show."""

    __tablename__ = "reports"

    run_id: str = Field(primary_key=True, foreign_key="runs.id", ondelete="CASCADE")
    state: str
    text: str
    due_at: float | None = Field(index=True, description="None once the forge has it.")
    tries: int


(reports,) = tables_of(ReportRow)
