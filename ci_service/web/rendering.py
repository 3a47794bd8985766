"""From a template to a response that a browser can trust."""

import json
from functools import partial
from typing import Any

import jinja2
from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from ci_service.clock import Clock
from ci_service.web import wording
from ci_service.web.assets import Assets

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Renderer:
    def __init__(self, assets: Assets, clock: Clock) -> None:
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("ci_service.web"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals.update(static=assets.url, now=clock.now, status_words=wording.STATUS_WORDS)
        self._templates.filters.update(
            commit_url=wording.commit_url,
            duration=wording.duration,
            iso=wording.iso,
            pretty=partial(json.dumps, indent=2, ensure_ascii=False),
            ref_name=wording.ref_name,
            relative=lambda time: wording.relative(time, clock.now()),
        )

    def text(self, template: str, context: dict[str, Any]) -> str:
        return self._templates.get_template(template).render(context)


async def render(request: Request, template: str, /, *, status_code: int = 200, **context: Any) -> HTMLResponse:
    """The template also gets `request`, and `caller`, which is None on an open page."""
    renderer: Renderer = request.app.state.renderer
    context = {"request": request, "caller": getattr(request.state, "caller", None), **context}
    # Not `in_thread`, whose few threads may all be sealing, copying or hashing for minutes.
    text = await run_in_threadpool(renderer.text, template, context)
    return HTMLResponse(text.encode(errors="replace"), status_code, _HEADERS)
