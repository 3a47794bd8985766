"""The repos that the service builds."""

import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa

from ci_service.ci.tables import repos
from ci_service.ci.vault import Vault
from ci_service.database import Transaction
from ci_service.dynamic.storage import delete_storage
from ci_service.engine.core import Engine
from ci_service.engine.tables import ENDED, Status, runs
from ci_service.errors import Conflict, Invalid, NotFound
from ci_service.forges.forge import Forge
from ci_service.workspaces.mirror import Origin
from ci_service.workspaces.store import Workspaces

SCOPE = "repo:"

_NAME = re.compile(r"(?!\.+/)[\w.-]{1,100}/(?!\.\.?$)[\w.-]{1,100}", re.ASCII)
_BY_NAME = sa.select(repos).where(repos.c.folded_name == sa.bindparam("name"))


@dataclass(frozen=True)
class Repo:
    id: int
    name: str
    clone_url: str
    created_at: float

    @property
    def scope(self) -> str:
        return f"{SCOPE}{self.id}"

    @classmethod
    def from_row(cls, row: sa.Row[Any]) -> "Repo":
        return cls(row.id, row.name, row.clone_url, row.created_at)


def find_repo(tx: Transaction, name: str) -> Repo:
    row = tx.execute(_BY_NAME, {"name": name.lower()}).first()
    if row is None:
        raise NotFound(f"there is no repo {name!r}; add it with POST /api/v1/repos")
    return Repo.from_row(row)


def origin_of(repo: Repo, forge: Forge | None) -> Origin:
    return Origin(repo.clone_url, forge.clone_token(repo.clone_url) if forge else None)


class Repos:
    def __init__(self, engine: Engine, vault: Vault, workspaces: Workspaces) -> None:
        self._engine, self._database, self._vault, self._workspaces = engine, engine.database, vault, workspaces

    async def add(self, name: str, clone_url: str, webhook_secret: str) -> Repo:
        if not _NAME.fullmatch(name):
            raise Invalid(f"the name must be owner/name, as the forge has it, not {name!r}")
        row = {"name": name, "folded_name": name.lower(), "clone_url": _checked_url(clone_url)}

        def insert(tx: Transaction) -> Repo:
            if tx.execute(_BY_NAME, {"name": name.lower()}).first():
                raise Conflict(f"the repo {name!r} has been added already")
            tx.execute(repos.insert(), {**row, "webhook_secret": b"", "created_at": self._engine.clock.now()})
            repo = find_repo(tx, name)
            sealed = self._vault.seal(webhook_secret, f"webhook {repo.id}")
            tx.execute(repos.update().where(repos.c.id == repo.id), {"webhook_secret": sealed})
            return repo

        return await self._database.write(insert)

    async def get(self, name: str) -> Repo:
        return await self._database.read(lambda tx: find_repo(tx, name))

    async def all(self) -> list[Repo]:
        return [Repo.from_row(row) for row in await self._database.rows(sa.select(repos).order_by(repos.c.folded_name))]

    def webhook_secrets(self, tx: Transaction, name: str | None) -> list[tuple[Repo, str]]:
        """Of the repo with this name, or of every repo."""
        rows = tx.execute(sa.select(repos)) if name is None else tx.execute(_BY_NAME, {"name": name.lower()})
        return [(Repo.from_row(row), self._vault.open(row.webhook_secret, f"webhook {row.id}")) for row in rows]

    async def remove(self, name: str) -> None:
        """With its secrets, storage, runs and files."""

        def delete_some(tx: Transaction) -> Repo | None:
            repo = find_repo(tx, name)
            unfinished = runs.c.status.in_(set(Status) - ENDED)
            if run_id := tx.execute(sa.select(runs.c.id).where(runs.c.scope == repo.scope, unfinished)).scalar():
                raise Conflict(f"run {run_id} of this repo has not ended; terminate it first")
            if self._engine.delete_some(tx, repo.scope):
                return None
            delete_storage(tx, repo.scope)
            tx.execute(repos.delete().where(repos.c.id == repo.id))
            return repo

        while (deleted := await self._database.write(delete_some)) is None:
            pass
        await self._workspaces.forget_repo(deleted.id)


def _checked_url(url: str) -> str:
    if not url.isprintable():
        raise Invalid("clone_url holds a control character")
    if url.startswith("/"):
        if not os.path.isdir(url):
            raise Invalid(f"clone_url {url!r} is not a folder on the service's machine")
        return url
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise Invalid(f"clone_url is not a URL: {error}") from None
    if parts.scheme not in ("https", "http", "git", "file") or not (parts.netloc or parts.scheme == "file"):
        raise Invalid("clone_url must be an https://, http://, git:// or file:// URL, or an absolute path")
    if "@" in parts.netloc:
        raise Invalid("clone_url must not hold credentials, which commands could read; set DYNWF_GITHUB_TOKEN")
    return url
