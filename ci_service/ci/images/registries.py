"""A repo's credentials for image registries. Every run but a fork's pulls with them, and some may push."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord
from ci_service.ci.images.tables import registries
from ci_service.ci.refs import check_refs, why_not
from ci_service.ci.repos.store import find_repo
from ci_service.ci.secrets.vault import Vault
from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.errors import Invalid, NotFound, TooLarge
from ci_service.sandboxes.docker.image_store import Login
from ci_service.sandboxes.docker.references import registry_host

_LIMIT = 16 * 1024
_OF_REPO = sa.select(registries).where(registries.c.repo_id == sa.bindparam("repo")).order_by(registries.c.host)
_ONE = _OF_REPO.where(registries.c.host == sa.bindparam("at"))


@dataclass(frozen=True)
class RegistryInfo:
    host: str
    username: str
    refs: list[str] | None
    updated_at: float


class Registries:
    def __init__(self, database: Database, vault: Vault, clock: Clock) -> None:
        self._database, self._vault, self._clock = database, vault, clock

    async def put(self, repo_name: str, host: str, username: str, password: str, refs: list[str] | None) -> None:
        host = registry_host(host)
        if not (username and password):
            raise Invalid("a registry's username and password cannot be empty")
        if len((username + password).encode()) > _LIMIT:
            raise TooLarge(f"a registry's username and password are at most {_LIMIT} bytes")
        check_refs(refs)

        def store(tx: Transaction) -> None:
            repo_id = find_repo(tx, repo_name).id
            sealed = self._vault.seal(password, f"registry {repo_id} {host}")
            tx.execute(registries.delete().where(registries.c.repo_id == repo_id, registries.c.host == host))
            row = {"repo_id": repo_id, "host": host, "username": username, "refs": refs, "password": sealed}
            tx.execute(registries.insert(), {**row, "updated_at": self._clock.now()})

        await self._database.write(store)

    async def all(self, repo_name: str) -> list[RegistryInfo]:
        rows = await self._database.read(lambda tx: tx.execute(_OF_REPO, {"repo": find_repo(tx, repo_name).id}).all())
        return [RegistryInfo(row.host, row.username, row.refs, row.updated_at) for row in rows]

    async def get(self, repo_name: str, host: str) -> RegistryInfo:
        for registry in await self.all(repo_name):
            if registry.host == registry_host(host):
                return registry
        raise NotFound(f"the repo has no credentials for {host!r}")

    async def remove(self, repo_name: str, host: str) -> None:
        def delete(tx: Transaction) -> None:
            this = (registries.c.repo_id == find_repo(tx, repo_name).id, registries.c.host == registry_host(host))
            if not tx.execute(registries.delete().where(*this)).rowcount:
                raise NotFound(f"the repo has no credentials for {host!r}")

        await self._database.write(delete)

    async def for_pull(self, build: BuildRecord, host: str) -> Login | None:
        if build.from_fork:
            return None
        rows = await self._database.rows(_ONE, {"repo": build.repo.id, "at": host})
        return self._login(rows[0]) if rows else None

    async def for_push(self, build: BuildRecord, host: str) -> Login:
        if build.from_fork:
            raise Invalid(f"a fork's run gets no credentials, so it cannot push to {host}")
        if not (rows := await self._database.rows(_ONE, {"repo": build.repo.id, "at": host})):
            raise Invalid(f"the repo has no credentials for {host}, which a push needs; add them through the API")
        if reason := why_not(rows[0].refs, build):
            raise Invalid(f"a push to {host} is {reason}")
        return self._login(rows[0])

    def _login(self, row: sa.Row[Any]) -> Login:
        return Login(row.username, self._vault.open(row.password, f"registry {row.repo_id} {row.host}"))
