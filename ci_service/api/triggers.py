"""Manual runs and schedules."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter
from pydantic import Field

from ci_service.access.callers import Role
from ci_service.api.models import Body, Created, Page, Text, TheService, View
from ci_service.api.permits import TheCaller, on_repo
from ci_service.api.repos import RepoName
from ci_service.ci.repos import find_repo
from ci_service.ci.triggers.schedules import schedules_of

router = APIRouter(prefix="/api/v1/repos/{owner}/{name}", tags=["repos"], dependencies=[on_repo(write=Role.OPERATOR)])


class NewRun(Body):
    ref: Text | None = None
    inputs: dict[str, Any] = Field(default={})
    text_inputs: dict[str, str] = Field(default={}, description="Inputs as text, converted to their declared types.")


class ScheduleView(View):
    name: str
    cron: str
    timezone: str
    sha: str
    next_at: datetime


@router.post("/runs", status_code=201)
async def start_run(repo: RepoName, caller: TheCaller, service: TheService, body: NewRun | None = None) -> Created:
    body = body or NewRun()
    return Created(id=await service.manual_runs.start(repo, body.ref, body.inputs, caller.actor.name, body.text_inputs))


@router.get("/schedules")
async def list_schedules(repo: RepoName, service: TheService) -> Page[ScheduleView]:
    rows = await service.engine.database.read(lambda tx: schedules_of(tx, find_repo(tx, repo).id))
    return Page(items=[ScheduleView.model_validate(row) for row in rows])
