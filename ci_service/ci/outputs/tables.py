"""What is stored about artifacts and tests. Each row names the attempt that it came from."""

from enum import StrEnum

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.database import BIG_ID, Model, tables_of


class Kind(StrEnum):
    FILE = "file"
    SYMLINK = "symlink"
    FOLDER = "folder"


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ERRORED = "errored"
    SKIPPED = "skipped"


# As text, since a database uses a partial index only for a query that repeats its condition.
HAS_FAILED = sa.text("(test_results.rerun OR test_results.status IN ('failed', 'errored'))")


class _OfAttempt(Model):
    id: int | None = Field(default=None, primary_key=True, sa_type=BIG_ID)
    run_id: str = Field(foreign_key="runs.id", ondelete="CASCADE")
    step: int
    step_started_at: float = Field(description="A restart counts a step's attempts from 1 again, and renews this.")
    attempt: int


class ArtifactRow(_OfAttempt, table=True):
    __tablename__ = "artifacts"
    __table_args__ = (
        sa.Index("artifacts_by_run", "run_id", "id"),
        sa.Index("artifacts_by_path", "run_id", "path"),
        sa.Index("artifacts_by_step", "run_id", "step", "size"),
    )

    path: str = Field(description="As a pipeline writes it.")
    source: bytes = Field(description="Its path from /ci, which need not be UTF-8.")
    kind: str
    mode: int
    size: int = Field(sa_type=sa.BigInteger)
    modified_at: float
    target: bytes | None = Field(description="Where a symlink points.")
    blob: str | None = Field(description="Where a file's bytes are, in the run's folder of artifacts.")


class TestReportRow(_OfAttempt, table=True):
    """Those of earlier attempts stay, to tell which tests are flaky."""

    __tablename__ = "test_reports"
    __table_args__ = (sa.Index("test_reports_by_step", "run_id", "step"), {"sqlite_autoincrement": True})

    path: str
    context: bytes = Field(index=True, description="The same for steps of one name, on one commit of one repo.")
    digest: bytes
    complete: bool = Field(description="False until all its results are stored.")


class TestResultRow(Model, table=True):
    __tablename__ = "test_results"
    __table_args__ = (
        sa.Index("test_results_by_identity", "identity", "status"),
        sa.Index(
            "test_results_failed", "report_id", "status", "rerun", sqlite_where=HAS_FAILED, postgresql_where=HAS_FAILED
        ),
    )

    id: int | None = Field(default=None, primary_key=True, sa_type=BIG_ID)
    report_id: int = Field(index=True, foreign_key="test_reports.id", ondelete="CASCADE")
    identity: bytes = Field(description="Its report's context, and then which test it is.")
    suite: str
    classname: str
    name: str
    status: str
    rerun: bool = Field(description="The runner itself saw it fail, and ran it again.")
    duration: float | None
    message: str | None
    file: str | None
    line: int | None


artifacts, test_reports, test_results = tables_of(ArtifactRow, TestReportRow, TestResultRow)

_RUN, _SLICE = sa.bindparam("run", type_=sa.String), 2000
SOME_OF_A_RUN = (
    sa.select(artifacts.c.id).where(artifacts.c.run_id == _RUN).limit(_SLICE),
    sa.select(test_results.c.id).join(test_reports).where(test_reports.c.run_id == _RUN).limit(_SLICE),
)
