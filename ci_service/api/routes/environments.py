"""A repo's environments, and what went to each."""

from datetime import datetime
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter
from pydantic import AfterValidator, Field, StrictFloat, StrictInt

from ci_service.api.models import Body, Cursor, Limit, Page, Text, TheService, View, next_cursor
from ci_service.api.permits import on_repo
from ci_service.api.routes.repos import RepoName
from ci_service.ci.environments.deployments import deployed, history
from ci_service.ci.environments.rules import Rules, environments_of, find_environment
from ci_service.ci.environments.tables import State
from ci_service.ci.repos.store import find_repo
from ci_service.database import Transaction
from ci_service.engine.tables import Verdict
from dynwf.durations import to_seconds

router = APIRouter(prefix="/api/v1/repos/{owner}/{name}", tags=["environments"], dependencies=[on_repo()])


class NewEnvironment(Body):
    refs: list[Text] | None = None
    approvers: list[Text] = Field(default=[], max_length=1000)
    required_approvals: StrictInt = Field(default=1, ge=0, le=1000)
    approval_timeout: Annotated[StrictFloat | Text, AfterValidator(to_seconds)] = 7 * 86400


class VerdictView(View):
    actor: str
    verdict: Verdict
    comment: str | None
    rollback: bool
    at: datetime


class DeploymentView(View):
    id: int
    environment: str
    run_id: str
    step: str
    sha: str
    ref: str
    actor: str
    state: State
    summary: str | None
    verdicts: list[VerdictView]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class EnvironmentView(View):
    name: str
    refs: list[str] | None
    approvers: list[str]
    required_approvals: int
    approval_timeout: float = Field(description="In seconds.")
    updated_at: datetime
    deployed: DeploymentView | None

    @classmethod
    def read(cls, tx: Transaction, row: sa.Row[Any]) -> "EnvironmentView":
        return cls.model_validate({**row._asdict(), "deployed": deployed(tx, row.repo_id, row.name)})


@router.put("/environments/{environment}", status_code=204, summary="Create or replace an environment")
async def put_environment(
    repo: RepoName, environment: str, service: TheService, body: NewEnvironment | None = None
) -> None:
    await service.environments.put(repo, environment, Rules(**dict(body or NewEnvironment())))


@router.get("/environments", summary="List a repo's environments")
async def list_environments(repo: RepoName, service: TheService) -> Page[EnvironmentView]:
    def read(tx: Transaction) -> list[EnvironmentView]:
        return [EnvironmentView.read(tx, row) for row in environments_of(tx, find_repo(tx, repo).id)]

    return Page(items=await service.engine.database.read(read))


@router.get("/environments/{environment}", summary="Get an environment, with what is deployed")
async def get_environment(repo: RepoName, environment: str, service: TheService) -> EnvironmentView:
    return await service.engine.database.read(
        lambda tx: EnvironmentView.read(tx, find_environment(tx, find_repo(tx, repo).id, environment))
    )


@router.delete("/environments/{environment}", status_code=204, summary="Delete an environment and its secrets")
async def remove_environment(repo: RepoName, environment: str, service: TheService) -> None:
    await service.environments.remove(repo, environment)


@router.get("/deployments", summary="List a repo's deployments")
async def list_deployments(
    repo: RepoName, service: TheService, environment: str | None = None, cursor: Cursor = "", limit: Limit = 50
) -> Page[DeploymentView]:
    rows = await service.engine.database.read(
        lambda tx: history(tx, find_repo(tx, repo).id, environment, int(cursor) if cursor else None, limit + 1)
    )
    return Page(items=[DeploymentView.model_validate(row) for row in rows[:limit]], next=next_cursor(rows, limit))
