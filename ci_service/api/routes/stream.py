"""A run as server-sent events."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from ci_service.api.event_streams import EventStream
from ci_service.api.models import TheService
from ci_service.api.permits import on_run
from ci_service.engine.feed import Happening
from ci_service.engine.tables import Entry
from ci_service.errors import Refusal

router = APIRouter(prefix="/api/v1/runs", tags=["runs"], dependencies=[on_run()])

_LARGEST_ID = 2**63 - 1
_EVENT = {
    "type": "object",
    "description": "Each event.",
    "properties": {"id": {"type": "string"}, "event": {"enum": list(map(str, Entry))}, "data": {"type": "string"}},
}
_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {"schema": _EVENT}}},
    204: {"description": "The run has ended, and has nothing more."},
}


@router.get(
    "/{id}/stream", response_class=StreamingResponse, responses=_ANSWERS, summary="Follow a run as server-sent events"
)
async def stream(
    id: str,
    service: TheService,
    request: Request,
    last_event_id: Annotated[int, Header(ge=0, le=_LARGEST_ID)] = 0,
    after: Annotated[int, Query(ge=0, le=_LARGEST_ID)] = 0,
    latest: bool = False,
) -> Response:
    """It tells the run from its start, and ends when the run has. To resume, send the last event's id.

    The data is JSON. A `run` event has `status` and `error`. A `step` event has `number`, `name`, `status`, `attempts`,
    `error`, `cached`, `allowed_failure` and `duration`, and while it waits `may_ask`: whether that may be for an
    approval. A `log` event has `text`, and the `number` and `name` of its step, or null.
    """
    if latest:
        after = max(after, await service.engine.feed.latest_start(id))
    pages = service.engine.feed.follow(id, max(last_event_id, after))
    first = await anext(pages)
    if first.is_last and not first.happenings:
        await pages.aclose()
        return Response(status_code=204)  # Which tells a browser not to connect again.

    async def events() -> AsyncIterator[bytes]:
        with suppress(Refusal):  # The run was deleted, or the caller has lost the right to it.
            async with aclosing(pages):
                yield _as_events(first.happenings)
                async for page in pages:
                    await request.state.check_again()
                    yield _as_events(page.happenings)

    return EventStream(request, events())


def _as_events(happenings: list[Happening]) -> bytes:
    """A comment if there are none, which keeps proxies from closing the connection."""
    return (
        b"".join(b"id: %d\nevent: %s\ndata: %s\n\n" % (id, kind.encode(), json) for id, kind, json in happenings)
        or b":\n\n"
    )
