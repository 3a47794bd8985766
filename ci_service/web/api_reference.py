"""The API's description as a page."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from ci_service.api.cookies import Cookies
from ci_service.api.permits import ANY_CALLER
from ci_service.web.rendering import render

router = APIRouter(dependencies=[ANY_CALLER])


@router.get("/docs")
async def api_page(request: Request) -> Response:
    description = await run_in_threadpool(request.app.openapi)
    by_tag: dict[str, list[tuple[str, str, Any]]] = {tag["name"]: [] for tag in description["tags"]}
    for path, methods in sorted(description["paths"].items()):
        for method, operation in methods.items():
            by_tag.setdefault(operation.get("tags", ["service"])[0], []).append((method.upper(), path, operation))
    return await render(request, "api.html", api=description, by_tag=by_tag, base_url=Cookies(request).base_url)
