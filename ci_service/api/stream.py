"""A run as server-sent events."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from ci_service.api.models import TheService
from ci_service.api.permits import on_run
from ci_service.engine.feed import Happening
from ci_service.errors import Refusal

router = APIRouter(prefix="/api/v1/runs", tags=["runs"], dependencies=[on_run()])

_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_LARGEST_ID = 2**63 - 1


@router.get("/{id}/stream", response_class=StreamingResponse)
async def stream(
    id: str,
    service: TheService,
    request: Request,
    last_event_id: Annotated[int, Header(ge=0, le=_LARGEST_ID)] = 0,
    after: Annotated[int, Query(ge=0, le=_LARGEST_ID)] = 0,
    latest: bool = False,
) -> Response:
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

    return StreamingResponse(events(), media_type="text/event-stream", headers=_HEADERS)


def _as_events(happenings: list[Happening]) -> bytes:
    """A comment if there are none, which keeps proxies from closing the connection."""
    return (
        b"".join(b"id: %d\nevent: %s\ndata: %s\n\n" % (id, kind.encode(), json) for id, kind, json in happenings)
        or b":\n\n"
    )
