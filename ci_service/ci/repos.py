"""The repos that the service builds."""

import asyncio
import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any

import sqlalchemy as sa

from ci_service.ci.repo_checks import check_clone_url, check_credentials
from ci_service.ci.repo_tables import repos
from ci_service.ci.vault import Vault
from ci_service.database import Transaction
from ci_service.dynamic.storage import delete_storage
from ci_service.engine.core import Engine
from ci_service.engine.tables import ENDED, Status, runs
from ci_service.errors import Conflict, Invalid, NotFound
from ci_service.workspaces.origin import Credentials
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
    forge: str
    forge_id: int | None
    installation_id: int | None
    sealed_credentials: bytes | None = field(default=None, repr=False)

    @property
    def scope(self) -> str:
        return f"{SCOPE}{self.id}"

    @property
    def has_credentials(self) -> bool:
        return self.sealed_credentials is not None

    def open_credentials(self, vault: Vault) -> Credentials:
        sealed = self.sealed_credentials
        return Credentials(**json.loads(vault.open(sealed, _credentials_place(self)))) if sealed else Credentials()

    @classmethod
    def from_row(cls, row: sa.Row[Any]) -> "Repo":
        return cls(
            row.id,
            row.name,
            row.clone_url,
            row.created_at,
            row.forge,
            row.forge_id,
            row.installation_id,
            row.credentials,
        )


def _credentials_place(repo: Repo) -> str:
    """With the URL, so that they do not open for another host."""
    return f"credentials {repo.id} {repo.clone_url}"


def find_repo(tx: Transaction, name: str) -> Repo:
    row = tx.execute(_BY_NAME, {"name": name.lower()}).first()
    if row is None:
        raise NotFound(f"there is no repo {name!r}; add it with POST /api/v1/repos")
    return Repo.from_row(row)


class Repos:
    def __init__(self, engine: Engine, vault: Vault, workspaces: Workspaces) -> None:
        self._engine, self._database, self._vault, self._workspaces = engine, engine.database, vault, workspaces

    async def add(self, name: str, clone_url: str, webhook_secret: str, credentials: Credentials | None = None) -> Repo:
        if not _NAME.fullmatch(name):
            raise Invalid(f"the name must be owner/name, as the forge has it, not {name!r}")
        check_clone_url(clone_url)
        await asyncio.to_thread(check_credentials, clone_url, credentials)  # An RSA key takes a while.
        row = {"name": name, "folded_name": name.lower(), "clone_url": clone_url}

        def insert(tx: Transaction) -> Repo:
            if tx.execute(_BY_NAME, {"name": name.lower()}).first():
                raise Conflict(f"the repo {name!r} has been added already")
            tx.execute(repos.insert(), {**row, "webhook_secret": b"", "created_at": self._engine.clock.now()})
            repo = find_repo(tx, name)
            sealed = self._vault.seal(webhook_secret, f"webhook {repo.id}")
            tx.execute(repos.update().where(repos.c.id == repo.id), {"webhook_secret": sealed})
            self._store_credentials(tx, repo, credentials)
            return find_repo(tx, name)

        return await self._database.write(insert)

    async def set_credentials(self, name: str, credentials: Credentials | None) -> None:
        """Replaces them all."""
        repo = await self.get(name)
        if credentials:
            await asyncio.to_thread(check_credentials, repo.clone_url, credentials)
        await self._database.write(lambda tx: self._store_credentials(tx, repo, credentials))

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

    def _store_credentials(self, tx: Transaction, repo: Repo, credentials: Credentials | None) -> None:
        sealed = credentials and self._vault.seal(json.dumps(asdict(credentials)), _credentials_place(repo))
        tx.execute(repos.update().where(repos.c.id == repo.id), {"credentials": sealed})
