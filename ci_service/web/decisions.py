"""A request for approval, with all that a person needs to decide on it."""

from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa
from markupsafe import Markup

from ci_service.access.callers import Caller, Role
from ci_service.ci.environments.approvals import Request, open_requests
from ci_service.ci.environments.deployments import deployed
from ci_service.database import Transaction
from ci_service.engine.tables import ENDED
from ci_service.threads import in_thread
from ci_service.web.markdown import to_html
from ci_service.workspaces.git.history import History, Logged
from ci_service.workspaces.store import Workspaces

_COMMITS = 30


@dataclass(frozen=True)
class Decision:
    run: sa.Row[Any]
    request: Request
    obstacle: str | None
    """Why this caller cannot answer it."""
    deployed: sa.Row[Any] | None
    plan: Markup | None = None
    goes_back: bool = False
    commits: list[Logged] | None = None
    """What it adds to the deployed commit or, if it goes back, takes away. None if that is unknown."""
    has_more_commits: bool = False


def open_decisions(tx: Transaction, run: sa.Row[Any], caller: Caller, now: float) -> list[Decision]:
    return [
        Decision(
            run,
            request,
            _obstacle(request, caller, run.repo_id),
            deployed(tx, run.repo_id, request.environment) if request.environment else None,
        )
        for request in ([] if run.status in ENDED else open_requests(tx, run.id, now))
    ]


async def explained(decisions: list[Decision], workspaces: Workspaces) -> list[Decision]:
    """With their plans and commits."""
    histories = {
        each.run.repo_id: History(workspaces.mirror(each.run.repo_id).path) for each in decisions if each.deployed
    }

    def explain(decision: Decision) -> Decision:
        if decision.request.summary:
            decision = replace(decision, plan=to_html(decision.request.summary))
        if decision.deployed is None:
            return decision
        history, own, current = histories[decision.run.repo_id], decision.run.sha, decision.deployed.sha
        goes_back = history.descends(current, own)
        commits = history.between(*((own, current) if goes_back else (current, own)), _COMMITS + 1)
        has_more = len(commits or ()) > _COMMITS
        return replace(decision, goes_back=goes_back, commits=commits and commits[:_COMMITS], has_more_commits=has_more)

    return await in_thread(lambda: list(map(explain, decisions))) if decisions else []


def _obstacle(request: Request, caller: Caller, repo_id: int | None) -> str | None:
    if not caller.may(Role.OPERATOR, repo_id):
        return "Answering needs the role operator."
    if not request.is_for(caller.actor):
        return "You are not among the approvers."
    if caller.actor.name.lower() in map(str.lower, request.approved_by):
        return "You have approved."
    return None
