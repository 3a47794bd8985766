"""Every error as `application/problem+json`, or as a page for someone who came with a browser."""

from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

import sqlalchemy as sa
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ci_service import errors

ErrorPage = Callable[[Request, int, str], Awaitable[Response]]

_LONGEST_DETAIL = 8000
_STATUS = {
    errors.Malformed: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.BadSource: 422,
    errors.TenantFailed: 502,
    errors.Unavailable: 503,
    errors.StoreDown: 503,
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **more: object) -> JSONResponse:
    if len(detail) > _LONGEST_DETAIL:  # It may quote what was sent, with the cause before or after that.
        detail = f"{detail[: _LONGEST_DETAIL // 2]} … {detail[-_LONGEST_DETAIL // 2 :]}"
    text = detail.encode(errors="replace").decode()
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": text, **more}
    return JSONResponse(body, status, headers, media_type="application/problem+json")


async def explain(request: Request, error: Exception) -> Response:
    status, detail = _describe(error)
    show_page: ErrorPage | None = getattr(request.app.state, "error_page", None)
    if show_page and _is_a_visit(request):
        return await show_page(request, status, detail)
    if isinstance(error, errors.BadSource):
        return problem(status, detail, line=error.line)
    return problem(status, detail, error.headers if isinstance(error, HTTPException) else None)


def _is_a_visit(request: Request) -> bool:
    wants_html = "text/html" in request.headers.get("accept", "")
    return wants_html and request.method == "GET" and not request.scope["path"].startswith("/api/")


def _describe(error: Exception) -> tuple[int, str]:
    match error:
        case errors.Refusal():
            return _STATUS.get(type(error), 500), str(error)
        case HTTPException():
            return error.status_code, error.detail
        case sa.exc.OperationalError() | OSError() if errors.is_disk_full(error):
            return 503, "the disk is full, so nothing was stored; try again once there is room"
        case sa.exc.OperationalError():
            return 503, "the database does not answer; try again"
        case ClientDisconnect():
            return 400, "the request was cut off"
        case RequestValidationError() if error.errors()[0]["type"] == "json_invalid":
            return 400, f"the body is not JSON: {error.errors()[0]['ctx']['error']}"
        case RequestValidationError():
            # Without the values, which may be secrets.
            found = (f"{'.'.join(map(str, item['loc'][1:] or item['loc']))}: {item['msg']}" for item in error.errors())
            return 422, "; ".join(found)
        case _:
            return 500, "a fault in the service; its log has the details"


def install(app: FastAPI) -> None:
    for kind in (
        errors.Refusal,
        HTTPException,
        ClientDisconnect,
        RequestValidationError,
        sa.exc.OperationalError,
        Exception,
    ):
        app.add_exception_handler(kind, explain)
