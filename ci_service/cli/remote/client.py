"""The API's client. It is built on urllib, since importing httpx would double the time of each command."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPException, HTTPResponse, IncompleteRead
from itertools import islice
from typing import Any
from urllib import request
from urllib.parse import urlencode

from ci_service.cli.events import read_events
from ci_service.cli.output import note
from ci_service.cli.remote.logins import is_loopback
from ci_service.cli.text import one_line
from ci_service.errors import Forbidden, NotFound, Refusal, Unauthorized, Unavailable

# A quiet stream says something every 15 s. Starting a run may first have to clone its repo.
_READ_SECONDS, _WRITE_SECONDS, _RECONNECT_SECONDS = 45, 600, 300
_PAGE, _PIECE = 1000, 512 * 1024


class Body:
    """An answer, read as it arrives."""

    def __init__(self, response: HTTPResponse, url: str) -> None:
        self.headers = response.headers
        self._response, self._url, self.status = response, url, response.status

    def read(self, size: int = _PIECE) -> bytes:
        with _reaching(self._url):
            piece = self._response.read1(size)
            if not piece and self._response.length:
                raise IncompleteRead(b"")
            return piece

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def json(self) -> Any:
        try:
            return json.loads(b"".join(self) or "null")
        except ValueError:
            raise Unavailable(f"{self._url} does not answer as a dynwf service does; check the URL") from None


class Client:
    def __init__(self, url: str, token: str) -> None:
        self.url, self._token = url, token
        # With no handler for redirects, which would carry the token elsewhere.
        self._opener = request.OpenerDirector()
        self._opener.add_handler(request.HTTPSHandler() if url.startswith("https:") else request.HTTPHandler())
        if not is_loopback(url):
            self._opener.add_handler(request.ProxyHandler())

    def get(self, path: str, **query: object) -> Any:
        return self.send("GET", path, None, **query)

    def send(self, method: str, path: str, data: object = None, **query: object) -> Any:
        with self.open(path, method, data, **query) as body:
            return body.json()

    def items(self, path: str, most: int | None = None, **query: object) -> list[Any]:
        def pages() -> Iterator[Any]:
            cursor = None
            while True:
                page = self.get(path, **query, limit=min(most or _PAGE, _PAGE), cursor=cursor)
                yield from page["items"]
                if not (cursor := page["next"]):
                    return

        return list(islice(pages(), most))

    @contextmanager
    def open(self, path: str, method: str = "GET", data: object = None, **query: object) -> Iterator[Body]:
        given = urlencode({name: value for name, value in query.items() if value is not None}, errors="replace")
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json", "User-Agent": "dynwf"}
        content = None if data is None else json.dumps(data).encode()
        asked = request.Request(f"{self.url}/api/v1{path}?{given}".rstrip("?"), content, headers, method=method)
        with _reaching(self.url):
            response = self._opener.open(asked, timeout=_READ_SECONDS if method == "GET" else _WRITE_SECONDS)
        with closing(response):
            if response.status >= 300:
                raise self._refusal(response)
            yield Body(response, self.url)

    def follow(self, run_id: str, latest: bool = False) -> Iterator[tuple[int, str, Any]]:
        """Each event of the run once, until it has ended, through dropped connections and restarts of the service."""
        after, has_connected, lost_at = 0, False, None
        while True:
            try:
                with self.open(f"/runs/{run_id}/stream", after=after, latest=(latest and not after) or None) as body:
                    if body.status == 204:
                        return
                    has_connected, lost_at, before = True, None, after
                    for event in read_events(body):
                        after = event[0]
                        yield event
                if after == before:
                    time.sleep(1)  # Or a proxy that ends each stream at once would be asked without pause.
            except Unavailable as error:
                if lost_at is None and has_connected:
                    lost_at = time.monotonic()
                    note(f"dynwf: {error}; trying again")
                if lost_at is None or (waited := time.monotonic() - lost_at) > _RECONNECT_SECONDS:
                    raise
                time.sleep(min(0.1 + waited / 4, 5))

    def _refusal(self, response: HTTPResponse) -> Refusal:
        status = response.status
        if response.headers.get_content_type() != "application/problem+json":
            where = f", and points to {response.headers['location']}" if "location" in response.headers else ""
            return Unavailable(f"{self.url} answered {status}{where}; check the URL, and that the service runs")
        if status == 401:
            return Unauthorized(f"{self.url} does not accept the token; check DYNWF_TOKEN, or run `dynwf login`")
        detail = str(Body(response, self.url).json().get("detail")).replace("with ?step=", "with --step")
        if detail == "Not Found":
            return NotFound(f"{self.url} has no such route; check the URL, and that the service is not older than this")
        return {403: Forbidden, 404: NotFound, 503: Unavailable}.get(status, Refusal)(detail)


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except IncompleteRead:
        raise Unavailable(f"the connection to {url} was cut") from None
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise Unavailable(f"cannot reach {url}: {one_line(str(getattr(cause, 'strerror', None) or cause))}") from None
