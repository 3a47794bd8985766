"""Creates the GitHub App from a manifest: a one-time link, a form that GitHub receives, and GitHub's callback."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import sqlalchemy as sa

from ci_service import audit
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.errors import Conflict, Forbidden, Invalid, Refusal
from ci_service.forges.forges import Forges
from ci_service.forges.github import AppCredentials
from ci_service.forges.rest import Auth, readable
from ci_service.intake.github_app import GitHubApp, Profile, stored_app
from ci_service.intake.tables import app_setups
from dynwf.errors import PassingFault

NAME_LIMIT = 34

_HOUR = 3600
_PERMISSIONS = {
    "checks": "write",
    "contents": "write",  # A command's GITHUB_TOKEN can have no more than the App has.
    "deployments": "write",
    "merge_queues": "read",
    "metadata": "read",
    "pull_requests": "write",
    "statuses": "write",
}
_EVENTS = ["check_run", "check_suite", "installation_target", "merge_group", "pull_request", "push", "repository"]


@dataclass(frozen=True)
class Link:
    url: str
    expires_at: float


@dataclass(frozen=True)
class Form:
    action: str
    manifest: dict[str, Any]


class Manifests:
    def __init__(self, engine: Engine, app: GitHubApp, forges: Forges) -> None:
        self._database, self._clock, self._app, self._github = engine.database, engine.clock, app, forges.github
        self._public_url = engine.settings.public_url

    async def begin(self, name: str | None, organization: str | None, public: bool, actor: str) -> Link:
        if not self._public_url:
            raise Conflict("set DYNWF_PUBLIC_URL first: GitHub must know where to deliver")
        ticket, expires_at = secrets.token_urlsafe(32), self._clock.now() + _HOUR
        name = name or f"dynwf {urlsplit(self._public_url).hostname}"[:NAME_LIMIT]
        row = {"name": name, "organization": organization, "public": public, "actor": actor, "expires_at": expires_at}

        def insert(tx: Transaction) -> None:
            _refuse_a_second(tx)
            tx.execute(app_setups.delete())
            tx.execute(app_setups.insert(), {"digest": _digest("link", ticket), **row})

        await self._database.write(insert)
        return Link(f"{self._public_url}/github/app/new?ticket={ticket}", expires_at)

    async def open(self, ticket: str) -> Form:
        """Uses up the link."""
        state = secrets.token_urlsafe(32)

        def use(tx: Transaction) -> sa.Row[Any]:
            setup = self._setup(tx, "link", ticket)
            renewed = {"digest": _digest("state", state), "expires_at": self._clock.now() + _HOUR}
            tx.execute(app_setups.update().where(app_setups.c.digest == setup.digest), renewed)
            return setup

        setup, home = await self._database.write(use), self._public_url
        owner = f"/organizations/{quote(setup.organization, safe='')}" if setup.organization else ""
        manifest = {
            "name": setup.name,
            "url": home,
            "hook_attributes": {"url": f"{home}/webhooks/github"},
            "redirect_url": f"{home}/github/app/callback",
            "callback_urls": [f"{home}/login/github/callback"],
            "public": setup.public,
            "default_permissions": _PERMISSIONS,
            "default_events": _EVENTS,
        }
        return Form(f"{self._github.web_url}{owner}/settings/apps/new?state={state}", manifest)

    async def finish(self, code: str, state: str) -> str:
        """Returns where the App is installed from."""
        await self._database.read(lambda tx: self._setup(tx, "state", state))
        try:
            with readable(self._github.name):
                made = await self._github.request("POST", f"/app-manifests/{quote(code, safe='')}/conversions", Auth())
                keys = (made["pem"], made["webhook_secret"], made["client_id"], made["client_secret"])
                credentials, profile = AppCredentials(int(made["id"]), *keys), Profile.of(made)
        except (PassingFault, Refusal) as error:
            raise Invalid(f"could not fetch the new App's credentials: {error}; reload to try again") from None

        def store(tx: Transaction) -> None:
            actor = self._setup(tx, "state", state).actor
            tx.execute(app_setups.delete())
            self._app.store(tx, credentials, profile)
            audit.record(tx, self._clock.now(), actor, "create_github_app", profile.slug, details=vars(profile))

        await self._database.write(store)
        return f"{profile.url}/installations/new"

    def _setup(self, tx: Transaction, kind: str, secret: str) -> sa.Row[Any]:
        live = (app_setups.c.digest == _digest(kind, secret), app_setups.c.expires_at > self._clock.now())
        if (setup := tx.execute(sa.select(app_setups).where(*live)).first()) is None:
            raise Forbidden(f"the {kind} is wrong, used or expired; begin again with POST /api/v1/github/app/manifest")
        _refuse_a_second(tx)
        return setup


def _refuse_a_second(tx: Transaction) -> None:
    if app := stored_app(tx):
        raise Conflict(f"the service has the GitHub App {app.slug} already; delete it first")


def _digest(kind: str, secret: str) -> str:
    return hashlib.sha256(f"{kind} {secret}".encode(errors="replace")).hexdigest()
