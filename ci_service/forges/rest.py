"""Requests to an API shaped like GitHub's, which Gitea's is too."""

import hashlib
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gidgethub
import httpx
from gidgethub import sansio

from ci_service.clock import Clock
from ci_service.errors import NotFound, Refusal
from ci_service.forges.forge import RateLimited
from ci_service.forges.limits import RateLimits
from dynwf.errors import PassingFault

_MOST_REDIRECTS = 5

Query = Mapping[str, str | int]


class Auth:
    """Whom a request is made as. This one is nobody."""

    key = "anonymous"
    """Those with one key share a rate limit."""
    advice = ""
    """What to check when the forge refuses."""

    async def token(self) -> str | None:
        return None

    def discard(self, token: str | None) -> bool:
        """Told that the forge rejected this token. Says whether `token` can give a better one."""
        return False


class Token(Auth):
    def __init__(self, token: str, advice: str = "") -> None:
        self._token, self.key, self.advice = token, hashlib.sha256(token.encode()).hexdigest(), advice

    async def token(self) -> str:
        return self._token


@contextmanager
def readable(forge: str) -> Iterator[None]:
    """Around code that picks an answer apart. A proxy's error page can come with any status."""
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError, AttributeError) as error:
        raise PassingFault(f"no readable answer from {forge} ({type(error).__name__})") from None


def origin_of(url: httpx.URL | str) -> tuple[str, str, int | None]:
    parsed = httpx.URL(url)
    return parsed.scheme, parsed.host, parsed.port


class Rest:
    """Calls raise `RateLimited`, another `PassingFault`, `NotFound` or another `Refusal`."""

    name: str
    web_url: str
    _headers: Mapping[str, str]
    _scheme: str
    _page_size: Query

    def __init__(self, client: httpx.AsyncClient, api_url: str, clock: Clock) -> None:
        self.client, self.api_url, self.clock = client, api_url, clock
        self._limits = RateLimits(clock)

    async def request(self, method: str, path: str, auth: Auth, data: Any = None, query: Query | None = None) -> Any:
        """The answer's JSON. Whatever a user chose must be quoted before it goes into `path`."""
        return (await self._ask(method, httpx.URL(self.api_url + path, params=query), auth, data))[0]

    async def items(
        self, path: str, auth: Auth, query: Query | None = None, key: str | None = None
    ) -> AsyncIterator[Any]:
        """A list's items, fetched a page at a time. `key` names the list, where the answer is an object."""
        url = httpx.URL(self.api_url + path, params={**self._page_size, **(query or {})})
        while True:
            page, following = await self._ask("GET", url, auth, None)
            with readable(self.name):
                items = [dict(item) for item in (page[key] if key else page)]
            for item in items:
                yield item
            if not (following and items):
                return
            link = url.join(following)  # A forge behind a proxy may know itself by another name.
            url = link if origin_of(link) == origin_of(url) else url.copy_with(query=link.query)

    async def _ask(self, method: str, url: httpx.URL, auth: Auth, data: Any) -> tuple[Any, str | None]:
        if seconds := self._limits.wait(auth.key):
            raise RateLimited(f"{self.name}'s rate limit lasts {seconds:.0f} more seconds", seconds)
        token = await auth.token()
        with readable(self.name):
            response = await self._follow(method, url, token, data)
            if response.status_code == 401 and auth.discard(token):
                response = await self._follow(method, url, await auth.token(), data)
            return self._decipher(response, auth)

    async def _follow(self, method: str, url: httpx.URL, token: str | None, data: Any) -> httpx.Response:
        """httpx would turn a redirected POST into a GET."""
        headers = {**self._headers, **({"authorization": f"{self._scheme} {token}"} if token else {})}
        for _ in range(_MOST_REDIRECTS):
            response = await self.client.request(method, url, headers=headers, json=data, follow_redirects=False)
            if not response.has_redirect_location:
                return response
            url = url.join(response.headers["location"])
            if origin_of(url) != origin_of(self.api_url):
                raise Refusal(f"{self.name} redirected to another host, {url.scheme}://{url.host}; check its URL")
        raise Refusal(f"{self.name} redirected more than {_MOST_REDIRECTS} times")

    def _decipher(self, response: httpx.Response, auth: Auth) -> tuple[Any, str | None]:
        status = response.status_code
        answered = f"{self.name} answered {status}"
        if self._limits.learn(auth.key, status, response.headers, response.text if status == 403 else ""):
            raise RateLimited(f"{answered}: too many requests", self._limits.wait(auth.key))
        if status >= 500 or status == 408:
            raise PassingFault(answered)
        try:
            data, _, following = sansio.decipher_response(status, response.headers, response.content)
        except (gidgethub.GitHubException, LookupError) as error:
            message = f"{answered} {str(error)[:300]}"
            if status == 403 and (needed := response.headers.get("x-accepted-github-permissions")):
                message += f" (it takes {needed})"
            if auth.advice and status in (401, 403, 404):
                message += f"; {auth.advice}"
            raise (NotFound if status in (404, 410) else Refusal)(message) from None
        return data, following
