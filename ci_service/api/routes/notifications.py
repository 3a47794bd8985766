"""The URLs that are told when a run fails or awaits approval."""

import secrets
from datetime import datetime

from fastapi import APIRouter

from ci_service.api.models import Body, Page, Text, TheService, View
from ci_service.ci.reports.subscriptions import Event

router = APIRouter(prefix="/api/v1/notifications", tags=["notifications"])


class NewNotification(Body):
    url: Text
    secret: Text | None = None
    repos: list[Text] | None = None
    events: list[Event] | None = None


class NotificationView(View):
    name: str
    host: str
    repos: list[str] | None
    events: list[str]
    updated_at: datetime


class StoredNotification(NotificationView):
    secret: str | None
    """Only one that the service has generated."""


@router.put("/{notification}", summary="Create or replace a notification")
async def put_notification(notification: str, body: NewNotification, service: TheService) -> StoredNotification:
    secret = secrets.token_hex(32) if body.secret is None else body.secret
    stored = await service.reporting.subscriptions.put(notification, body.url, secret, body.repos, body.events)
    return StoredNotification(**vars(stored), secret=secret if body.secret is None else None)


@router.get("", summary="List notifications")
async def list_notifications(service: TheService) -> Page[NotificationView]:
    return Page(items=[NotificationView.model_validate(each) for each in await service.reporting.subscriptions.all()])


@router.get("/{notification}", summary="Get a notification")
async def get_notification(notification: str, service: TheService) -> NotificationView:
    return NotificationView.model_validate(await service.reporting.subscriptions.get(notification))


@router.delete("/{notification}", status_code=204, summary="Delete a notification")
async def remove_notification(notification: str, service: TheService) -> None:
    await service.reporting.subscriptions.remove(notification)
