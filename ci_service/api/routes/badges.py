"""Status badges."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from ci_service.api.models import TheService, View
from ci_service.api.permits import OPEN, on_repo
from ci_service.api.routes.repos import RepoName

router = APIRouter(tags=["repos"], dependencies=[on_repo()])

Branch = Annotated[str, Query(max_length=1000, description="By default, the default branch.")]

# GitHub's image proxy keeps an image that does not say this.
_HEADERS = {"Cache-Control": "no-cache", "Content-Security-Policy": "default-src 'none'"}


class _Svg(Response):
    media_type = "image/svg+xml"


class BadgeView(View):
    path: str = Field(description="Of the image. Whoever knows it sees this branch's status, with no token.")


@router.get("/api/v1/repos/{owner}/{name}/badge", summary="Get the address of a branch's badge")
async def get_badge(repo: RepoName, service: TheService, branch: Branch = "") -> BadgeView:
    return BadgeView(path=service.badges.path((await service.repos.get(repo)).id, branch))


@router.get("/badges/{key}.svg", response_class=_Svg, dependencies=[OPEN], summary="Draw a branch's badge")
async def draw_badge(key: str, service: TheService, branch: Branch = "") -> Response:
    """It shows the branch's latest run that was not skipped. A wrong key and an unknown repo are alike 404."""
    return _Svg(await service.badges.draw(key, branch), headers=_HEADERS)
