"""One repo on a forge. GitHub and Gitea agree on these routes."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx

from ci_service.errors import NotFound
from ci_service.forges.forge import Hosted, Identity, Permission, State
from ci_service.forges.github import GitHub
from ci_service.forges.rest import Auth, Query, Rest, origin_of, readable
from ci_service.forges.texts import one_line, shortened

DESCRIPTION_LIMIT, COMMENT_LIMIT = 140, 65536


class RestRepo:
    def __init__(self, api: Rest, auth: Auth, name: str) -> None:
        self.api, self.auth, self._path = api, auth, f"/repos/{name}"

    async def request(self, method: str, path: str, data: Any = None, query: Query | None = None) -> Any:
        """`path` is below the repo's own."""
        return await self.api.request(method, self._path + path, self.auth, data, query)

    def items(self, path: str, query: Query | None = None, key: str | None = None) -> AsyncIterator[Any]:
        return self.api.items(self._path + path, self.auth, query, key)

    async def create(self, path: str, data: Any) -> int:
        """Returns the new thing's id."""
        with readable(self.api.name):
            return int((await self.request("POST", path, data))["id"])

    async def identify(self) -> Identity:
        with readable(self.api.name):
            repo = await self.request("GET", "")
            return Identity(int(repo["id"]), repo["full_name"])

    async def permission(self, login: str) -> Permission:
        if not login.strip("."):
            return Permission.NONE
        with readable(self.api.name), suppress(NotFound):
            level = (await self.request("GET", f"/collaborators/{quote(login, safe='')}/permission"))["permission"]
            return Permission.ADMIN if level == "owner" else Permission(level)
        return Permission.NONE

    async def set_status(self, sha: str, context: str, state: State, text: str, url: str | None) -> None:
        status = {"state": state, "context": context, "description": one_line(text, DESCRIPTION_LIMIT)}
        await self.request("POST", f"/statuses/{sha}", status | ({"target_url": url} if url else {}))

    async def keep_comment(self, pr: int, marker: str, body: str, known_id: int | None = None) -> int:
        comment, comments = {"body": shortened(f"{marker}\n{body}", COMMENT_LIMIT)}, f"/issues/{pr}/comments"
        if known_id:
            with suppress(NotFound):  # Someone deleted it.
                await self.request("PATCH", f"/issues/comments/{known_id}", comment)
                return known_id
        async for earlier in self.items(comments):
            if (earlier.get("body") or "").startswith(marker):
                await self.request("PATCH", f"/issues/comments/{earlier['id']}", comment)
                return int(earlier["id"])
        return await self.create(comments, comment)

    def hosts(self, url: str) -> bool:
        with suppress(httpx.InvalidURL):
            return origin_of(url) == origin_of(self.api.web_url)
        return False

    async def clone_token(self) -> str:
        return await self.auth.token() or ""


class InstalledRepo(RestRepo):
    """A repo that the GitHub App reaches."""

    def __init__(self, github: GitHub, installation_id: int, repo: Hosted) -> None:
        super().__init__(github, github.as_installation(installation_id), repo.name)
        self.github, self.installation_id, self.id_or_name = github, installation_id, repo.forge_id or repo.name

    async def clone_token(self) -> str:
        reader = self.github.as_installation(self.installation_id, self.id_or_name, {"contents": "read"})
        return await reader.token() or ""
