"""The GitHub App: creating it, its credentials and its installations."""

import html
import json
import secrets
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import Field

from ci_service.api.models import Body, Page, Text, TheService, View
from ci_service.api.permits import OPEN, TheCaller
from ci_service.forges.github import AppCredentials
from ci_service.intake.manifest import NAME_LIMIT

router = APIRouter(tags=["github"])

_PRIVATE = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>Create the GitHub App</title>
<form method="post" action="{action}">
<input type="hidden" name="manifest" value="{manifest}">
<button>Continue to GitHub</button>
</form>
<script nonce="{nonce}">document.forms[0].submit()</script>
</html>
"""


class NewManifest(Body):
    organization: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$")
    name: Text | None = Field(default=None, max_length=NAME_LIMIT)
    public: bool = Field(default=False, description="Lets other accounts than its owner install it.")


class LinkView(View):
    url: str
    expires_at: datetime


class ExistingApp(Body):
    id: int = Field(gt=0, le=2**63 - 1)
    private_key: Text = Field(max_length=64 * 1024)
    webhook_secret: Text
    client_id: Text | None = None
    client_secret: Text | None = None


class AppView(View):
    id: int
    slug: str
    owner: str
    url: str
    client_id: str | None
    created_at: datetime


class InstallationView(View):
    id: int
    account: str
    state: str
    allowed: bool
    repos: list[str]


@router.post("/api/v1/github/app/manifest", status_code=201, summary="Get a link that creates the App")
async def begin_github_app(service: TheService, caller: TheCaller, body: NewManifest | None = None) -> LinkView:
    wanted = (body or NewManifest()).model_dump()
    return LinkView.model_validate(await service.intake.manifests.begin(**wanted, actor=caller.actor.name))


@router.get("/github/app/new", include_in_schema=False, dependencies=[OPEN])
async def show_manifest(ticket: str, service: TheService) -> HTMLResponse:
    form, nonce = await service.intake.manifests.open(ticket), secrets.token_urlsafe()
    page = _PAGE.format(action=html.escape(form.action), manifest=html.escape(json.dumps(form.manifest)), nonce=nonce)
    policy = f"default-src 'none'; script-src 'nonce-{nonce}'; frame-ancestors 'none'"
    return HTMLResponse(page, headers={**_PRIVATE, "Content-Security-Policy": policy})


@router.get(
    "/github/app/callback",
    status_code=303,
    response_class=RedirectResponse,
    dependencies=[OPEN],
    summary="Take GitHub's answer to a new App",
)
async def finish_github_app(
    code: Annotated[str, Query(pattern=r"^[A-Za-z0-9_-]{1,200}$")], state: str, service: TheService
) -> RedirectResponse:
    return RedirectResponse(await service.intake.manifests.finish(code, state), 303, _PRIVATE)


@router.put("/api/v1/github/app", summary="Use an existing App")
async def put_github_app(body: ExistingApp, service: TheService) -> AppView:
    return AppView.model_validate(await service.intake.app.put(AppCredentials(**body.model_dump())))


@router.get("/api/v1/github/app", summary="Get the App")
async def get_github_app(service: TheService) -> AppView:
    return AppView.model_validate(await service.intake.app.get())


@router.delete("/api/v1/github/app", status_code=204, summary="Forget the App")
async def remove_github_app(service: TheService) -> None:
    await service.intake.app.remove()


@router.get("/api/v1/github/installations", summary="List the App's installations")
async def list_installations(service: TheService) -> Page[InstallationView]:
    found = await service.engine.database.read(service.intake.installations.listed)
    return Page(items=[InstallationView.model_validate(each) for each in found])
