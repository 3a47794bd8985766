"""Where the GitHub App is installed, and the repos that this registers."""

import secrets
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.ci.repos.identities import Identities
from ci_service.ci.repos.names import is_claimed
from ci_service.ci.repos.store import NAME, Repo, Repos, repo_by_id, repo_named, repos_claiming, update_repo
from ci_service.ci.repos.tables import repos
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.forges.deliveries import Delivery
from ci_service.forges.events import ForgeRepo, Ignore, Installation
from ci_service.forges.forges import Forges
from ci_service.intake.tables import apps, installations

_ONE = sa.select(installations).where(installations.c.id == sa.bindparam("id"))
_OWNER = sa.select(apps.c.owner)


@dataclass(frozen=True)
class Installed:
    id: int
    account: str
    state: str
    allowed: bool
    repos: list[str]


class Installations:
    def __init__(self, engine: Engine, repos: Repos, forges: Forges, identities: Identities) -> None:
        self._clock, self._repos, self._identities, self._names = engine.clock, repos, identities, identities.names
        self._accounts = {account.lower() for account in engine.settings.github_accounts}
        self._web_url = forges.github.web_url

    def listed(self, tx: Transaction) -> list[Installed]:
        reached = defaultdict(list)
        for repo in tx.execute(sa.select(repos.c.name, repos.c.installation_id).order_by(repos.c.folded_name)):
            reached[repo.installation_id].append(repo.name)
        return [
            Installed(row.id, row.account, row.state, self._allows(tx, row), reached[row.id])
            for row in tx.execute(sa.select(installations).where(installations.c.state != "deleted").order_by("id"))
        ]

    def apply(self, tx: Transaction, news: Installation, at: float) -> str:
        """Says what came of it."""
        row = self._note(tx, news)
        if objection := self._objection(tx, row):
            _detach(tx, row.id, for_now=row.state == "suspended")
            return objection
        resumed = repos.update().where(repos.c.suspended_installation_id == row.id)
        tx.execute(resumed, {"installation_id": row.id, "suspended_installation_id": None})
        for gone in news.removed:
            this = repos.update().where(repos.c.installation_id == row.id, repos.c.forge_id == gone.id)
            tx.execute(this, {"installation_id": None})
        added = [self._register(tx, row.id, repo, at) for repo in news.added]
        problems = [each.reason for each in added if isinstance(each, Ignore)]
        counts = f"{len(added) - len(problems)} repos registered and {len(news.removed)} removed on {row.account}"
        return "; ".join([counts, *problems[:10]])

    def match_forge(self, tx: Transaction, news: Installation, asked_at: float) -> None:
        """`news.added` is all that it reaches. Whatever has changed since the forge was asked is newer, and stays."""
        if (row := tx.execute(_ONE, {"id": news.id}).first()) and row.changed_at > asked_at:
            return
        _detach(tx, news.id, for_now=news.state == "suspended")
        self.apply(tx, news, self._clock.now())
        for listed in news.added:
            repo = self._known(tx, listed)
            if repo and listed.id and repo.installation_id == news.id and repo.name != listed.name:
                self._names.confirm(tx, repo, listed.id, listed.name)

    def keep_only(self, tx: Transaction, ids: Collection[int], asked_at: float) -> None:
        for row in self.listed(tx):
            if row.id not in ids:
                self.match_forge(tx, Installation(row.id, row.account, "deleted"), asked_at)

    def drop_forbidden(self, tx: Transaction) -> None:
        """The setting may have changed since the last start."""
        for row in self.listed(tx):
            if not row.allowed:
                _detach(tx, row.id, for_now=False)

    def repo_of(self, tx: Transaction, delivery: Delivery, at: float) -> Repo | Ignore:
        """What a delivery of the App's is about. It may have outrun the news of the installation."""
        about, installation = delivery.repo, delivery.envelope.installation
        if about is None or installation is None:
            return (about and self._known(tx, about)) or Ignore("it names no installation, and no repo that is here")
        row = tx.execute(_ONE, {"id": installation.id}).first()
        row = row or self._note(tx, Installation(installation.id, about.name.partition("/")[0]))
        if objection := self._objection(tx, row):
            return Ignore(objection)
        if delivery.event == "repository" and delivery.action == "deleted":
            return self._known(tx, about) or Ignore("the repo was deleted")
        repo = self._register(tx, row.id, about, at)
        if isinstance(repo, Ignore) or about.id is None or repo.name == about.name:
            return repo
        if (delivery.envelope.former_name() or "").lower() == repo.trusted_name.lower():
            return self._names.confirm(tx, repo, about.id, about.name)
        return self._identities.hear(tx, repo, about.name, is_news=False)

    def _known(self, tx: Transaction, about: ForgeRepo) -> Repo | None:
        """An id that only a repo's own webhook has claimed counts only together with the name."""
        claiming = repos_claiming(tx, "github", about.id) if about.id is not None else []
        named = [repo for repo in claiming if repo.trusted_name.lower() == about.name.lower()]
        return next(iter(named + [repo for repo in claiming if repo.id_confirmed]), None)

    def _register(self, tx: Transaction, installation_id: int, about: ForgeRepo, at: float) -> Repo | Ignore:
        if about.id is None or not NAME.fullmatch(about.name):
            return Ignore(f"{about.name!r} is not a repo's name with an id")
        repo = self._known(tx, about)
        if repo and repo.id_confirmed and repo.installation_id == installation_id:
            return repo
        if repo is None and (holder := repo_named(tx, about.name)):
            if holder.forge != "github" and not is_claimed(holder):
                return Ignore(f"a repo on {holder.forge} has the name {about.name}")
            if holder.forge_id is None and not is_claimed(holder):
                repo = holder
            else:
                self._identities.check_soon(tx, self._names.evict(tx, holder))
        if repo is None:
            url = f"{self._web_url}/{about.name}.git"
            repo = self._repos.insert(tx, about.name, url, secrets.token_hex(32), "github", at)
        reached = {"installation_id": installation_id, "suspended_installation_id": None}
        return update_repo(tx, repo, forge_id=about.id, id_confirmed=True, **reached)

    def _note(self, tx: Transaction, news: Installation) -> sa.Row[Any]:
        row, now = tx.execute(_ONE, {"id": news.id}).first(), self._clock.now()
        if row is None:
            names = {"account": news.account, "first_account": news.account}
            tx.execute(
                installations.insert(), {"id": news.id, "state": news.state or "active", "changed_at": now} | names
            )
        else:
            account, state = news.account or row.account, "deleted" if row.state == "deleted" else news.state
            this = installations.update().where(installations.c.id == row.id)
            tx.execute(this, {"account": account, "state": state or row.state, "changed_at": now})
            if account != row.account:
                self._rename_account(tx, row, account)
        return tx.execute(_ONE, {"id": news.id}).one()

    def _rename_account(self, tx: Transaction, row: sa.Row[Any], account: str) -> None:
        tx.execute(apps.update().where(sa.func.lower(apps.c.owner) == row.account.lower()), {"owner": account})
        for (id,) in tx.execute(sa.select(repos.c.id).where(repos.c.installation_id == row.id)).all():
            repo = repo_by_id(tx, id)  # Only now, since an earlier one may have taken its name.
            if repo and repo.forge_id is not None and "~" not in repo.name:
                self._names.confirm(tx, repo, repo.forge_id, f"{account}/{repo.trusted_name.partition('/')[2]}")

    def would_allow(self, tx: Transaction, news: Installation) -> bool:
        row = tx.execute(_ONE, {"id": news.id}).first()
        return news.account.lower() in self._allowed(tx) or (row is not None and self._allows(tx, row))

    def _allows(self, tx: Transaction, row: sa.Row[Any]) -> bool:
        return not self._allowed(tx).isdisjoint((row.account.lower(), row.first_account.lower()))

    def _allowed(self, tx: Transaction) -> set[str]:
        return self._accounts or {owner.lower() for owner in tx.execute(_OWNER).scalars()}

    def _objection(self, tx: Transaction, row: sa.Row[Any]) -> str | None:
        if not self._allows(tx, row):
            return f"the account {row.account!r} is not allowed; DYNWF_GITHUB_ACCOUNTS lists those that are"
        return None if row.state == "active" else f"the installation on {row.account} is {row.state}"


def forget_installations(tx: Transaction) -> None:
    tx.execute(repos.update(), {"installation_id": None, "suspended_installation_id": None})
    tx.execute(installations.delete())


def _detach(tx: Transaction, installation_id: int, *, for_now: bool) -> None:
    """The repos stay, with their history and secrets, and fall back on the service's token."""
    its = (repos.c.installation_id == installation_id) | (repos.c.suspended_installation_id == installation_id)
    remembered = installation_id if for_now else None
    tx.execute(repos.update().where(its), {"installation_id": None, "suspended_installation_id": remembered})
