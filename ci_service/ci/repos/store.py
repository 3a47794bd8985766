"""The repos that the service builds."""

import asyncio
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from ci_service.ci.repos.checks import check_credentials
from ci_service.ci.repos.tables import repos
from ci_service.ci.secrets.vault import Vault
from ci_service.database import Transaction
from ci_service.dynamic.storage import delete_storage
from ci_service.engine.core import Engine
from ci_service.engine.tables import ENDED, Status, runs
from ci_service.engine.wake import RUNS_COMMANDS
from ci_service.errors import Conflict, NotFound
from ci_service.workspaces.git.origin import Credentials
from ci_service.workspaces.store import Workspaces

SCOPE = RUNS_COMMANDS

NAME = re.compile(r"(?!\.+/)[\w.-]{1,100}/(?!\.\.?$)[\w.-]{1,100}", re.ASCII)
_BY_NAME = sa.select(repos).where(repos.c.folded_name == sa.bindparam("name"))
_BY_ID = sa.select(repos).where(repos.c.id == sa.bindparam("id"))
_BY_FORGE_ID = sa.select(repos).where(repos.c.forge_id == sa.bindparam("id"), repos.c.forge == sa.bindparam("forge"))
_CANDIDATES = sa.select(repos).where(
    (repos.c.folded_name == sa.bindparam("name"))
    | (repos.c.folded_name == sa.bindparam("former"))
    | (repos.c.forge_id == sa.bindparam("id"))
)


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
    id_confirmed: bool = False
    trusted_name: str = ""
    former_names: Sequence[str] = ()

    def was_called(self, name: str) -> bool:
        return name.lower() in (self.name.lower(), *self.former_names)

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
            row.id_confirmed,
            row.trusted_name,
            row.former_names,
        )


def _credentials_place(repo: Repo) -> str:
    """With the URL, so that they do not open for another host."""
    return f"credentials {repo.id} {repo.clone_url}"


def repo_named(tx: Transaction, name: str) -> Repo | None:
    row = tx.execute(_BY_NAME, {"name": name.lower()}).first()
    return row and Repo.from_row(row)


def repo_by_id(tx: Transaction, id: int) -> Repo | None:
    row = tx.execute(_BY_ID, {"id": id}).first()
    return row and Repo.from_row(row)


def repos_claiming(tx: Transaction, forge: str, forge_id: int) -> list[Repo]:
    return [Repo.from_row(row) for row in tx.execute(_BY_FORGE_ID, {"forge": forge, "id": forge_id})]


def find_repo(tx: Transaction, name: str) -> Repo:
    if (repo := repo_named(tx, name)) is None:
        raise NotFound(f"there is no repo {name!r}; add it with POST /api/v1/repos")
    return repo


def update_repo(tx: Transaction, repo: Repo, **columns: Any) -> Repo:
    return Repo.from_row(tx.execute(repos.update().where(repos.c.id == repo.id).returning(repos), columns).one())


class Repos:
    def __init__(self, engine: Engine, vault: Vault, workspaces: Workspaces) -> None:
        self._engine, self._database, self._vault, self._workspaces = engine, engine.database, vault, workspaces

    def insert(self, tx: Transaction, name: str, clone_url: str, webhook_secret: str, forge: str, at: float) -> Repo:
        if repo_named(tx, name):
            raise Conflict(f"the repo {name!r} has been added already")
        names = {"name": name, "folded_name": name.lower(), "trusted_name": name, "former_names": []}
        row = {"clone_url": clone_url, "forge": forge, "id_confirmed": False, "webhook_secret": b"", "created_at": at}
        tx.execute(repos.insert(), names | row)
        repo = find_repo(tx, name)
        return update_repo(tx, repo, webhook_secret=self._vault.seal(webhook_secret, f"webhook {repo.id}"))

    def move(self, tx: Transaction, repo: Repo, clone_url: str) -> Repo:
        credentials = repo.open_credentials(self._vault) if repo.has_credentials else None
        self.store_credentials(tx, replace(repo, clone_url=clone_url), credentials)
        return update_repo(tx, repo, clone_url=clone_url)

    async def set_credentials(self, name: str, credentials: Credentials | None) -> None:
        """Replaces them all."""
        repo = await self.get(name)
        if credentials:
            await asyncio.to_thread(check_credentials, repo.clone_url, credentials)
        await self._database.write(lambda tx: self.store_credentials(tx, repo, credentials))

    async def get(self, name: str) -> Repo:
        return await self._database.read(lambda tx: find_repo(tx, name))

    async def all(self) -> list[Repo]:
        return [Repo.from_row(row) for row in await self._database.rows(sa.select(repos).order_by(repos.c.folded_name))]

    def webhook_secrets(
        self, tx: Transaction, name: str | None, forge_id: int | None = None, former: str | None = None
    ) -> list[tuple[Repo, str]]:
        """Of the repos with one of these names or this id. With no name, of every repo."""
        if name is None:
            rows = tx.execute(sa.select(repos))
        else:
            rows = tx.execute(_CANDIDATES, {"name": name.lower(), "former": (former or "").lower(), "id": forge_id})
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

    def store_credentials(self, tx: Transaction, repo: Repo, credentials: Credentials | None) -> None:
        sealed = credentials and self._vault.seal(json.dumps(asdict(credentials)), _credentials_place(repo))
        tx.execute(repos.update().where(repos.c.id == repo.id), {"credentials": sealed})
