"""A repo's credentials for image registries."""

from datetime import datetime

from fastapi import APIRouter

from ci_service.api.models import Body, Page, Text, TheService, View
from ci_service.api.permits import on_repo
from ci_service.api.routes.repos import RepoName

router = APIRouter(prefix="/api/v1/repos/{owner}/{name}/registries", tags=["repos"], dependencies=[on_repo()])


class NewRegistry(Body):
    username: Text
    password: Text
    refs: list[Text] | None = None


class RegistryView(View):
    host: str
    username: str
    refs: list[str] | None
    updated_at: datetime


@router.put("/{host}", status_code=204, summary="Set the credentials for a registry")
async def put_registry(repo: RepoName, host: str, body: NewRegistry, service: TheService) -> None:
    await service.registries.put(repo, host, body.username, body.password, body.refs)


@router.get("", summary="List a repo's registries")
async def list_registries(repo: RepoName, service: TheService) -> Page[RegistryView]:
    return Page(items=[RegistryView.model_validate(registry) for registry in await service.registries.all(repo)])


@router.get("/{host}", summary="Get a registry")
async def get_registry(repo: RepoName, host: str, service: TheService) -> RegistryView:
    return RegistryView.model_validate(await service.registries.get(repo, host))


@router.delete("/{host}", status_code=204, summary="Delete a registry's credentials")
async def remove_registry(repo: RepoName, host: str, service: TheService) -> None:
    await service.registries.remove(repo, host)
