"""Just enough HTTP/1.1 for timed requests. A full client would take a large share of the cores from the server."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from benchmarks.measuring.waiting import BenchmarkError


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, headers: str) -> None:
        self._reader = reader
        self._writer = writer
        self._headers = headers

    async def request(self, method: str, route: str, body: object = None) -> bytes:
        """The whole body of a successful answer."""
        content = "" if body is None else json.dumps(body)  # ASCII, so its length is its size
        message = f"{method} {route} HTTP/1.1\r\n{self._headers}Content-Length: {len(content)}\r\n\r\n{content}"
        self._writer.write(message.encode())
        try:
            first, *lines = (await self._reader.readuntil(b"\r\n\r\n")).decode().strip().lower().split("\r\n")
            length = dict(line.split(":", 1) for line in lines).get("content-length")
            answer = await (self._chunks() if length is None else self._reader.readexactly(int(length)))
        except (asyncio.IncompleteReadError, ConnectionError) as error:
            raise BenchmarkError(f"{method} {route} lost its connection: {error}") from None
        if not (status := first.split()[1]).startswith("2"):
            raise BenchmarkError(f"{method} {route} answered {status}: {answer[:500].decode(errors='replace')}")
        return answer

    async def _chunks(self) -> bytes:
        chunks = []
        while size := int(await self._reader.readuntil(b"\r\n"), 16):
            chunks.append((await self._reader.readexactly(size + 2))[:-2])
        await self._reader.readexactly(2)
        return b"".join(chunks)


@asynccontextmanager
async def connection(http: httpx.Client) -> AsyncIterator[Connection]:
    """A keep-alive connection to the same server as `http`, with the same token."""
    url = http.base_url
    headers = f"Host: {url.host}:{url.port}\r\nContent-Type: application/json\r\n"
    if token := http.headers.get("Authorization"):
        headers += f"Authorization: {token}\r\n"
    reader, writer = await asyncio.open_connection(url.host, url.port)
    try:
        yield Connection(reader, writer, headers)
    finally:
        writer.close()
