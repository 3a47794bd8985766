"""Signed posts, in a form that Slack's incoming webhooks accept."""

import hashlib
import hmac
import html
import json
import re
from functools import cached_property
from typing import Any

import httpx
import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord
from ci_service.ci.environments.approvals import open_requests
from ci_service.ci.reports.addressing import run_url
from ci_service.ci.reports.outbox import Destination, Letter, Outbox
from ci_service.ci.reports.subscriptions import Event, Subscriptions, subscribers
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.tables import runs
from ci_service.errors import NotFound, Refusal
from ci_service.forges.forge import RateLimited
from ci_service.forges.limits import RateLimits
from ci_service.forges.texts import shortened
from dynwf.errors import PassingFault

# After `@` and `#`, and inside whatever could pass for an address: Slack makes links of those by itself.
_LINKABLE = re.compile(r"(?<=[@#])|(?<=:)(?=//)|(?<=\w\.)(?=[^\W\d]{2})")


def slack_text(text: str) -> str:
    return html.escape(_LINKABLE.sub("\u200b", shortened(" ".join(text.split()), 500)), quote=False)


class Notifications:
    def __init__(self, engine: Engine, outbox: Outbox, subscriptions: Subscriptions) -> None:
        self._engine, self._outbox, self._subscriptions = engine, outbox, subscriptions
        self._limits = RateLimits(engine.clock)
        outbox.register("notification", self._send)

    def failed(self, tx: Transaction, build: BuildRecord, error: str) -> None:
        if names := subscribers(tx, build.repo.id, Event.FAILED):
            generation = tx.execute(sa.select(runs.c.generation).where(runs.c.id == build.run_id)).scalar_one()
            self._put(tx, names, build, Event.FAILED, str(generation), f"failed: {error}", {"error": error})

    def may_be_asking(self, tx: Transaction, build: BuildRecord) -> None:
        names = subscribers(tx, build.repo.id, Event.APPROVAL)
        for request in open_requests(tx, build.run_id, self._engine.clock.now()) if names else ():
            about = {name: getattr(request, name) for name in ("kind", "step", "environment", "ticket", "expires_at")}
            what = "to run a fork's commit" if request.kind == "fork" else f"at {request.step}"
            what += f", to deploy to {request.environment}" if request.environment else ""
            self._put(tx, names, build, Event.APPROVAL, request.ticket, f"awaits approval {what}", {"request": about})

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(timeout=30)

    def _put(
        self, tx: Transaction, names: list[str], build: BuildRecord, event: Event, which: str, news: str, more: Any
    ) -> None:
        url = run_url(self._engine.settings, build.run_id)
        text = slack_text(f"{build.repo.name} at {build.sha[:7]} ({build.ref}) {news}")
        run = {name: getattr(build, name) for name in ("trigger", "ref", "sha", "actor")}
        body = {
            "text": text + (f" <{html.escape(url, quote=False)}|Open the run>" if url else ""),
            "event": event,
            "at": self._engine.clock.now(),
            "run": {"id": build.run_id, "repo": build.repo.name, "url": url, **run},
            **more,
        }
        for name in names:
            key = f"notification {name} {build.run_id} {event} {which}"
            if self._outbox.facts(tx, key) is None:
                facts = {"name": name, "body": {"id": hashlib.sha256(key.encode()).hexdigest()[:32], **body}}
                keep = 0 if event == Event.FAILED else None
                self._outbox.put(tx, key, Destination(f"notification {name}", ""), build.run_id, facts, keep=keep)

    async def _send(self, letter: Letter) -> None:
        """Errors give the notification's name and never its URL."""
        name, body = letter.facts["name"], json.dumps(letter.facts["body"]).encode()
        try:
            url, secret = await self._subscriptions.open(name)
        except NotFound:
            return
        if seconds := self._limits.wait(name):
            raise RateLimited(f"{name!r} has asked for a pause", seconds)
        signature = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
        headers = {"content-type": "application/json", "user-agent": "dynwf", "x-dynwf-signature-256": signature}
        try:
            async with self._client.stream("POST", url, content=body, headers=headers) as response:
                status, answered = response.status_code, f"{name!r} answered {response.status_code}"
        except httpx.HTTPError as error:
            raise PassingFault(f"no answer from {name!r} ({type(error).__name__})") from None
        if self._limits.learn(name, status, response.headers, ""):
            raise RateLimited(answered, self._limits.wait(name))
        if not response.is_success:
            raise (PassingFault if status >= 500 or status == 408 else Refusal)(answered)
