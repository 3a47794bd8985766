"""The playground's page."""

from fastapi import APIRouter, Request, Response

from ci_service.access.callers import Role
from ci_service.api.permits import ANY_CALLER, TheCaller
from ci_service.tenants.playground import tenant_of
from ci_service.web.rendering import render

router = APIRouter(dependencies=[ANY_CALLER])


@router.get("/playground")
async def playground_page(request: Request, caller: TheCaller) -> Response:
    return await render(request, "playground.html", allowed=caller.may(Role.ADMIN), tenant=tenant_of(caller.actor.name))
