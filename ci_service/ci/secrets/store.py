"""A repo's secrets, and which runs may have them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord
from ci_service.ci.environments.rules import check_environment_name
from ci_service.ci.refs import check_refs, why_not
from ci_service.ci.repos.store import find_repo
from ci_service.ci.secrets.tables import given_secrets, secrets
from ci_service.ci.secrets.vault import Vault, version_of
from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.errors import Conflict, Invalid, NotFound, TooLarge

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")
_VALUE_LIMIT = 64 * 1024
# Every command masks them all, in several encodings, which takes hundreds of times their size in memory.
_REPO_LIMIT = 512 * 1024
_OF_REPO = (
    sa.select(secrets).where(secrets.c.repo_id == sa.bindparam("repo")).order_by(secrets.c.name, secrets.c.environment)
)
_SIZE = sa.select(sa.func.sum(sa.func.length(secrets.c.value))).where(secrets.c.repo_id == sa.bindparam("repo"))
_GIVEN = sa.select(given_secrets).where(given_secrets.c.run_id == sa.bindparam("run"))


@dataclass(frozen=True)
class SecretInfo:
    name: str
    refs: list[str] | None
    environment: str | None
    updated_at: float


@dataclass(frozen=True)
class Grant:
    values: dict[str, str]
    to_mask: set[str]
    """All that the run may have or has had, since an earlier step may have left one in a file."""
    allowed: set[str]
    given: set[str]
    """Those that its commands had before this grant. Both hold a name and a version, never a value."""


class SecretStore:
    def __init__(self, database: Database, vault: Vault, clock: Clock) -> None:
        self._database, self._vault, self._clock = database, vault, clock

    async def put(
        self, repo_name: str, name: str, value: str, refs: list[str] | None, environment: str | None = None
    ) -> None:
        if not _NAME.fullmatch(name):
            raise Invalid(f"a secret's name is letters, digits and _, and starts with no digit, unlike {name!r}")
        if not value or "\0" in value:
            raise Invalid("a secret's value cannot be empty or hold a NUL character")
        if len(value.encode()) > _VALUE_LIMIT:
            raise TooLarge(f"a secret's value is at most {_VALUE_LIMIT} bytes")
        check_refs(refs)

        if environment:
            check_environment_name(environment)

        def store(tx: Transaction) -> None:
            this = {"repo_id": find_repo(tx, repo_name).id, "name": name}
            place, replaced = f"secret {this['repo_id']} {name}", {environment or ""}
            # Giving the same value to an environment moves it there. Or it would stay open outside the gate.
            open_one = tx.execute(sa.select(secrets.c.value).filter_by(**this, environment="")).scalar()
            if open_one and self._vault.open(open_one, place) == value:
                replaced.add("")
            tx.execute(secrets.delete().filter_by(**this).where(secrets.c.environment.in_(replaced)))
            row = {"environment": environment or "", "refs": refs, "value": self._vault.seal(value, place)}
            tx.execute(secrets.insert(), {**this, **row, "updated_at": self._clock.now()})
            if tx.execute(_SIZE, {"repo": this["repo_id"]}).scalar_one() > _REPO_LIMIT:
                raise TooLarge(f"a repo's secrets are at most {_REPO_LIMIT} bytes together, once encrypted")

        await self._database.write(store)

    async def names(self, repo_name: str) -> list[SecretInfo]:
        rows = await self._database.read(lambda tx: tx.execute(_OF_REPO, {"repo": find_repo(tx, repo_name).id}).all())
        return [SecretInfo(row.name, row.refs, row.environment or None, row.updated_at) for row in rows]

    async def remove(self, repo_name: str, name: str, environment: str | None = None) -> None:
        """Without an environment: the repo's, or else the only one of that name."""

        def delete(tx: Transaction) -> None:
            this = {"repo_id": find_repo(tx, repo_name).id, "name": name}
            found = sorted(tx.execute(sa.select(secrets.c.environment).filter_by(**this)).scalars())
            if not found or (environment and environment not in found):
                raise NotFound(f"the repo has no secret {name!r}" + (f" for {environment!r}" if environment else ""))
            if not environment and found[0] and len(found) > 1:
                raise Conflict(f"{', '.join(found)} each have a secret {name!r}; choose one with ?environment=")
            tx.execute(secrets.delete().filter_by(**this, environment=environment or found[0]))

        await self._database.write(delete)

    async def grant(self, build: BuildRecord, names: list[str], environment: str | None = None) -> Grant:
        """An environment's own secret takes the place of the repo's. Pass only one whose gate the step is through."""

        def take(tx: Transaction) -> Grant:
            rows: dict[str, sa.Row[Any]] = {}
            for row in tx.execute(_OF_REPO, {"repo": build.repo.id}):
                if row.name not in rows or row.environment == environment:
                    rows[row.name] = row
            allowed = {name: (name, row.value) for name, row in rows.items() if not _why_not(row, build, environment)}
            given = {(row.name, row.value) for row in tx.execute(_GIVEN, {"run": build.run_id})}
            for name in set(names):
                if name not in rows:
                    raise Invalid(f"the repo has no secret {name}; add it through the API")
                if name not in allowed:
                    raise Invalid(f"the secret {name} is {_why_not(rows[name], build, environment)}")
                if allowed[name] not in given:
                    gift = {"run_id": build.run_id, "repo_id": build.repo.id, "name": name, "value": rows[name].value}
                    tx.execute(given_secrets.insert(), gift)
            opened = {
                (name, sealed): self._vault.open(sealed, f"secret {build.repo.id} {name}")
                for name, sealed in given.union(allowed.values())
            }
            return Grant(
                {name: opened[allowed[name]] for name in names},
                set(opened.values()),
                _versions(allowed.values()),
                _versions(given),
            )

        return await (self._database.write(take) if names else self._database.read(take))


def _why_not(secret: sa.Row[Any], build: BuildRecord, environment: str | None) -> str | None:
    if not secret.environment:
        return why_not(secret.refs, build)
    if secret.environment != environment:
        return f"only for steps with environment={secret.environment!r}"
    return why_not(["**"] if secret.refs is None else secret.refs, build)  # Its gate has checked the ref.


def _versions(sealed: Iterable[tuple[str, bytes]]) -> set[str]:
    return {f"{name} {version_of(value)}" for name, value in sealed}
