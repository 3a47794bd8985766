"""The list of runs, and a run's page."""

from typing import Annotated, Any, Literal

import sqlalchemy as sa
from fastapi import APIRouter, Query, Request, Response

from ci_service.access.callers import Role
from ci_service.api.models import TheService
from ci_service.api.permits import ANY_CALLER, TheCaller, on_run
from ci_service.ci import builds
from ci_service.ci.outputs import catalogue
from ci_service.ci.outputs.results import read_results
from ci_service.ci.outputs.tables import Verdict
from ci_service.ci.repos.tables import repos
from ci_service.database import Transaction
from ci_service.engine.json_values import plain
from ci_service.engine.tables import ENDED, Status
from ci_service.tenants.registry import SCOPE as TENANT
from ci_service.web.decisions import explained, open_decisions
from ci_service.web.rendering import render
from ci_service.web.welcome import progress

router = APIRouter()

_PAGE, _OUTPUTS = 50, 100
_NAMES = sa.select(repos.c.name).order_by(repos.c.folded_name)


@router.get("/", dependencies=[ANY_CALLER])
async def runs_page(
    request: Request,
    caller: TheCaller,
    service: TheService,
    repo: str = "",
    branch: Annotated[str, Query(max_length=1000)] = "",
    status: Status | Literal[""] = "",
    tenant: str = "",
    cursor: str = "",
) -> Response:
    repo_ids, visible = await service.access.narrow(caller, Role.VIEWER, repo), caller.repo_ids()
    scope, branch = TENANT + tenant if tenant else None, branch.strip()

    def read(tx: Transaction) -> tuple[list[sa.Row[Any]], list[str]]:
        names = tx.execute(_NAMES if visible is None else _NAMES.where(repos.c.id.in_(visible))).scalars()
        return builds.summaries(tx, repo_ids, scope, status or None, cursor or None, _PAGE + 1, branch), list(names)

    rows, names = await service.engine.database.read(read)
    given = {"repo": repo, "branch": branch, "status": status, "tenant": tenant}
    filters = {name: value for name, value in given.items() if value}
    return await render(
        request,
        "runs.html",
        runs=rows[:_PAGE],
        older=rows[_PAGE - 1].id if len(rows) > _PAGE else None,
        repo_names=names,
        filters=filters,
        statuses=list(Status),
        is_empty=not (rows or filters or cursor) and visible is None,
        progress=None if filters or cursor else await progress(request, service, caller, rows),
    )


@router.get("/runs/{id}", dependencies=[on_run()])
async def run_page(id: str, request: Request, caller: TheCaller, service: TheService) -> Response:
    """The steps and the log are left to the page's script."""
    engine = service.engine

    def read(tx: Transaction) -> dict[str, Any]:
        output, run = plain(engine.runs.state(tx, id).output), builds.summary(tx, id)
        results = read_results(tx, id, Verdict.FAILED, None, 0, _OUTPUTS)
        errored = read_results(tx, id, Verdict.ERRORED, None, 0, _OUTPUTS).rows if results.counts["errored"] else []
        artifacts = catalogue.page(tx, id, None, 0, _OUTPUTS + 1)
        return {
            "run": run,
            "output": output,
            "has_ended": run.status in ENDED,
            "may_operate": caller.may(Role.OPERATOR, run.repo_id),
            "decisions": open_decisions(tx, run, caller, engine.clock.now()),
            "tests": results.counts,
            "failures": [*results.rows, *errored][:_OUTPUTS],
            "artifacts": artifacts[:_OUTPUTS],
            "has_more_artifacts": len(artifacts) > _OUTPUTS,
        }

    found = await engine.database.read(read)
    found["decisions"] = await explained(found["decisions"], service.workspaces)
    return await render(request, "run.html", **found)
