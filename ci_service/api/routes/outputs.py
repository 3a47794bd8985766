"""What a run has kept: its artifacts, and the results of its tests."""

import posixpath
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import Field

from ci_service.api.models import Cursor, Limit, Page, TheService, View, content, next_cursor
from ci_service.api.permits import on_run
from ci_service.ci.outputs import catalogue
from ci_service.ci.outputs.archive import stream_tar
from ci_service.ci.outputs.results import read_results
from ci_service.ci.outputs.tables import Kind, Verdict
from ci_service.database import Transaction

router = APIRouter(prefix="/api/v1/runs", tags=["outputs"], dependencies=[on_run()])

# A pipeline chose these bytes, so no browser may show or run them as the service's own.
_INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox; default-src 'none'"}


class _Download(FileResponse):
    chunk_size = 512 * 1024  # Each costs a trip to a thread.


class ArtifactView(View):
    path: str
    step: str
    step_number: int
    kind: Kind
    size: int
    mode: str = Field(description="In octal, such as `755`.")
    target: str | None = Field(description="Where a symlink points.")
    modified_at: datetime

    @classmethod
    def of(cls, row: sa.Row[Any]) -> "ArtifactView":
        shown = {"step": row.step_name, "step_number": row.step, "mode": f"{row.mode:03o}"}
        return cls(**row._asdict() | shown | {"target": row.target and row.target.decode(errors="replace")})


class ResultView(View):
    step: str
    step_number: int
    report: str
    suite: str
    classname: str
    name: str
    status: Verdict
    flaky: bool = Field(description="It has both failed and passed on this commit, in steps of this name.")
    duration: float | None = Field(description="In seconds.")
    message: str | None
    file: str | None
    line: int | None


class Results(Page[ResultView]):
    counts: dict[str, int] = Field(description="Of each status, and of `flaky`, over all pages.")


@router.get(
    "/{id}/artifacts",
    response_model=Page[ArtifactView],
    responses={200: content("application/x-tar")},
    summary="List a run's artifacts, or download them as a tar",
)
async def list_artifacts(
    id: str,
    service: TheService,
    step: str | None = None,
    format: Literal["json", "tar"] = "json",
    cursor: Cursor = "",
    limit: Limit = 100,
) -> Page[ArtifactView] | StreamingResponse:
    def read(tx: Transaction) -> list[sa.Row[Any]]:
        service.engine.runs.state(tx, id)
        if format == "tar":
            return catalogue.everything(tx, id, step)
        return catalogue.page(tx, id, step, int(cursor or 0), limit + 1)

    rows = await service.engine.database.read(read)
    if format == "tar":
        tar = stream_tar(await service.artifacts.bring(id, rows), rows, by_step=step is None)
        headers = {**_INERT, "Content-Disposition": f'attachment; filename="artifacts-{id}.tar"'}
        return StreamingResponse(tar, media_type="application/x-tar", headers=headers)
    return Page(items=[ArtifactView.of(row) for row in rows[:limit]], next=next_cursor(rows, limit))


@router.get(
    "/{id}/artifacts/{path:path}",
    response_class=FileResponse,
    responses={200: content("application/octet-stream")},
    summary="Download an artifact",
)
async def download_artifact(id: str, path: str, service: TheService, step: str | None = None) -> FileResponse:
    def read(tx: Transaction) -> sa.Row[Any]:
        service.engine.runs.state(tx, id)
        return catalogue.file_at(tx, id, path, step)

    row = await service.engine.database.read(read)
    blob, headers = await service.artifacts.bring(id, [row]) / row.blob, {**_INERT, "Dynwf-Mode": f"{row.mode:03o}"}
    return _Download(blob, headers=headers, media_type="application/octet-stream", filename=posixpath.basename(path))


@router.get("/{id}/tests", summary="List a run's test results")
async def list_tests(
    id: str,
    service: TheService,
    status: Literal["passed", "failed", "errored", "skipped", "flaky"] | None = None,
    step: str | None = None,
    cursor: Cursor = "",
    limit: Limit = 100,
) -> Results:
    def read(tx: Transaction) -> Results:
        service.engine.runs.state(tx, id)
        found = read_results(tx, id, status, step, int(cursor or 0), limit + 1)
        items = [ResultView.model_validate(row) for row in found.rows[:limit]]
        return Results(items=items, next=next_cursor(found.rows, limit), counts=found.counts)

    return await service.engine.database.read(read)
