"""Where forges deliver, and the log of what they delivered."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import Field

from ci_service.api.models import Cursor, Limit, Page, TheService, View, next_cursor
from ci_service.api.permits import OPEN, on_repo, on_service
from ci_service.api.routes.repos import RepoName
from ci_service.forges.deliveries import delivery_of
from ci_service.intake import delivery_log
from ci_service.intake.delivery_log import Receipt
from ci_service.service.wiring import Service

router = APIRouter(tags=["webhooks"])


class DeliveryView(View):
    guid: str | None
    event: str
    action: str | None
    received_at: datetime
    by_app: bool
    caught_up: bool = Field(description="The service missed it, and fetched it from the forge.")
    run_id: str | None
    reason: str | None


def _hook(forge: str, signature: str) -> dict[str, Any]:
    headers = {
        f"X-{forge}-Event": "The event's name, such as `push`.",
        f"X-{forge}-Delivery": "The delivery's id.",
        signature: "The body's HMAC-SHA256 under the webhook's secret.",
    }
    text = {"type": "string"}
    parameters = [
        {"name": name, "in": "header", "required": "Delivery" not in name, "description": words, "schema": text}
        for name, words in headers.items()
    ]
    bodies = {
        "application/json": {"schema": {"type": "object"}},
        "application/x-www-form-urlencoded": {"schema": {"type": "object", "properties": {"payload": text}}},
    }
    return {
        "name": f"receive_{forge.lower()}",
        "summary": f"Receive a delivery from {forge}",
        "status_code": 202,
        "response_model": Receipt,
        "responses": {401: {}},
        "dependencies": [OPEN],
        "openapi_extra": {"parameters": parameters, "requestBody": {"required": True, "content": bodies}},
    }


@router.post("/webhooks/gitea", **_hook("Gitea", "X-Gitea-Signature"))
@router.post("/webhooks/github", **_hook("GitHub", "X-Hub-Signature-256"))
async def receive(request: Request) -> JSONResponse:
    """It answers once the run is on disk, or with the reason why there is none. A redelivery names the same run."""
    service: Service = request.app.state.service
    body = await request.body()
    receipt = await service.monitor.metrics.count_webhook(
        lambda: service.intake.receiver.receive(delivery_of(request.headers, body))
    )
    return JSONResponse(vars(receipt), 202)


@router.get("/api/v1/repos/{owner}/{name}/deliveries", dependencies=[on_repo()], summary="List a repo's deliveries")
async def list_deliveries(
    repo: RepoName, service: TheService, cursor: Cursor = "", limit: Limit = 50
) -> Page[DeliveryView]:
    return await _page(service, repo, cursor, limit)


@router.get(
    "/api/v1/github/deliveries",
    dependencies=[on_service()],
    summary="List the App's deliveries that were about no repo here",
)
async def list_app_deliveries(service: TheService, cursor: Cursor = "", limit: Limit = 50) -> Page[DeliveryView]:
    return await _page(service, None, cursor, limit)


async def _page(service: Service, repo: str | None, cursor: str, limit: int) -> Page[DeliveryView]:
    before = int(cursor) if cursor else None
    rows = await service.engine.database.read(lambda tx: delivery_log.listed(tx, repo, before, limit + 1))
    return Page(items=[DeliveryView.model_validate(row) for row in rows[:limit]], next=next_cursor(rows, limit))
