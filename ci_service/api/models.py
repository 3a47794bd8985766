"""What all routes share."""

from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict, StringConstraints

from ci_service.service.wiring import Service

T = TypeVar("T")

# Who acts with the admin token.
ADMIN = "admin"

# A length makes pydantic check that it is valid Unicode.
Text = Annotated[str, StringConstraints(min_length=1)]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


class Body(BaseModel):
    """A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid")


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Created(View):
    id: str


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = None
