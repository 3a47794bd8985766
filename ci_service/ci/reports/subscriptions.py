"""The URLs that are told when a run fails or awaits approval."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import httpx
import sqlalchemy as sa

from ci_service.ci.reports.tables import notifications
from ci_service.ci.repos.store import find_repo
from ci_service.ci.repos.tables import repos
from ci_service.ci.secrets.vault import Vault
from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.errors import Invalid, NotFound

_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_LIMIT = 4096
_ALL = sa.select(notifications).order_by(notifications.c.name)


class Event(StrEnum):
    FAILED = "failed"
    APPROVAL = "approval"


@dataclass(frozen=True)
class Subscription:
    name: str
    host: str
    """The rest of the URL is often all that it takes to post to it."""
    repos: list[str] | None
    events: list[str]
    updated_at: float


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Invalid(f"a name is up to 100 letters, digits, _, . and -, unlike {name!r:.200}")


def subscribers(tx: Transaction, repo_id: int, event: Event) -> list[str]:
    rows = tx.execute(_ALL)
    return [row.name for row in rows if event in row.events and (row.repo_ids is None or repo_id in row.repo_ids)]


class Subscriptions:
    def __init__(self, database: Database, vault: Vault, clock: Clock) -> None:
        self._database, self._vault, self._clock = database, vault, clock

    async def put(
        self, name: str, url: str, secret: str, repo_names: list[str] | None, events: list[Event] | None
    ) -> Subscription:
        check_name(name)
        if not secret or max(len(url), len(secret)) > _LIMIT:
            raise Invalid(f"the URL and the secret are each 1 to {_LIMIT} characters")
        if repo_names == [] or events == []:
            raise Invalid("with no repos or no events nothing would be sent; leave the list out to mean all")
        row = {
            "name": name,
            "host": _host(url),
            "events": sorted(set(events or Event)),
            "updated_at": self._clock.now(),
            "url": self._vault.seal(url, f"notification url {name}"),
            "secret": self._vault.seal(secret, f"notification secret {name}"),
        }

        def store(tx: Transaction) -> Subscription:
            repo_ids = [find_repo(tx, repo).id for repo in repo_names] if repo_names else None
            tx.execute(notifications.delete().where(notifications.c.name == name))
            tx.execute(notifications.insert(), {**row, "repo_ids": repo_ids})
            return _shown(tx, _find(tx, name))

        return await self._database.write(store)

    async def all(self) -> list[Subscription]:
        return await self._database.read(lambda tx: [_shown(tx, row) for row in tx.execute(_ALL).all()])

    async def get(self, name: str) -> Subscription:
        return await self._database.read(lambda tx: _shown(tx, _find(tx, name)))

    async def remove(self, name: str) -> None:
        await self._database.write(
            lambda tx: tx.execute(notifications.delete().where(notifications.c.name == _find(tx, name).name))
        )

    async def open(self, name: str) -> tuple[str, str]:
        """Its URL and secret."""
        row = await self._database.read(lambda tx: _find(tx, name))
        url = self._vault.open(row.url, f"notification url {name}")
        return url, self._vault.open(row.secret, f"notification secret {name}")


def _find(tx: Transaction, name: str) -> sa.Row[Any]:
    if (row := tx.execute(_ALL.where(notifications.c.name == name)).first()) is None:
        raise NotFound(f"there is no notification {name!r:.200}")
    return row


def _shown(tx: Transaction, row: sa.Row[Any]) -> Subscription:
    names = row.repo_ids and list(tx.execute(sa.select(repos.c.name).where(repos.c.id.in_(row.repo_ids))).scalars())
    return Subscription(row.name, row.host, names, row.events, row.updated_at)


def _host(url: str) -> str:
    try:
        parsed = httpx.URL(url)
        if parsed.scheme in ("https", "http") and parsed.host and (parsed.port or 0) < 65536 and " " not in url:
            return parsed.netloc.decode()
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise Invalid("the URL must be a whole https:// or http:// URL")
