"""The sign-in page, and the pages that tell of an error."""

from http import HTTPStatus
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from ci_service.api.models import TheService
from ci_service.api.permits import OPEN
from ci_service.api.routes.login import own_path
from ci_service.web.rendering import render

router = APIRouter(dependencies=[OPEN])


@router.get("/login")
async def sign_in_page(request: Request, service: TheService, next: str = "") -> Response:
    app = service.forges.app
    with_github = bool(app and app.client_id and app.client_secret)
    return await render(request, "login.html", next=own_path(next), with_github=with_github)


async def error_page(request: Request, status: int, detail: str) -> Response:
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    if status == HTTPStatus.UNAUTHORIZED and not path.startswith(("/login", "/github/")):
        wanted = quote(path) + (f"?{query}" if query else "")
        return RedirectResponse("/login" if wanted == "/" else f"/login?{urlencode({'next': wanted})}", 303)
    return await render(request, "error.html", status_code=status, status=HTTPStatus(status), detail=detail)
