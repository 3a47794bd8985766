"""Where forges deliver."""

from fastapi import APIRouter, Request

from ci_service.api.models import TheService
from ci_service.api.permits import OPEN
from ci_service.forges.github_webhooks import Delivery
from ci_service.intake.receiving import Receipt, unauthorized

router = APIRouter(prefix="/webhooks", tags=["webhooks"], dependencies=[OPEN])


@router.post("/github", status_code=202)
async def receive_github(request: Request, service: TheService) -> Receipt:
    if not (signature := request.headers.get("x-hub-signature-256")):
        raise unauthorized()
    delivery = Delivery(request.headers.get("x-github-event", ""), signature, await request.body())
    return await service.intake.receive(delivery)
