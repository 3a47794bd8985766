"""Signing a person in through the GitHub App, and asking what they may do."""

import base64
import hashlib
from contextlib import suppress
from typing import Any

import httpx

from ci_service.errors import NotFound, Refusal, Unauthorized
from ci_service.forges.forge import Identity, Permission
from ci_service.forges.github import GitHub
from ci_service.forges.rest import Token, readable


class GitHubPeople:
    def __init__(self, github: GitHub) -> None:
        self._github = github

    def sign_in_url(self, callback: str, state: str, verifier: str) -> str:
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
        query = {"client_id": self._client()["client_id"], "redirect_uri": callback, "state": state}
        query |= {"code_challenge": challenge, "code_challenge_method": "S256"}
        return str(httpx.URL(f"{self._github.web_url}/login/oauth/authorize", params=query))

    async def redeem(self, code: str, callback: str, verifier: str) -> str:
        """Returns the person's token."""
        form = self._client() | {"code": code, "redirect_uri": callback, "code_verifier": verifier}
        url, headers = f"{self._github.web_url}/login/oauth/access_token", {"accept": "application/json"}
        with readable(self._github.name):
            answer = (await self._github.client.post(url, data=form, headers=headers)).json()
            if error := answer.get("error"):
                raise Unauthorized(f"GitHub refused the sign-in ({error!s:.100}); try again")
            return str(answer["access_token"])

    async def identify(self, token: str) -> Identity:
        user = await self._github.request("GET", "/user", Token(token))
        with readable(self._github.name):
            return Identity(int(user["id"]), str(user["login"]))

    async def permissions(self, token: str) -> dict[int, Permission]:
        """By repo id, at one request for each 100 repos of an installation."""
        auth, found = Token(token), {}
        async for installation in self._github.items("/user/installations", auth, key="installations"):
            # One that is suspended, or wants single sign-on, gives nothing and takes nothing from the others.
            with readable(self._github.name), suppress(Refusal):
                path = f"/user/installations/{int(installation['id'])}/repositories"
                async for repo in self._github.items(path, auth, key="repositories"):
                    found[int(repo["id"])] = _permission(repo)
        return found

    def _client(self) -> dict[str, str]:
        app = self._github.app
        if not (app and app.client_id and app.client_secret):
            raise NotFound("signing in with GitHub needs a GitHub App with a client id and secret")
        return {"client_id": app.client_id, "client_secret": app.client_secret}


def _permission(repo: dict[str, Any]) -> Permission:
    """Everyone can read a public repo, so there it takes triage to be more than a stranger."""
    held = repo.get("permissions") or {}
    if held.get("admin"):
        return Permission.ADMIN
    if held.get("push"):
        return Permission.WRITE
    return Permission.READ if held.get("triage") or (held.get("pull") and repo.get("private")) else Permission.NONE
