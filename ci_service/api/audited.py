"""Completes a request's audit entry before its answer leaves."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ci_service.access.trail import Outcome, Trail, safe_details

_BODY_LIMIT = 128 * 1024


async def serve_audited(app: ASGIApp, trail: Trail, entry: int, scope: Scope, receive: Receive, send: Send) -> None:
    body, finished = bytearray(), False

    async def watch_body() -> Message:
        message = await receive()
        body.extend(message.get("body", b"")[: _BODY_LIMIT - len(body)])
        return message

    async def finish(status: int) -> None:
        nonlocal finished
        finished = True
        outcome = Outcome.DONE if status < 400 else Outcome.REFUSED if status < 500 else Outcome.FAILED
        # A refused body may hold anything in any field, and a route's complaint may quote it.
        details = safe_details(bytes(body)) if outcome is Outcome.DONE else {"status": status}
        await trail.finish(entry, outcome, details | scope["state"]["audit_details"])

    async def watch_answer(message: Message) -> None:
        if message["type"] == "http.response.start":
            await finish(message["status"])
        await send(message)

    try:
        await app(scope, watch_body, watch_answer)
    except Exception:
        if not finished:
            await finish(500)
        raise
