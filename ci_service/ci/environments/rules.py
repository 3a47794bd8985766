"""What the operator has set for each environment."""

import re
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.ci.environments.tables import State, deployments, environments
from ci_service.ci.refs import check_refs
from ci_service.ci.repos.store import find_repo
from ci_service.ci.secrets.tables import secrets
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.errors import Invalid, NotFound

_NAME = re.compile(r"\w[\w.-]{0,99}")
_OF_REPO = sa.select(environments).where(environments.c.repo_id == sa.bindparam("repo")).order_by(environments.c.name)
_ONE = _OF_REPO.where(environments.c.name == sa.bindparam("environment"))


@dataclass(frozen=True)
class Rules:
    refs: list[str] | None
    approvers: list[str]
    required_approvals: int
    approval_timeout: float


def check_environment_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Invalid(f"an environment's name is 1 to 100 letters, digits, _, . and -, unlike {name!r:.120}")


def find_environment(tx: Transaction, repo_id: int, name: str) -> sa.Row[Any]:
    if (row := tx.execute(_ONE, {"repo": repo_id, "environment": name}).first()) is None:
        raise NotFound(f"the repo has no environment {name!r}; an admin adds it through the API")
    return row


def counted(verdicts: list[dict[str, Any]], approvers: list[str]) -> list[str]:
    """Who gave these approvals, but for those who have been taken off the list since."""
    listed, names = set(map(str.lower, approvers)), [verdict["actor"] for verdict in verdicts]
    return [name for name in names if not listed or listed & {name.lower(), name.lower().removeprefix("@")}]


def environments_of(tx: Transaction, repo_id: int) -> list[sa.Row[Any]]:
    return list(tx.execute(_OF_REPO, {"repo": repo_id}))


class Environments:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def put(self, repo_name: str, name: str, rules: Rules) -> None:
        check_environment_name(name)
        check_refs(rules.refs)
        if rules.approvers and rules.required_approvals > (count := len(set(map(str.lower, rules.approvers)))):
            raise Invalid(f"{rules.required_approvals} approvals cannot come from {count} approvers")
        if not 0 < rules.approval_timeout <= (limit := self._engine.settings.max_wait_seconds):
            raise Invalid(f"approval_timeout must be over 0 and at most {limit:g} seconds (DYNWF_MAX_WAIT_SECONDS)")

        def store(tx: Transaction) -> None:
            this = {"repo_id": find_repo(tx, repo_name).id, "name": name}
            tx.execute(environments.delete().filter_by(**this))
            tx.execute(environments.insert(), {**this, **vars(rules), "updated_at": self._engine.clock.now()})
            self._ask_again(tx, this["repo_id"], name)

        await self._engine.database.write(store)

    async def remove(self, repo_name: str, name: str) -> None:
        """With its secrets. Its history stays."""

        def delete(tx: Transaction) -> None:
            repo_id = find_environment(tx, find_repo(tx, repo_name).id, name).repo_id
            tx.execute(environments.delete().filter_by(repo_id=repo_id, name=name))
            tx.execute(secrets.delete().filter_by(repo_id=repo_id, environment=name))
            self._ask_again(tx, repo_id, name)

        await self._engine.database.write(delete)

    def _ask_again(self, tx: Transaction, repo_id: object, name: str) -> None:
        """So that a run which the new rules shut out fails now."""
        waiting = sa.select(deployments.c.run_id).filter_by(state=State.WAITING, repo_id=repo_id, environment=name)
        for run_id in tx.execute(waiting).scalars().all():
            self._engine.lifecycle.signal(tx, self._engine.lifecycle.lock(tx, run_id))
