"""Repos and their credentials."""

import secrets
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Response
from pydantic import Field

from ci_service.access.callers import Role
from ci_service.api.models import Body, Page, Text, TheService, View
from ci_service.api.permits import ANY_CALLER, TheCaller, on_repo, on_service
from ci_service.workspaces.git.origin import Credentials

router = APIRouter(prefix="/api/v1/repos", tags=["repos"], dependencies=[on_repo()])


async def _full_name(owner: str, name: str) -> str:
    return f"{owner}/{name}"


RepoName = Annotated[str, Depends(_full_name)]


class NewCredentials(Body):
    username: Text | None = None
    token: Text | None = None
    ssh_key: Text | None = Field(None, max_length=64 * 1024)
    known_hosts: Text | None = None

    def parsed(self) -> Credentials:
        return Credentials(**self.model_dump())


class NewRepo(Body):
    name: Text
    clone_url: Text
    forge: Literal["github", "gitea"] | None = Field(None, description="By default, by the clone URL's host.")
    webhook_secret: Text | None = None
    credentials: NewCredentials | None = None
    create_webhook: bool = Field(False, description="On the forge, with the service's token.")


class RepoView(View):
    name: str
    clone_url: str
    forge: str
    forge_id: int | None
    installation_id: int | None
    has_credentials: bool
    created_at: datetime


class HookView(View):
    url: str | None = Field(description="Null if the service has no public URL.")
    events: list[str]
    created: bool
    reason: str | None = Field(description="Why it was not created.")


class RemovedRepo(View):
    webhook_problem: str | None = Field(description="Why its webhook may still be on the forge.")


class AddedRepo(RepoView):
    webhook: HookView
    webhook_secret: str | None = Field(None, description="Only if it was generated, and only this once.")


@router.post("", status_code=201, dependencies=[on_service()], summary="Add a repo")
async def add_repo(body: NewRepo, service: TheService) -> AddedRepo:
    secret = body.webhook_secret or secrets.token_hex(32)
    credentials = body.credentials.parsed() if body.credentials else None
    repo = await service.intake.identities.add(body.name, body.clone_url, secret, credentials, body.forge)
    hook = (
        await service.intake.hooks.create(repo, secret) if body.create_webhook else service.intake.hooks.describe(repo)
    )
    return AddedRepo(
        **dict(RepoView.model_validate(repo)),
        webhook=HookView.model_validate(hook),
        webhook_secret=None if body.webhook_secret else secret,
    )


@router.get("", dependencies=[ANY_CALLER], summary="List repos")
async def list_repos(caller: TheCaller, service: TheService) -> Page[RepoView]:
    return Page(
        items=[RepoView.model_validate(repo) for repo in await service.repos.all() if caller.may(Role.VIEWER, repo.id)]
    )


@router.get("/{owner}/{name}", summary="Get a repo")
async def get_repo(repo: RepoName, service: TheService) -> RepoView:
    return RepoView.model_validate(await service.repos.get(repo))


@router.delete(
    "/{owner}/{name}",
    response_model=RemovedRepo,
    responses={204: {"description": "Removed."}},
    summary="Delete a repo, with its runs and secrets",
)
async def remove_repo(repo: RepoName, service: TheService, remove_webhook: bool = False) -> RemovedRepo | Response:
    found = await service.repos.get(repo)
    await service.repos.remove(repo)
    if not remove_webhook:
        return Response(status_code=204)
    return RemovedRepo(webhook_problem=await service.intake.hooks.remove(found))


@router.put("/{owner}/{name}/credentials", status_code=204, summary="Set a repo's credentials")
async def put_credentials(repo: RepoName, body: NewCredentials, service: TheService) -> None:
    await service.repos.set_credentials(repo, body.parsed())


@router.delete("/{owner}/{name}/credentials", status_code=204, summary="Delete a repo's credentials")
async def remove_credentials(repo: RepoName, service: TheService) -> None:
    await service.repos.set_credentials(repo, None)
