"""Checks the token and the size of a request before any of its body is buffered."""

import re

from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ci_service.access.callers import Caller, Role
from ci_service.access.people import ADMIN, token_actor
from ci_service.access.rules import Subject
from ci_service.api.problems import problem
from ci_service.api.route_rules import find_route, ruled_routes
from ci_service.service.wiring import Service

_TENANTS_OWN = re.compile(r"/api/v1/tenants/[^/]+/fetch(/|$)")
# JSON may spell a character in six bytes.
_ESCAPING, _ENVELOPE = 6, 512 * 1024


class Guard:
    def __init__(self, app: ASGIApp, service: Service, api: FastAPI) -> None:
        self._app, self._service = app, service
        self._routes = ruled_routes(api.routes, api.openapi_url)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, settings = MutableHeaders(scope=scope), self._service.settings
        found = find_route(self._routes, scope["method"], scope["path"])
        if found and found[0].rule.subject is Subject.OPEN:
            limit, setting = settings.max_webhook_bytes, "DYNWF_MAX_WEBHOOK_BYTES"
        else:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not self._service.admin_token.matches(token.strip().encode("latin-1")):
                refusal = problem(401, "send a valid `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})
                return await refusal(scope, receive, send)
            scope.setdefault("state", {}).update(caller=Caller(token_actor(ADMIN), Role.ADMIN), audit_details={})
            if not _TENANTS_OWN.match(scope["path"]):
                headers["content-type"] = "application/json"  # So that a plain `curl -d` works.
            limit = _ESCAPING * max(settings.max_value_bytes, settings.max_source_bytes) + _ENVELOPE
            setting = "set by DYNWF_MAX_VALUE_BYTES and DYNWF_MAX_SOURCE_BYTES"
        too_large, received = f"the body is over the limit of {limit} bytes ({setting})", 0
        if int(headers.get("content-length", 0)) > limit:
            return await problem(413, too_large)(scope, receive, send)

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        await self._app(scope, counted, send)
