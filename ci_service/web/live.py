"""What a page's scripts ask for while it is open: word of each change, and a log's lines."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse

from ci_service.api.event_streams import EventStream
from ci_service.api.models import TheService
from ci_service.api.permits import on_run
from ci_service.engine.log_lines import Part, Window
from ci_service.engine.tables import Entry
from ci_service.errors import Refusal

router = APIRouter(prefix="/runs/{id}", dependencies=[on_run()])

Step = Annotated[str, Query(pattern=r"^([0-9]{1,9}|workflow|all)$")]
Lines = Annotated[int, Query(ge=1, le=1000)]


@router.get("/changes")
async def follow_changes(id: str, service: TheService, request: Request) -> StreamingResponse:
    """Says only that something has changed, so a page that joins late, or a flood of output, costs it little."""
    after = await service.engine.logs.last_id(id)

    async def events() -> AsyncIterator[str]:
        with suppress(Refusal):  # The run was deleted, or the caller has lost the right to it.
            async with aclosing(service.engine.feed.follow(id, after)) as pages:
                yield "retry: 1000\ndata: state log\n\n"
                async for page in pages:
                    await request.state.check_again()
                    kinds = {"log" if each.kind == Entry.LOG else "state" for each in page.happenings}
                    yield f"data: {' '.join(kinds)}\n\n"
        yield "data: state log end\n\n"

    return EventStream(request, events())


@router.get("/lines")
async def get_lines(
    id: str,
    service: TheService,
    step: Step = "all",
    start: Annotated[int | None, Query(ge=1)] = None,
    limit: Lines = 300,
) -> Window:
    return await service.engine.logs.lines.window(id, _part(step), start, limit)


@router.get("/matches")
async def find_lines(
    id: str,
    service: TheService,
    text: Annotated[str, Query(pattern=r"^[^\n]{1,500}$")],
    step: Step = "all",
    start: Annotated[int, Query(ge=1)] = 1,
    limit: Lines = 1000,
) -> list[int]:
    return await service.engine.logs.lines.search(id, _part(step), text, start, limit)


def _part(step: str) -> Part:
    return int(step) if step.isdigit() else "all" if step == "all" else "workflow"
