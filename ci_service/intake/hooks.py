"""A repo's webhook to this service, on GitHub or Gitea."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from ci_service.ci.repos.store import Repo
from ci_service.errors import Refusal
from ci_service.forges.forges import Forges
from ci_service.forges.repos import RestRepo
from ci_service.forges.rest import Token, readable
from dynwf.errors import PassingFault

_PATIENCE = 20
_ADVICE = "the service's token must be allowed to manage this repo's webhooks"
_KINDS: dict[str, dict[str, Any]] = {
    "github": {"name": "web", "events": ["push", "pull_request", "repository"]},
    "gitea": {"type": "gitea", "events": ["push", "pull_request"]},
}


@dataclass(frozen=True)
class Hook:
    url: str | None
    events: list[str]
    created: bool
    reason: str | None


class Hooks:
    def __init__(self, forges: Forges, public_url: str | None) -> None:
        self._forges, self._public_url = forges, public_url

    def describe(self, repo: Repo, reason: str | None = "it was not asked for") -> Hook:
        return Hook(self._url(repo), _KINDS[repo.forge]["events"], reason is None, reason)

    async def create(self, repo: Repo, secret: str) -> Hook:
        """An earlier one to this service has another secret, and gives way. Gitea cannot change a hook's secret."""

        async def replace(remote: RestRepo) -> None:
            await self._delete(repo, remote)
            config = {"url": self._url(repo), "content_type": "json", "secret": secret}
            await remote.create("/hooks", {**_KINDS[repo.forge], "active": True, "config": config})

        return self.describe(repo, await self._problem(repo, replace))

    async def remove(self, repo: Repo) -> str | None:
        """Returns why it could not. A repo that the App reaches has none."""
        return None if repo.installation_id else await self._problem(repo, lambda remote: self._delete(repo, remote))

    def _url(self, repo: Repo) -> str | None:
        return self._public_url and f"{self._public_url}/webhooks/{repo.forge}"

    async def _delete(self, repo: Repo, remote: RestRepo) -> None:
        for hook in [hook async for hook in remote.items("/hooks")]:
            if hook["config"].get("url", "").rstrip("/") == self._url(repo):
                await remote.request("DELETE", f"/hooks/{int(hook['id'])}")

    async def _problem(self, repo: Repo, work: Callable[[RestRepo], Awaitable[None]]) -> str | None:
        api = self._forges.github if repo.forge == "github" else self._forges.gitea
        if not self._public_url:
            return "the service has no DYNWF_PUBLIC_URL"
        if not api or not api.token:
            return f"the service has no DYNWF_{repo.forge.upper()}_TOKEN"
        if repo.name != repo.trusted_name:
            return "the forge has not confirmed the repo's name"
        try:
            with readable(api.name):
                async with asyncio.timeout(_PATIENCE):
                    await work(RestRepo(api, Token(await api.token.token(), _ADVICE), repo.name))
        except TimeoutError:
            return f"{api.name} did not answer within {_PATIENCE} s"
        except (Refusal, PassingFault) as error:
            return str(error)
        return None
