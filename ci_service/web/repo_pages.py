"""The list of repos, and a repo's page."""

from typing import Any

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response

from ci_service.access.callers import Role
from ci_service.api.cookies import Cookies
from ci_service.api.models import TheService
from ci_service.api.permits import ANY_CALLER, TheCaller, on_repo
from ci_service.api.routes.badges import Branch
from ci_service.api.routes.repos import RepoName
from ci_service.ci.environments.deployments import deployed, history
from ci_service.ci.environments.rules import environments_of
from ci_service.ci.outputs.flaky import flaky_tests
from ci_service.ci.reports.branch_history import builds_of, built_runs, default_branch, newest_runs, step_times
from ci_service.ci.repos.store import Repo, find_repo
from ci_service.ci.triggers.schedules import schedules_of
from ci_service.database import Transaction
from ci_service.intake import delivery_log
from ci_service.web.charts import Chart
from ci_service.web.rendering import render

router = APIRouter()

_REPOS_A_PAGE, _CHARTED_RUNS, _CHARTS, _SEARCHED_RUNS, _ROWS = 50, 30, 12, 100, 10


@router.get("/repos", dependencies=[ANY_CALLER])
async def repos_page(
    request: Request, caller: TheCaller, service: TheService, q: str = "", after: str = ""
) -> Response:
    visible = [repo for repo in await service.repos.all() if caller.may(Role.VIEWER, repo.id)]
    found = [repo for repo in visible if q.strip().lower() in repo.name.lower() and repo.name.lower() > after.lower()]
    rows = await service.engine.database.read(lambda tx: [_standing(tx, repo) for repo in found[:_REPOS_A_PAGE]])
    more = len(found) > _REPOS_A_PAGE
    return await render(
        request, "repos.html", rows=rows, q=q, more=more, has_any=bool(visible), may_add=caller.may(Role.ADMIN)
    )


@router.get("/repos/{owner}/{name}", dependencies=[on_repo()])
async def repo_page(
    request: Request, full_name: RepoName, caller: TheCaller, service: TheService, badge: Branch = ""
) -> Response:
    found = await service.engine.database.read(lambda tx: _overview(tx, find_repo(tx, full_name)))
    repo_id = found["repo"].id
    return await render(
        request,
        "repo.html",
        **found,
        secrets=await service.secrets.names(full_name),
        may_start=caller.may(Role.OPERATOR, repo_id),
        base_url=Cookies(request).base_url,
        badge_branch=badge,
        badge_path=service.badges.path(repo_id, badge),
    )


def _standing(tx: Transaction, repo: Repo) -> tuple[Repo, str | None, sa.Row[Any] | None]:
    branch = default_branch(tx, repo.id)
    return repo, branch, next(iter(built_runs(tx, repo.id, branch, 1)), None)


def _overview(tx: Transaction, repo: Repo) -> dict[str, Any]:
    branch = default_branch(tx, repo.id)
    runs = built_runs(tx, repo.id, branch, _CHARTED_RUNS)
    places = max(len(runs), _CHARTED_RUNS // 2)
    times = step_times(tx, [run.run_id for run in runs])
    deliveries = delivery_log.listed(tx, repo.name, None, 2 * _ROWS)
    return {
        "repo": repo,
        "branch": branch,
        "runs": runs,
        "places": places,
        "charts": [Chart.of(each, runs, places) for each in times[:_CHARTS]],
        "uncharted": len(times[_CHARTS:]),
        "environments": [(row, deployed(tx, repo.id, row.name)) for row in environments_of(tx, repo.id)],
        "deployments": history(tx, repo.id, None, None, _ROWS),
        "schedules": schedules_of(tx, repo.id),
        "flaky": flaky_tests(tx, newest_runs(tx, repo.id, _SEARCHED_RUNS), _ROWS),
        "searched_runs": _SEARCHED_RUNS,
        "deliveries": deliveries,
        "builds": builds_of(tx, [row.run_id for row in deliveries if row.run_id]),
    }
