"""Every error as `application/problem+json`."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ci_service import errors

_STATUS = {
    errors.Malformed: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.TenantFailed: 502,
    errors.Unavailable: 503,
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **more: object) -> JSONResponse:
    text = detail.encode(errors="replace").decode()
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": text, **more}
    return JSONResponse(body, status, headers, media_type="application/problem+json")


async def explain(request: Request, error: Exception) -> JSONResponse:
    match error:
        case errors.BadSource():
            return problem(422, str(error), line=error.line)
        case errors.Refusal():
            return problem(_STATUS.get(type(error), 500), str(error))
        case HTTPException():
            return problem(error.status_code, error.detail, error.headers)
        case ClientDisconnect():
            return problem(400, "the request was cut off")
        case RequestValidationError() if error.errors()[0]["type"] == "json_invalid":
            return problem(400, f"the body is not JSON: {error.errors()[0]['ctx']['error']}")
        case RequestValidationError():
            # Without the values, which may be secrets.
            found = (f"{'.'.join(map(str, item['loc'][1:] or item['loc']))}: {item['msg']}" for item in error.errors())
            return problem(422, "; ".join(found))
        case _:
            return problem(500, "a fault in the service; its log has the details")


def install(app: FastAPI) -> None:
    for kind in (errors.Refusal, HTTPException, ClientDisconnect, RequestValidationError, Exception):
        app.add_exception_handler(kind, explain)
