"""Manual runs and schedules."""

from datetime import datetime
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import Field

from ci_service.access.callers import Role
from ci_service.api.models import Body, Created, Page, Text, TheService, View
from ci_service.api.permits import TheCaller, on_repo
from ci_service.api.routes.repos import RepoName
from ci_service.ci.repos.store import find_repo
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


class InputView(View):
    name: str
    type: Literal["str", "bool", "int", "float"]
    default: str | bool | int | float | None = Field(description="Null if the input is required.")
    choices: list[str | bool | int | float | None] | None
    description: str


class Inputs(Page[InputView]):
    ref: str
    sha: str


@router.get("/inputs", dependencies=[on_repo(read=Role.OPERATOR)], summary="List the inputs of a ref's pipeline")
async def list_inputs(repo: RepoName, service: TheService, ref: str | None = None) -> Inputs:
    """`ref` is a branch or a tag; by default, the default branch. It is fetched, and its pipeline is loaded."""
    change, declared = await service.manual_runs.declared(repo, ref)
    items = [InputView(name=name, **dict(rule)) for name, rule in declared.inputs.items()]
    return Inputs(items=items, ref=change.ref, sha=change.sha)


@router.post("/runs", status_code=201, summary="Start a run by hand")
async def start_run(repo: RepoName, caller: TheCaller, service: TheService, body: NewRun | None = None) -> Created:
    body = body or NewRun()
    return Created(id=await service.manual_runs.start(repo, body.ref, body.inputs, caller.actor.name, body.text_inputs))


@router.get("/schedules", summary="List a repo's schedules")
async def list_schedules(repo: RepoName, service: TheService) -> Page[ScheduleView]:
    rows = await service.engine.database.read(lambda tx: schedules_of(tx, find_repo(tx, repo).id))
    return Page(items=[ScheduleView.model_validate(row) for row in rows])
