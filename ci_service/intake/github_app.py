"""The service's GitHub App: its stored credentials."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from ci_service.ci.secrets.vault import Vault
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.errors import Invalid, NotFound, Refusal
from ci_service.forges.forges import Forges
from ci_service.forges.github import AppCredentials, GitHub
from ci_service.forges.rest import readable
from ci_service.intake.installations import forget_installations
from ci_service.intake.tables import apps, catch_ups
from dynwf.errors import PassingFault

_SEALED = ("private_key", "webhook_secret", "client_secret")


@dataclass(frozen=True)
class Profile:
    slug: str
    owner: str
    url: str

    @classmethod
    def of(cls, app: Any) -> "Profile":
        """From GitHub's description. An enterprise has a slug where other owners have a login."""
        return cls(app["slug"], app["owner"].get("login") or app["owner"]["slug"], app["html_url"])


def stored_app(tx: Transaction) -> sa.Row[Any] | None:
    return tx.execute(sa.select(apps)).first()


class GitHubApp:
    def __init__(self, engine: Engine, vault: Vault, forges: Forges) -> None:
        self._database, self._clock, self._vault, self._forges = engine.database, engine.clock, vault, forges
        self.changed = asyncio.Event()
        self._may_differ = engine.database.wake_on("app")
        engine.database.subscribe("app again", lambda about: None if about is None else self.changed.set())

    async def load(self) -> None:
        """Hands the stored credentials to the forge's client."""
        row = await self._database.read(stored_app)
        if row is None:
            return self._use(None)
        sealed = {name: getattr(row, name) for name in _SEALED}
        opened = {name: value and self._vault.open(value, f"app {name} {row.id}") for name, value in sealed.items()}
        self._use(AppCredentials(row.id, client_id=row.client_id, **opened))

    async def follow(self) -> None:
        """Takes over what another process stores."""
        while True:
            await self._may_differ.wait()
            self._may_differ.clear()
            with suppress(sa.exc.SQLAlchemyError):  # All subscribers are told again when the database is back.
                await self.load()

    async def get(self) -> sa.Row[Any]:
        if (row := await self._database.read(stored_app)) is None:
            raise NotFound("the service has no GitHub App; create one with POST /api/v1/github/app/manifest")
        return row

    async def put(self, credentials: AppCredentials) -> sa.Row[Any]:
        """An App that exists already. GitHub is asked whose it is, which also proves the key."""
        github = self._forges.github
        trial = GitHub(github.client, github.api_url, None, self._clock)
        trial.app = credentials
        try:
            with readable(github.name):
                described = await trial.request("GET", "/app", trial.as_app())
                profile, client_id = Profile.of(described), credentials.client_id or described.get("client_id")
        except (PassingFault, Refusal) as error:
            raise Invalid(f"could not confirm the App's credentials: {error}") from None
        await self._database.write(lambda tx: self.store(tx, replace(credentials, client_id=client_id), profile))
        return await self.get()

    def store(self, tx: Transaction, credentials: AppCredentials, profile: Profile) -> None:
        earlier = stored_app(tx)
        same = earlier if earlier and earlier.id == credentials.id else None
        if earlier and not same:
            _forget(tx)
        plain = {name: getattr(credentials, name) for name in _SEALED}
        row = {name: value and self._vault.seal(value, f"app {name} {credentials.id}") for name, value in plain.items()}
        row |= {"id": credentials.id, "client_id": credentials.client_id, **vars(profile)}
        tx.execute(apps.delete())
        tx.execute(apps.insert(), {**row, "created_at": same.created_at if same else self._clock.now()})
        tx.on_commit(lambda: self._use(credentials))
        tx.announce("app")
        if same:  # The credentials may not differ, and the installations are still to be looked at anew.
            tx.announce("app again")

    async def remove(self) -> None:
        """Its repos stay."""
        await self.get()
        await self._database.write(_forget)
        self._use(None)

    def _use(self, credentials: AppCredentials | None) -> None:
        if credentials != self._forges.app:
            self._forges.app = credentials
            self.changed.set()


def _forget(tx: Transaction) -> None:
    forget_installations(tx)
    tx.announce("app")
    tx.execute(catch_ups.delete().where(catch_ups.c.repo_id.is_(None)))
    tx.execute(apps.delete())
