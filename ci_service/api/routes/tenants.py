"""Tenants: their source, their runs and their `fetch`."""

from datetime import datetime

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

import dynwf
from ci_service.access.callers import Role
from ci_service.api.models import Body, Created, Limit, Page, Text, TheService, View, content, next_cursor
from ci_service.api.permits import on_service
from ci_service.database import Transaction
from ci_service.dynamic.binding import Batch, NewInstance
from ci_service.engine.json_values import check_size

router = APIRouter(prefix="/api/v1/tenants", tags=["tenants"], dependencies=[on_service()])

_STARTING = [on_service(write=Role.OPERATOR, audited=False)]
_FETCHING = [on_service(read=Role.OPERATOR, write=Role.OPERATOR, audited=False, cookies=False)]
_VIEWING = [on_service(read=Role.VIEWER)]

_METHODS = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "QUERY",
    "SEARCH",
    "REPORT",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
]
_CREDENTIALS = {"authorization", "proxy-authorization", "cookie"}
# A tenant answers from the service's own origin, so it may say only what concerns its own answer.
_TENANTS_HEADERS = {"cache-control", "content-disposition", "content-language", "content-type", "etag", "expires"}
_TENANTS_HEADERS |= {"allow", "last-modified", "link", "location", "retry-after", "vary"}
_CONFINED = {"content-security-policy": "sandbox", "x-content-type-options": "nosniff"}


class NewSource(Body):
    source: Text


class NewInstances(Body):
    runs: Batch


class TenantView(View):
    id: str
    version: str
    updated_at: datetime


class TenantWithSource(TenantView):
    source: str


@router.post("/{id}/runs", status_code=201, dependencies=_STARTING, summary="Start a run of a tenant")
async def start_run(id: str, service: TheService, body: NewInstance | None = None) -> Created:
    return Created(id=(await service.hosting.start(id, [body or NewInstance()], reuse=False))[0])


@router.post("/{id}/runs/batch", status_code=201, dependencies=_STARTING, summary="Start up to 100 runs of a tenant")
async def start_runs(id: str, body: NewInstances, service: TheService) -> Page[Created]:
    return Page(items=[Created(id=run_id) for run_id in await service.hosting.start(id, body.runs, reuse=True)])


@router.put("/{id}", summary="Upload a tenant's source")
async def put_tenant(id: str, body: NewSource, service: TheService) -> TenantView:
    return TenantView.model_validate(await service.hosting.upload(id, body.source))


@router.get("", dependencies=_VIEWING, summary="List tenants")
async def list_tenants(service: TheService, cursor: str = "", limit: Limit = 50) -> Page[TenantView]:
    rows = await service.tenants.page(cursor, limit + 1)
    return Page(items=[TenantView.model_validate(row) for row in rows[:limit]], next=next_cursor(rows, limit))


@router.get("/{id}", summary="Get a tenant, with its source")
async def get_tenant(id: str, service: TheService) -> TenantWithSource:
    def read(tx: Transaction) -> TenantWithSource:
        tenant = service.tenants.find(tx, id)
        return TenantWithSource(**tenant._asdict(), source=service.tenants.source(tx, id, tenant.version))

    return await service.engine.database.read(read)


@router.delete("/{id}", status_code=204, summary="Delete a tenant, with its runs and storage")
async def remove_tenant(id: str, service: TheService) -> None:
    await service.tenants.remove(id)


@router.get(
    "/{id}/logs", response_class=PlainTextResponse, dependencies=_VIEWING, summary="Read what a tenant's fetch printed"
)
async def get_fetch_log(id: str, service: TheService) -> Response:
    return PlainTextResponse(
        await service.engine.database.read(lambda tx: service.tenants.fetch_log(tx, id)), 200, _CONFINED
    )


@router.api_route("/{id}/fetch", methods=_METHODS, include_in_schema=False, dependencies=_FETCHING)
@router.api_route("/{id}/fetch/{path:path}", methods=_METHODS, include_in_schema=False, dependencies=_FETCHING)
async def fetch(id: str, request: Request, service: TheService) -> Response:
    body = await request.body()
    check_size(len(body), "the body", service.settings.max_value_bytes)
    headers = {name: value for name, value in request.headers.items() if name not in _CREDENTIALS}
    path = "/" + request.path_params.get("path", "")
    answer = await service.hosting.fetch(
        id, dynwf.Request(request.method, path, dict(request.query_params), headers, body)
    )
    allowed = {name: value for name, value in answer.headers.items() if name in _TENANTS_HEADERS or _is_custom(name)}
    if answer.status in (204, 304):
        return Response(b"", answer.status, allowed | _CONFINED)
    return Response(answer.body, answer.status, allowed | _CONFINED, "application/octet-stream")


# OpenAPI has no word for "any method", so the usual ones are described. The routes above take the requests.
for _method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
    router.add_api_route(
        "/{id}/fetch/{path:path}",
        fetch,
        methods=[_method],
        dependencies=_FETCHING,
        summary=f"Hand a {_method} request to a tenant's fetch",
        description="The tenant chooses the status and the body; an exception gives 502. Other methods pass too.",
        response_class=Response,
        responses={200: content("*/*")},
        openapi_extra={
            "parameters": [{"name": "path", "in": "path", "required": True, "schema": {"type": "string"}}],
            **({} if _method in ("GET", "DELETE") else {"requestBody": content("*/*")}),
        },
    )


def _is_custom(header: str) -> bool:
    """The two left out tell a proxy in front of the service to serve one of its own files."""
    return header.startswith("x-") and not header.startswith(("x-accel-", "x-sendfile"))
