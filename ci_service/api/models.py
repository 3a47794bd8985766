"""What all routes share."""

from collections.abc import Sequence
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query, Request
from pydantic import BaseModel, ConfigDict, StringConstraints

from ci_service.engine.fields import Fields
from ci_service.service.wiring import Service

T = TypeVar("T")

# A length makes pydantic check that it is valid Unicode.
Text = Annotated[str, StringConstraints(min_length=1)]
Cursor = Annotated[str, Query(pattern=r"^[0-9]{0,18}$")]
Limit = Annotated[int, Query(ge=1, le=1000)]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


class Body(Fields):
    pass


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True)


def content(*media_types: str) -> dict[str, Any]:
    """Describes a body that is not JSON."""
    return {"content": {name: {"schema": {"type": "string", "contentMediaType": name}} for name in media_types}}


class Created(View):
    id: str


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = None


def next_cursor(rows: Sequence[Any], limit: int) -> str | None:
    """`rows` was read with one more than the limit."""
    return str(rows[limit - 1].id) if len(rows) > limit else None
