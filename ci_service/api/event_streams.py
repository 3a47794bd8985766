"""Answers of server-sent events, which end when the service stops, or each would hold it up."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.types import Send

_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class EventStreams:
    def __init__(self) -> None:
        self.deadlines = set[asyncio.Timeout]()
        self.have_ended = False

    def end(self) -> None:
        """Their clients connect again, as after any break."""
        self.have_ended = True
        while self.deadlines:
            self.deadlines.pop().reschedule(0)


class EventStream(StreamingResponse):
    def __init__(self, request: Request, events: AsyncIterator[str | bytes]) -> None:
        super().__init__(events, media_type="text/event-stream", headers=_HEADERS)
        self._streams: EventStreams = request.app.state.streams

    async def stream_response(self, send: Send) -> None:
        deadline = asyncio.timeout(0 if self._streams.have_ended else None)
        try:
            async with deadline:
                self._streams.deadlines.add(deadline)
                await super().stream_response(send)
        except TimeoutError:
            if not deadline.expired():
                raise
            await send({"type": "http.response.body"})
        finally:
            self._streams.deadlines.discard(deadline)
