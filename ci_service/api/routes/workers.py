"""Workers, and their reserved labels."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import Field

from ci_service.access.callers import Role
from ci_service.api.models import Body, Page, Text, TheService, View
from ci_service.api.permits import on_service
from ci_service.operations.workers import workers_of

router = APIRouter(prefix="/api/v1", tags=["service"], dependencies=[on_service(read=Role.VIEWER)])


class WorkerView(View):
    id: str
    name: str
    labels: list[str]
    slots: int = Field(description="How many commands it runs at once.")
    runs: int = Field(description="Those that are active on it.")
    draining: bool
    alive: bool
    seen_at: datetime


class NewReservation(Body):
    repo: Text
    environment: Text


class ReservationView(View):
    label: str
    repo: str | None = Field(description="Null once the repo has been removed.")
    environment: str


@router.get("/workers", summary="List the workers, with their load")
async def list_workers(service: TheService) -> Page[WorkerView]:
    return Page(items=[WorkerView.model_validate(each) for each in await workers_of(service.platform)])


@router.put("/labels/{label}", status_code=204, summary="Reserve a label for one environment")
async def reserve_label(label: str, body: NewReservation, service: TheService) -> None:
    await service.placement.reserve(label, body.repo, body.environment)


@router.get("/labels", summary="List the reserved labels")
async def list_labels(service: TheService) -> Page[ReservationView]:
    return Page(items=[ReservationView.model_validate(row) for row in await service.placement.reserved()])


@router.delete("/labels/{label}", status_code=204, summary="Open a label to every step again")
async def release_label(label: str, service: TheService) -> None:
    await service.placement.release(label)
