"""Checks the caller and the size of a request before any of its body is buffered."""

import re
from functools import partial

from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ci_service.access.callers import Role
from ci_service.access.control import Proof
from ci_service.access.rules import Subject, Target, check
from ci_service.access.trail import ANONYMOUS
from ci_service.api.audited import serve_audited
from ci_service.api.cookies import SESSION, Cookies
from ci_service.api.problems import explain, problem
from ci_service.api.route_rules import RuledRoute, find_route, ruled_routes
from ci_service.errors import Refusal, Unauthorized
from ci_service.service.wiring import Service

_READS = ("GET", "HEAD")
_JSON = re.compile(r"/api/(?!v1/tenants/[^/]+/fetch(/|$))")
# JSON may spell a character in six bytes.
_ESCAPING, _ENVELOPE = 6, 512 * 1024


class Guard:
    def __init__(self, app: ASGIApp, service: Service, api: FastAPI) -> None:
        self._app, self._access, self._settings = app, service.access, service.settings
        self._routes = ruled_routes(api.routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        try:
            serve = await self._admit(request)
        except (Refusal, HTTPException) as error:
            serve = await explain(request, error)
            if isinstance(error, Unauthorized):
                serve.headers["WWW-Authenticate"] = "Bearer"
        await serve(scope, receive, send)

    async def _admit(self, request: Request) -> ASGIApp:
        method, path = request.method, request.scope["path"]
        if (found := find_route(self._routes, method, path)) is None:
            return await self._admit_unrouted(request)
        route, parts = found
        rule, reads = route.rule, method in _READS
        if rule.subject is Subject.OPEN:
            return self._serve
        target, actor, audited = Target.in_path(rule.subject, parts), ANONYMOUS, rule.audited and not reads
        proof, role = _proof(request, route), rule.read if reads else rule.write
        try:
            caller, repo_id = await self._access.identify(proof, target)
            actor, request.state.caller = caller.actor.name, caller
            if proof.cookie and not reads:
                Cookies(request).check_origin()
            check(caller, role, target, repo_id)
        except Refusal as error:
            if audited:
                await self._access.trail.refuse(actor, route.name, path, target, {"reason": str(error)[:500]})
            raise
        request.state.audit_details = {}
        request.state.check_again = partial(self._access.require, proof, role, target)
        if not audited:
            return self._serve
        entry = await self._access.trail.begin(actor, route.name, path, target)
        return partial(serve_audited, self._serve, self._access.trail, entry)

    async def _admit_unrouted(self, request: Request) -> ASGIApp:
        """Only an admin is passed on, so a route that was not found here is still closed."""
        caller, _ = await self._access.identify(_proof(request, None), Target(Subject.SERVICE))
        request.state.caller = caller
        if caller.session_id is None and caller.repo_ids(Role.ADMIN) is None:
            return self._serve
        raise HTTPException(405 if any(route.pattern.match(request.scope["path"]) for route in self._routes) else 404)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, settings = MutableHeaders(scope=scope), self._settings
        if scope["path"].startswith("/webhooks/"):
            limit, setting = settings.max_webhook_bytes, "DYNWF_MAX_WEBHOOK_BYTES"
        else:
            if _JSON.match(scope["path"]):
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
            if message["type"] == "http.request" and not message.get("more_body"):
                await _check_again(scope)
            return message

        await self._app(scope, counted, send)


async def _check_again(scope: Scope) -> None:
    """A caller can hold a body back until the token is revoked, or the repo's name has passed to another."""
    if check_again := scope.get("state", {}).get("check_again"):
        try:
            await check_again()
        except Refusal as error:
            raise HTTPException(403, str(error)) from None  # FastAPI turns any other into a 400.


def _proof(request: Request, route: RuledRoute | None) -> Proof:
    """A wrong token never falls back to the cookie."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return Proof(token=token.strip().encode("latin-1").decode(errors="replace"))
    return Proof(cookie=Cookies(request).get(SESSION) if route is None or route.rule.cookies else None)
