"""GitHub's REST API, on github.com or Enterprise Server, and the ways to sign in to it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any

import httpx
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from gidgethub import sansio

from ci_service.clock import Clock
from ci_service.errors import Refusal
from ci_service.forges.rest import Auth, Rest, Token, readable

_CLOCK_DRIFT, _JWT_SECONDS, _NEAR_EXPIRY = 60, 540, 300


@dataclass(frozen=True)
class AppCredentials:
    id: int
    private_key: str = field(repr=False)
    webhook_secret: str | None = field(default=None, repr=False)
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)

    @cached_property
    def signing_key(self) -> Any:
        return load_pem_private_key(self.private_key.encode(), None)


@dataclass(frozen=True)
class Minted:
    token: str = field(repr=False)
    expires_at: float
    permissions: Mapping[str, str] = field(default_factory=dict)


class _Expiring(Auth):
    """Made when first used, and kept in memory only."""

    def __init__(self, key: str, advice: str, mint: Callable[[], Awaitable[Minted]], clock: Clock) -> None:
        self.key, self.advice, self._mint, self._clock = key, advice, mint, clock
        self._minted: Minted | None = None
        self._lock = asyncio.Lock()

    async def token(self) -> str:
        async with self._lock:
            if not self._minted or self._minted.expires_at - self._clock.now() < _NEAR_EXPIRY:
                self._minted = await self._mint()
            return self._minted.token

    def discard(self, token: str | None) -> bool:
        if self._minted and self._minted.token == token:
            self._minted = None
        return True


class GitHub(Rest):
    """`request` and `items` take `Auth()` for nobody, `Token(...)` for a user, `token`, `as_app()` and so on."""

    name = "GitHub"
    _scheme = "Bearer"

    def __init__(self, client: httpx.AsyncClient, api_url: str, token: str | None, clock: Clock) -> None:
        super().__init__(client, api_url, clock)
        accept, version = "application/vnd.github+json", {"x-github-api-version": "2022-11-28"}
        self._headers, self._page_size = sansio.create_headers("dynwf", accept=accept) | version, {"per_page": 100}
        api = httpx.URL(api_url)
        host = api.netloc.decode()
        self.web_url = f"{api.scheme}://{host if api.path.strip('/') else host.removeprefix('api.')}"
        self.token = Token(token, "check that DYNWF_GITHUB_TOKEN may write to this repo") if token else None
        self._app: AppCredentials | None = None
        self._expiring: dict[object, _Expiring] = {}

    @property
    def app(self) -> AppCredentials | None:
        return self._app

    @app.setter
    def app(self, app: AppCredentials | None) -> None:
        if app != self._app:
            self._app, self._expiring = app, {}

    def as_app(self) -> Auth:
        advice = "check the App's id and private key, and that it is still installed"
        return self._expiring.setdefault("app", _Expiring("app", advice, self._sign, self.clock))

    def as_installation(
        self, installation_id: int, repo: int | str | None = None, permissions: Mapping[str, str] | None = None
    ) -> Auth:
        mint, advice = partial(self.mint, installation_id, repo, permissions), "check the App's access to this repo"
        fresh = _Expiring(f"installation {installation_id}", advice, mint, self.clock)
        return self._expiring.setdefault((installation_id, repo, *(permissions or {}).items()), fresh)

    async def mint(
        self, installation_id: int, repo: int | str | None = None, permissions: Mapping[str, str] | None = None
    ) -> Minted:
        """A new installation token, narrowed to a repo (its id, or owner/name) and permissions if they are given."""
        narrowed: dict[str, Any] = {"permissions": dict(permissions)} if permissions else {}
        if isinstance(repo, int):
            narrowed["repository_ids"] = [repo]
        elif repo:
            narrowed["repositories"] = [repo.partition("/")[2]]
        path = f"/app/installations/{installation_id}/access_tokens"
        answer = await self.request("POST", path, self.as_app(), narrowed)
        with readable(self.name):
            expires_at = datetime.fromisoformat(answer["expires_at"]).timestamp()
            return Minted(answer["token"], expires_at, answer.get("permissions", {}))

    async def revoke(self, token: str) -> None:
        await self.request("DELETE", "/installation/token", Token(token))

    async def _sign(self) -> Minted:
        if (app := self._app) is None:
            raise Refusal("the service has no GitHub App")
        now = int(self.clock.now())
        claims = {"iss": str(app.id), "iat": now - _CLOCK_DRIFT, "exp": now + _JWT_SECONDS}
        import jwt  # It is slow to load, and only an App needs it.

        try:
            signed = await asyncio.to_thread(lambda: jwt.encode(claims, app.signing_key, "RS256"))
        except (ValueError, TypeError, UnsupportedAlgorithm, jwt.PyJWTError):
            raise Refusal("the App's private key is not an RSA key in PEM form") from None
        return Minted(signed, now + _JWT_SECONDS)
