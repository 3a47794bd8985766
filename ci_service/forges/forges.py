"""The forges that the service has credentials for."""

import httpx

from ci_service.clock import Clock
from ci_service.forges.forge import Forge, Hosted
from ci_service.forges.gitea import Gitea
from ci_service.forges.github import AppCredentials, GitHub
from ci_service.forges.repos import InstalledRepo, RestRepo
from ci_service.settings import Settings


class Forges:
    def __init__(self, settings: Settings, clock: Clock, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._client = httpx.AsyncClient(timeout=30, transport=transport)
        token = settings.github_token.get_secret_value().strip() if settings.github_token else None
        self.github = GitHub(self._client, settings.github_api_url, token, clock)
        self.gitea = None
        if settings.gitea_url and settings.gitea_token:
            token = settings.gitea_token.get_secret_value().strip()
            self.gitea = Gitea(httpx.AsyncClient(timeout=30), settings.gitea_url, token, clock)

    @property
    def app(self) -> AppCredentials | None:
        return self.github.app

    @app.setter
    def app(self, app: AppCredentials | None) -> None:
        self.github.app = app

    def of(self, repo: Hosted) -> Forge | None:
        """None if the service has no credentials for this repo's forge. It asks the forge nothing."""
        api = self.github if repo.forge == "github" else self.gitea
        return self.installed(repo) or (RestRepo(api, api.token, repo.name) if api and api.token else None)

    def installed(self, repo: Hosted) -> InstalledRepo | None:
        if repo.forge == "github" and repo.installation_id and self.app:
            return InstalledRepo(self.github, repo.installation_id, repo)
        return None

    async def close(self) -> None:
        await self._client.aclose()
        if self.gitea:
            await self.gitea.client.aclose()
