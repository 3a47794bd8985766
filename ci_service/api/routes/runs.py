"""Runs: their state and logs, approvals and events."""

import json
from datetime import datetime
from types import NoneType
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, StrictInt, computed_field

from ci_service.access.callers import Role
from ci_service.api.models import Body, Page, Text, TheService, View, content
from ci_service.api.permits import ANY_CALLER, AuditDetails, TheCaller, on_run
from ci_service.ci import builds
from ci_service.ci.environments.approvals import Request, open_requests
from ci_service.ci.environments.deployments import approval_times
from ci_service.database import Transaction
from ci_service.engine.json_values import plain
from ci_service.engine.tables import ENDED, Status, Verdict
from ci_service.tenants.registry import SCOPE as TENANT
from dynwf.step import NAME_LIMIT, WIDE_JOIN

router = APIRouter(prefix="/api/v1/runs", tags=["runs"], dependencies=[on_run()])


class RunSummary(View):
    id: str
    status: Status
    error: str | None
    created_at: datetime
    finished_at: datetime | None
    key: str | None = Field(description="The id that its creator chose.")
    scope: str = Field(exclude=True)
    parent: str | None = Field(description="The CI run that created it.")
    repo: str | None
    trigger: str | None
    ref: str | None
    sha: str | None
    subject: str | None = Field(description="The pull request's title, or the first line of the commit's message.")
    actor: str | None
    skipped: bool
    skip_reason: str | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tenant(self) -> str | None:
        return self.scope.removeprefix(TENANT) if self.scope.startswith(TENANT) else None


class StepView(View):
    number: int
    name: str
    kind: str
    status: Status
    attempts: int
    cached: bool
    allowed_failure: bool
    error: str | None
    after: list[int] = Field(description="The numbers of the steps that it awaited last.")
    beside: int | None = Field(description=f"In place of an `after` of over {WIDE_JOIN}: a step that has the same.")
    conflicts: list[str] = Field(description="Paths that the branches before it changed differently.")
    event_type: str | None
    environment: str | None
    started_at: datetime
    approved_at: datetime | None = Field(description="When its wait for its environment's approvers ended.")
    finished_at: datetime | None
    wake_at: datetime | None


class RequestView(View):
    kind: Literal["fork", "environment", "event"]
    step: str
    ticket: str
    environment: str | None
    summary: str | None
    approvers: list[str]
    required_approvals: int
    approved_by: list[str]
    expires_at: datetime


class RunView(RunSummary):
    output: Any
    awaiting: list[RequestView] = Field(description="What can be approved or rejected now.")
    steps: list[StepView]


class Answer(Body):
    step: Text | None = None
    ticket: Text | None = Field(
        default=None, description="From `awaiting`: answer only if that very request still waits."
    )
    comment: str | None = Field(default=None, max_length=4000)
    rollback: bool = Field(default=False, description="Lets an ancestor of the deployed commit through.")


class RestartPoint(Body):
    from_step: Text | StrictInt | None = None


class Answered(View):
    step: str


class NewEvent(Body):
    type: str = Field(min_length=1, max_length=NAME_LIMIT)
    payload: Any = None


@router.get("", dependencies=[ANY_CALLER], summary="List runs, newest first")
async def list_runs(
    caller: TheCaller,
    service: TheService,
    repo: str | None = None,
    branch: str | None = None,
    tenant: str | None = None,
    status: Status | None = None,
    cursor: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Page[RunSummary]:
    scope = TENANT + tenant if tenant else None
    repo_ids = await service.access.narrow(caller, Role.VIEWER, repo)
    rows = await service.engine.database.read(
        lambda tx: builds.summaries(tx, repo_ids, scope, status, cursor or None, limit + 1, branch)
    )
    items = [RunSummary.model_validate(row) for row in rows[:limit]]
    return Page(items=items, next=items[-1].id if len(rows) > limit else None)


def _approved_at(step: sa.Row[Any], approvals: list[tuple[str, float]]) -> Any:
    own = (at for environment, at in approvals if environment == step.environment)
    return next((at for at in own if step.started_at <= at <= (step.finished_at or at)), None)


def _step_view(step: sa.Row[Any], approvals: list[tuple[str, float]]) -> StepView:
    error = json.loads(step.failure)["message"] if step.failure else None
    return StepView(**step._asdict(), error=error, approved_at=_approved_at(step, approvals))


@router.get("/{id}", response_model=RunView, summary="Get a run, with its steps")
async def get_run(id: str, service: TheService) -> Response:
    def read(tx: Transaction) -> str:
        stored = service.engine.runs.state(tx, id)
        approvals = approval_times(tx, id)
        requests = [] if stored.status in ENDED else open_requests(tx, id, service.engine.clock.now())
        awaiting = list(map(RequestView.model_validate, requests))
        run = RunView(**builds.summary(tx, id)._asdict(), output=plain(stored.output), awaiting=awaiting, steps=[])
        # One by one, since pydantic lets no other thread run while it writes.
        steps = (_step_view(step, approvals).model_dump_json() for step in service.engine.runs.each_step(tx, id))
        return f'{run.model_dump_json(exclude={"steps"}).removesuffix("}")},"steps":[{",".join(steps)}]}}'

    return Response(await service.engine.database.read(read), media_type="application/json")


@router.get(
    "/{id}/logs",
    response_class=StreamingResponse,
    responses={200: content("text/plain")},
    summary="Read a run's log so far",
)
async def get_logs(id: str, service: TheService, step: str | None = None) -> StreamingResponse:
    headers = {"X-Content-Type-Options": "nosniff"}
    return StreamingResponse(await service.engine.logs.read(id, step), media_type="text/plain", headers=headers)


@router.post("/{id}/approve", summary="Approve what a run waits for")
async def approve(
    id: str, caller: TheCaller, service: TheService, details: AuditDetails, body: Answer | None = None
) -> Answered:
    return _answered(
        await service.approvals.answer(id, Verdict.APPROVED, caller.actor, **(body or Answer()).model_dump()), details
    )


@router.post("/{id}/reject", summary="Reject what a run waits for")
async def reject(
    id: str, caller: TheCaller, service: TheService, details: AuditDetails, body: Answer | None = None
) -> Answered:
    return _answered(
        await service.approvals.answer(id, Verdict.REJECTED, caller.actor, **(body or Answer()).model_dump()), details
    )


@router.post("/{id}/events", status_code=202, response_model=NoneType, summary="Send a run an event")
async def send_event(id: str, body: NewEvent, caller: TheCaller, service: TheService) -> None:
    await service.engine.events.send(id, body.type, body.payload, caller.actor.name)


@router.post("/{id}/pause", summary="Pause a run")
async def pause(id: str, service: TheService) -> RunSummary:
    await service.engine.control.pause(id)
    return await _summary(id, service)


@router.post("/{id}/resume", summary="Resume a paused run")
async def resume(id: str, service: TheService) -> RunSummary:
    await service.engine.control.resume(id)
    return await _summary(id, service)


@router.post("/{id}/terminate", summary="End a run now")
async def terminate(id: str, service: TheService) -> RunSummary:
    await service.engine.control.terminate(id)
    return await _summary(id, service)


@router.post("/{id}/restart", summary="Restart a run, from the top or from a step")
async def restart(id: str, service: TheService, body: RestartPoint | None = None) -> RunSummary:
    await service.engine.control.restart(id, body.from_step if body else None)
    return await _summary(id, service)


@router.post("/{id}/retry", summary="Run the failed steps again")
async def retry(id: str, service: TheService) -> RunSummary:
    await service.engine.control.retry(id)
    return await _summary(id, service)


@router.delete("/{id}", status_code=204, dependencies=[on_run(write=Role.ADMIN)], summary="Delete a run that has ended")
async def remove_run(id: str, service: TheService) -> None:
    await service.engine.delete_run(id)


def _answered(request: Request, details: dict[str, Any]) -> Answered:
    details.update(kind=request.kind, step=request.step, environment=request.environment)
    return Answered(step=request.step)


async def _summary(id: str, service: TheService) -> RunSummary:
    return RunSummary.model_validate(await service.engine.database.read(lambda tx: builds.summary(tx, id)))
