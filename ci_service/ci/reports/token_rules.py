"""What the operator lets `github_token=` ask for. Reading takes no rule."""

from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import Field

from ci_service.ci.builds import BuildRecord
from ci_service.ci.environments.rules import check_environment_name
from ci_service.ci.refs import check_refs, why_not
from ci_service.ci.reports.subscriptions import check_name
from ci_service.ci.reports.tables import token_rules
from ci_service.ci.repos.store import find_repo
from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.errors import NotFound

Permissions = Annotated[
    dict[Annotated[str, Field(pattern=r"^[a-z][a-z_-]{0,63}$")], Literal["read", "write"]],
    # GitHub would take an empty list to mean all that the App has.
    Field(min_length=1, max_length=64),
]

_OF_REPO = sa.select(token_rules).where(token_rules.c.repo_id == sa.bindparam("repo")).order_by(token_rules.c.name)


def spelled(permissions: Permissions) -> dict[str, str]:
    """GitHub's workflows write `pull-requests`, and its API `pull_requests`."""
    return {name.replace("-", "_"): level for name, level in permissions.items()}


class TokenRules:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock

    async def put(
        self, repo_name: str, name: str, permissions: Permissions, refs: list[str] | None, environment: str | None
    ) -> None:
        check_name(name)
        check_refs(refs)
        if environment is not None:
            check_environment_name(environment)
        row = {"name": name, "refs": refs, "permissions": spelled(permissions), "updated_at": self._clock.now()}

        def store(tx: Transaction) -> None:
            _delete(tx, repo_name, name)
            tx.execute(
                token_rules.insert(), {**row, "environment": environment, "repo_id": find_repo(tx, repo_name).id}
            )

        await self._database.write(store)

    async def all(self, repo_name: str) -> list[sa.Row[Any]]:
        return await self._database.read(lambda tx: list(tx.execute(_OF_REPO, {"repo": find_repo(tx, repo_name).id})))

    async def remove(self, repo_name: str, name: str) -> None:
        if not await self._database.write(lambda tx: _delete(tx, repo_name, name)):
            raise NotFound(f"the repo has no rule {name!r:.200}")

    async def writable(self, build: BuildRecord, environment: str | None = None) -> set[str]:
        """Pass only an environment whose gate the step is through."""
        rules = await self._database.rows(_OF_REPO, {"repo": build.repo.id})
        granted = [rule.permissions for rule in rules if _applies(rule, build, environment)]
        return {name for permissions in granted for name, level in permissions.items() if level == "write"}


def _applies(rule: sa.Row[Any], build: BuildRecord, environment: str | None) -> bool:
    refs = ["**"] if rule.environment and rule.refs is None else rule.refs  # The gate has checked the ref.
    return rule.environment in (None, environment) and not why_not(refs, build)


def _delete(tx: Transaction, repo_name: str, name: str) -> int:
    this = token_rules.c.repo_id == find_repo(tx, repo_name).id, token_rules.c.name == name
    return tx.execute(token_rules.delete().where(*this)).rowcount
