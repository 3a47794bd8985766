"""A repo's secrets."""

from datetime import datetime

from fastapi import APIRouter

from ci_service.api.models import Body, Page, Text, TheService, View
from ci_service.api.permits import on_repo
from ci_service.api.routes.repos import RepoName

router = APIRouter(prefix="/api/v1/repos/{owner}/{name}/secrets", tags=["secrets"], dependencies=[on_repo()])


class NewSecret(Body):
    value: Text
    refs: list[Text] | None = None
    environment: Text | None = None


class SecretView(View):
    name: str
    refs: list[str] | None
    environment: str | None
    updated_at: datetime


@router.put("/{secret}", status_code=204, summary="Set a secret")
async def put_secret(repo: RepoName, secret: str, body: NewSecret, service: TheService) -> None:
    await service.secrets.put(repo, secret, body.value, body.refs, body.environment)


@router.get("", summary="List a repo's secrets, without their values")
async def list_secrets(repo: RepoName, service: TheService) -> Page[SecretView]:
    return Page(items=[SecretView.model_validate(secret) for secret in await service.secrets.names(repo)])


@router.delete("/{secret}", status_code=204, summary="Delete a secret")
async def remove_secret(repo: RepoName, secret: str, service: TheService, environment: str | None = None) -> None:
    await service.secrets.remove(repo, secret, environment)
