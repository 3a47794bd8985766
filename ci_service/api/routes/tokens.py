"""Tokens, sessions, and who the caller is."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from pydantic import AwareDatetime, Field

from ci_service.access.callers import Role
from ci_service.access.sessions import SESSION_SECONDS
from ci_service.api.cookies import SESSION, Cookies
from ci_service.api.models import Body, Cursor, Limit, Page, Text, TheService, View, next_cursor
from ci_service.api.permits import ANY_CALLER, AuditDetails, TheCaller, on_service

router = APIRouter(prefix="/api/v1", tags=["access"], dependencies=[on_service()])


class NewToken(Body):
    name: Text
    role: Role
    repos: list[Text] | None = Field(None, max_length=1000, description="Left out, it covers the whole service.")
    expires_at: AwareDatetime | None = None


class TokenView(View):
    name: str
    role: Role
    repos: list[str] | None
    created_by: str
    created_at: datetime
    expires_at: datetime | None


class CreatedToken(TokenView):
    token: str = Field(description="Only this once.")


class SessionView(View):
    id: int
    actor: str
    person_id: int | None
    created_at: datetime
    expires_at: datetime


class Identity(View):
    name: str
    role: Role | None = Field(description="Over the whole service.")
    repos: dict[str, Role] | None = Field(description="The role on each repo, for a caller who has only those.")


@router.get("/whoami", dependencies=[ANY_CALLER], summary="Get the caller's name and roles")
async def whoami(caller: TheCaller, service: TheService) -> Identity:
    return Identity(name=caller.actor.name, role=caller.role, repos=await service.access.roles_by_name(caller))


@router.post("/tokens", status_code=201, summary="Create a token")
async def create_token(body: NewToken, caller: TheCaller, service: TheService, response: Response) -> CreatedToken:
    expires_at = body.expires_at.timestamp() if body.expires_at else None
    info, token = await service.access.tokens.create(body.name, body.role, body.repos, expires_at, caller.actor.name)
    response.headers["Cache-Control"] = "no-store"
    return CreatedToken(**vars(info), token=token)


@router.get("/tokens", summary="List tokens")
async def list_tokens(service: TheService) -> Page[TokenView]:
    return Page(items=[TokenView.model_validate(token) for token in await service.access.tokens.all()])


@router.get("/tokens/{name}", summary="Get a token, without its value")
async def get_token(name: str, service: TheService) -> TokenView:
    return TokenView.model_validate(await service.access.tokens.get(name))


@router.delete("/tokens/{name}", status_code=204, summary="Revoke a token")
async def remove_token(name: str, service: TheService) -> None:
    await service.access.tokens.remove(name)


@router.post("/sessions", status_code=204, dependencies=[ANY_CALLER], summary="Trade a token for a cookie")
async def open_session(caller: TheCaller, service: TheService, request: Request, response: Response) -> None:
    Cookies(request).set(response, SESSION, await service.access.sessions.open_for_token(caller), SESSION_SECONDS)


@router.get("/sessions", summary="List sessions")
async def list_sessions(service: TheService, cursor: Cursor = "", limit: Limit = 100) -> Page[SessionView]:
    rows = await service.access.sessions.page(int(cursor or 0), limit + 1)
    return Page(items=[SessionView.model_validate(row) for row in rows[:limit]], next=next_cursor(rows, limit))


@router.delete("/sessions/{id}", status_code=204, summary="End a session")
async def remove_session(id: Annotated[int, Path(ge=0, lt=2**31)], service: TheService, details: AuditDetails) -> None:
    details["of"] = await service.engine.database.write(lambda tx: service.access.sessions.remove(tx, id))
