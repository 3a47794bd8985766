"""The audit log."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter
from pydantic import AwareDatetime, Field

from ci_service.access.callers import Role
from ci_service.api.models import Cursor, Limit, Page, TheService, View, next_cursor
from ci_service.api.permits import ANY_CALLER, TheCaller
from ci_service.errors import Forbidden

router = APIRouter(prefix="/api/v1/audit", tags=["access"], dependencies=[ANY_CALLER])


class Entry(View):
    id: int
    at: datetime
    actor: str
    action: str
    target: str
    repo: str | None = Field(description="Its name now. Null once it is deleted.")
    repo_id: int | None
    outcome: str
    details: dict[str, Any]


@router.get("", summary="List the audit log")
async def list_audit(
    caller: TheCaller,
    service: TheService,
    repo: str | None = None,
    actor: str | None = None,
    action: str | None = None,
    target: str | None = None,
    outcome: str | None = None,
    since: AwareDatetime | None = None,
    cursor: Cursor = "",
    limit: Limit = 100,
) -> Page[Entry]:
    repo_ids = await service.access.narrow(caller, Role.ADMIN, repo)
    if repo_ids is not None and not repo_ids:
        raise Forbidden("the audit log is for admins")
    equal = {"actor": actor, "action": action, "target": target, "outcome": outcome}
    after, before = since.timestamp() if since else None, int(cursor) if cursor else None
    rows = await service.access.trail.page(repo_ids, equal, after, before, limit + 1)
    return Page(items=[Entry.model_validate(row) for row in rows[:limit]], next=next_cursor(rows, limit))
