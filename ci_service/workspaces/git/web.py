"""HTTP requests on an origin's behalf. Each hop of a redirect gets its own check and its own credentials."""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager

import httpx

from ci_service.errors import Invalid
from ci_service.threads import in_thread
from ci_service.workspaces.git.addresses import site_of
from ci_service.workspaces.git.origin import Origin
from dynwf.errors import PassingFault

_MOST_REDIRECTS = 5
_TIMEOUT = httpx.Timeout(120, connect=15)


class Web:
    def __init__(self, usual: httpx.AsyncClient, direct: httpx.AsyncClient) -> None:
        self._usual, self._direct = usual, direct

    @asynccontextmanager
    async def request(
        self, origin: Origin, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[tuple[httpx.Response, httpx.URL]]:
        """The response, still unread, and where it came from. `headers` go to the first site alone."""
        try:
            target = httpx.URL(url)
            first = site_of(target.scheme, target.host, target.port)
            for _ in range(_MOST_REDIRECTS + 1):
                same_site = site_of(target.scheme, target.host, target.port) == first
                kept = {
                    name: value
                    for name, value in headers.items()
                    if same_site or name.lower() in ("accept", "content-type")
                }
                async with aclosing(await self._send(origin, target, kept, body)) as response:
                    if not response.has_redirect_location:
                        yield response, target
                        return
                before, target = target, target.join(response.headers["location"])
                if before.scheme == "https" and target.scheme != "https":
                    raise Invalid(f"{before.host} redirects from HTTPS to a URL that is not")
        except (httpx.InvalidURL, httpx.LocalProtocolError, UnicodeError):
            raise Invalid("the server named a URL or a header that is not valid") from None
        except httpx.HTTPError as error:
            raise PassingFault(origin.quote(f"{target.host}: {str(error) or type(error).__name__}")) from None
        raise Invalid(f"{target.host} redirects more than {_MOST_REDIRECTS} times")

    async def _send(
        self, origin: Origin, url: httpx.URL, given: Mapping[str, str], body: bytes | None
    ) -> httpx.Response:
        if url.scheme not in ("https", "http") or not url.host or (url.port or 0) > 65535:
            raise httpx.InvalidURL("")
        site = site_of(url.scheme, url.host, url.port)
        headers = httpx.Headers({"User-Agent": "git/dynwf", "Accept-Encoding": "identity"})
        # A signed link is refused if it comes with a second kind of authorisation.
        if not url.query or url.query.startswith(b"service="):
            headers.update(origin.authorization(site))
        headers.update(given)
        headers["Host"] = url.netloc.decode()
        address = await origin.checked_address(site)
        request = httpx.Request(
            "GET" if body is None else "POST",
            url.copy_with(host=address) if address else url,
            headers=headers,
            content=body,
            extensions={"timeout": _TIMEOUT.as_dict(), **({"sni_hostname": url.host} if address else {})},
        )
        return await (self._direct if address else self._usual).send(request, stream=True)


@asynccontextmanager
async def open_web() -> AsyncIterator[Web]:
    trust = await in_thread(ssl.create_default_context)
    # A checked address is reached without a proxy, and by a new connection: two names may share it.
    single_use = httpx.Limits(max_keepalive_connections=0)
    async with (
        httpx.AsyncClient(verify=trust) as usual,
        httpx.AsyncClient(verify=trust, trust_env=False, limits=single_use) as direct,
    ):
        yield Web(usual, direct)
