"""What awaits the caller's approval."""

from fastapi import APIRouter, Request, Response

from ci_service.access.callers import Role
from ci_service.api.models import TheService
from ci_service.api.permits import ANY_CALLER, TheCaller
from ci_service.ci import builds
from ci_service.ci.environments.awaiting import runs_that_ask
from ci_service.database import Transaction
from ci_service.web.decisions import Decision, explained, open_decisions
from ci_service.web.rendering import render

router = APIRouter(dependencies=[ANY_CALLER])

_PAGE = 20


@router.get("/inbox")
async def inbox_page(request: Request, caller: TheCaller, service: TheService, cursor: str = "") -> Response:
    now = service.engine.clock.now()

    def read(tx: Transaction) -> tuple[list[Decision], str | None]:
        found = list[Decision]()
        for run_id in runs_that_ask(tx, caller.repo_ids(Role.OPERATOR), cursor or None, now):
            own = [each for each in open_decisions(tx, builds.summary(tx, run_id), caller, now) if not each.obstacle]
            if own and len(found) >= _PAGE:
                return found, found[-1].run.id
            found += own
        return found, None

    decisions, older = await service.engine.database.read(read)
    return await render(request, "inbox.html", decisions=await explained(decisions, service.workspaces), older=older)
