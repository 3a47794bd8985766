"""The REST API of Gitea and Forgejo."""

import httpx

from ci_service.clock import Clock
from ci_service.forges.rest import Rest, Token


class Gitea(Rest):
    name = "Gitea"
    _scheme = "token"

    def __init__(self, client: httpx.AsyncClient, url: str, token: str, clock: Clock) -> None:
        self.web_url = url.removesuffix("/api/v1")
        super().__init__(client, f"{self.web_url}/api/v1", clock)
        self._headers, self._page_size = {"user-agent": "dynwf", "accept": "application/json"}, {"limit": 50}
        self.token = Token(token, "check that DYNWF_GITEA_TOKEN may write to this repo")
