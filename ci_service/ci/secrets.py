"""A repo's secrets, and which runs may have them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from wcmatch import glob

from ci_service.ci.builds import BuildRecord
from ci_service.ci.repos import find_repo
from ci_service.ci.tables import given_secrets, secrets
from ci_service.ci.vault import Vault, version_of
from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.errors import Invalid, NotFound, TooLarge

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")
_VALUE_LIMIT = 64 * 1024
_OF_REPO = sa.select(secrets).where(secrets.c.repo_id == sa.bindparam("repo")).order_by(secrets.c.name)
_GIVEN = sa.select(given_secrets).where(given_secrets.c.run_id == sa.bindparam("run"))


@dataclass(frozen=True)
class SecretInfo:
    name: str
    refs: list[str] | None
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

    async def put(self, repo_name: str, name: str, value: str, refs: list[str] | None) -> None:
        if not _NAME.fullmatch(name):
            raise Invalid(f"a secret's name is letters, digits and _, and starts with no digit, unlike {name!r}")
        if not value or "\0" in value:
            raise Invalid("a secret's value cannot be empty or hold a NUL character")
        if len(value.encode()) > _VALUE_LIMIT:
            raise TooLarge(f"a secret's value is at most {_VALUE_LIMIT} bytes")
        check_refs(refs)

        def store(tx: Transaction) -> None:
            repo_id = find_repo(tx, repo_name).id
            sealed = self._vault.seal(value, f"secret {repo_id} {name}")
            tx.execute(secrets.delete().where(secrets.c.repo_id == repo_id, secrets.c.name == name))
            row = {"repo_id": repo_id, "name": name, "refs": refs, "value": sealed, "updated_at": self._clock.now()}
            tx.execute(secrets.insert(), row)

        await self._database.write(store)

    async def names(self, repo_name: str) -> list[SecretInfo]:
        rows = await self._database.read(lambda tx: tx.execute(_OF_REPO, {"repo": find_repo(tx, repo_name).id}).all())
        return [SecretInfo(row.name, row.refs, row.updated_at) for row in rows]

    async def remove(self, repo_name: str, name: str) -> None:
        def delete(tx: Transaction) -> None:
            this = (secrets.c.repo_id == find_repo(tx, repo_name).id, secrets.c.name == name)
            if not tx.execute(secrets.delete().where(*this)).rowcount:
                raise NotFound(f"the repo has no secret {name!r}")

        await self._database.write(delete)

    async def grant(self, build: BuildRecord, names: list[str]) -> Grant:
        def take(tx: Transaction) -> Grant:
            rows = {row.name: row for row in tx.execute(_OF_REPO, {"repo": build.repo.id})}
            allowed = {name: (name, row.value) for name, row in rows.items() if allows(row, build)}
            given = {(row.name, row.value) for row in tx.execute(_GIVEN, {"run": build.run_id})}
            for name in set(names):
                if name not in rows:
                    raise Invalid(f"the repo has no secret {name}; add it through the API")
                if name not in allowed:
                    refs = "the default branch" if rows[name].refs is None else ", ".join(rows[name].refs) or "no ref"
                    raise Invalid(f"the secret {name} is not allowed for {build.ref}, only for {refs}")
                if allowed[name] not in given:
                    tx.execute(
                        given_secrets.insert(),
                        {"run_id": build.run_id, "repo_id": build.repo.id, "name": name, "value": rows[name].value},
                    )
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


def check_refs(refs: list[str] | None) -> None:
    for pattern in refs or ():
        if not pattern.startswith(("refs/", "**")):
            raise Invalid(f"refs are matched whole: write 'refs/heads/{pattern}' or 'refs/tags/{pattern}'")


def allows(secret: sa.Row[Any], build: BuildRecord) -> bool:
    if secret.refs is None:
        return build.ref == f"refs/heads/{build.default_branch}"
    # As in GitHub's branch rules, `*` stops at a slash. So a pattern covers no more than the rule that protects it.
    return glob.globmatch(build.ref, secret.refs, flags=glob.GLOBSTAR | glob.CASE)


def _versions(sealed: Iterable[tuple[str, bytes]]) -> set[str]:
    return {f"{name} {version_of(value)}" for name, value in sealed}
