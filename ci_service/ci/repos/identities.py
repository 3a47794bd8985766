"""Ties each repo to its id on the forge, and follows it through renames. The forge is asked in the background."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

import sqlalchemy as sa

from ci_service.ci.repos.checks import check_clone_url, check_credentials
from ci_service.ci.repos.names import Names, is_claimed
from ci_service.ci.repos.store import NAME, Repo, Repos, find_repo, repo_by_id, repo_named, update_repo
from ci_service.ci.repos.tables import repos
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.errors import Conflict, Invalid, NotFound, Refusal
from ci_service.forges.forge import Identity
from ci_service.forges.forges import Forges
from ci_service.workspaces.git.origin import Credentials
from dynwf.errors import PassingFault

logger = logging.getLogger(__name__)

_PATIENCE, _AFTER_FAULT, _AFTER_DOUBT = 5, 60, 3600
_NEXT = sa.select(repos.c.id, repos.c.check_at).where(repos.c.check_at.is_not(None)).order_by(repos.c.check_at).limit(1)


class Identities:
    def __init__(self, engine: Engine, repos: Repos, forges: Forges) -> None:
        self._database, self._clock, self._repos, self._forges = engine.database, engine.clock, repos, forges
        self.names = Names(repos, forges, engine.settings.gitea_url)
        self.changed = engine.database.wake_on("identities")

    async def add(
        self, name: str, clone_url: str, secret: str, credentials: Credentials | None = None, forge: str | None = None
    ) -> Repo:
        if not NAME.fullmatch(name):
            raise Invalid(f"the name must be owner/name, as the forge has it, not {name!r}")
        check_clone_url(clone_url)
        await asyncio.to_thread(check_credentials, clone_url, credentials)  # An RSA key takes a while.
        on = forge or self.names.forge_at(clone_url) or "github"

        def insert(tx: Transaction) -> Repo:
            if (holder := repo_named(tx, name)) and is_claimed(holder):
                self.names.evict(tx, holder)
            repo = self._repos.insert(tx, name, clone_url, secret, on, self._clock.now())
            self._repos.store_credentials(tx, repo, credentials)
            if self.names.in_clone_url(repo):
                self.check_soon(tx, repo)
            return find_repo(tx, name)

        holder = await self._database.read(lambda tx: repo_named(tx, name))
        if holder and holder.forge_id is not None:  # It may have been renamed without a word to the service.
            with suppress(PassingFault, Refusal, TimeoutError):
                await asyncio.wait_for(self._check(holder.id), _PATIENCE)
        return await self._database.write(insert)

    def hear(self, tx: Transaction, repo: Repo, name: str, *, is_news: bool) -> Repo:
        """A delivery with the repo's id calls it by another name. Unless it is news of a rename, it may be late."""
        if self._forges.of(repo):
            self.check_soon(tx, repo, heard_name=name)
        elif is_news or not repo.was_called(name):
            self.check_soon(tx, repo, heard_name=name)  # In case the service gets credentials.
            return self.names.claim(tx, repo, name)
        return repo

    def check_soon(self, tx: Transaction, repo: Repo, **columns: str) -> None:
        update_repo(tx, repo, check_at=self._clock.now(), **columns)
        tx.announce("identities")

    async def check_origin(self, repo: Repo) -> Repo:
        """Before building whatever the clone URL leads to: raises `Conflict` if that is now another repo.

        Returns the repo to build, whose URL may have followed a rename. A forge that cannot say blocks nothing.
        """
        if await self._is_astray(repo, self.names.in_clone_url(repo)):
            with suppress(PassingFault, Refusal, TimeoutError):
                await asyncio.wait_for(self._check(repo.id), _PATIENCE)
            now = await self._database.read(lambda tx: repo_by_id(tx, repo.id))
            if (
                now is None
                or now.clone_url == repo.clone_url
                or await self._is_astray(now, self.names.in_clone_url(now))
            ):
                raise Conflict(f"{repo.clone_url} now leads to another repo than {repo.name}, id {repo.forge_id}")
            return now
        return repo

    async def check_unattended(self, repo: Repo) -> None:
        """Before a run that nobody asked for: raises `Conflict` if its fetch or reports would go to another repo."""
        repo = await self.check_origin(repo)
        if repo.name != self.names.in_clone_url(repo) and await self._is_astray(repo, repo.name):
            raise Conflict(f"the name {repo.name} now belongs to another repo than id {repo.forge_id}")

    async def _is_astray(self, repo: Repo, name: str | None) -> bool:
        if name is None or repo.forge_id is None:
            return False
        with suppress(PassingFault, Refusal, TimeoutError):
            if found := await asyncio.wait_for(self._look_up(repo, name), _PATIENCE):
                return found.id != repo.forge_id
        holder = await self._database.read(lambda tx: repo_named(tx, name))
        return holder is not None and holder.id != repo.id and repo.was_called(name) and not is_claimed(holder)

    async def check_next(self) -> float | None:
        """Makes a check that is due. Returns when to call again."""
        rows = await self._database.rows(_NEXT)
        if not rows or rows[0].check_at > self._clock.now():
            return rows[0].check_at if rows else None
        id, due = rows[0].id, rows[0].check_at
        again = None
        try:
            if not await self._check(id):
                again = self._clock.now() + _AFTER_DOUBT
        except (PassingFault, Refusal) as error:
            logger.warning("could not ask for a repo's id and name: %s", error)
            again = self._clock.now() + (_AFTER_FAULT if isinstance(error, PassingFault) else _AFTER_DOUBT)
        unchanged = repos.update().where(repos.c.id == id, repos.c.check_at == due)
        await self._database.write(lambda tx: tx.execute(unchanged, {"check_at": again}))
        return self._clock.now()

    async def _check(self, id: int) -> bool:
        """Says whether the matter is settled."""
        rows = await self._database.rows(sa.select(repos).where(repos.c.id == id))
        if not rows or not self._forges.of(repo := Repo.from_row(rows[0])):
            return not rows
        heard = rows[0].heard_name if NAME.fullmatch(rows[0].heard_name or "") else None
        # The forge redirects an old name. Starting from a payload's name or id would let it choose the repo.
        old = await self._look_up(repo, repo.trusted_name)
        found = old if old and repo.forge_id in (None, old.id) else None
        new = await self._look_up(repo, heard) if heard and not found else None
        if new and repo.id_confirmed and new.id == repo.forge_id:
            found = new

        def store(tx: Transaction) -> bool:
            now = repo_by_id(tx, id)
            if now is None or (now.forge_id, now.trusted_name) != (repo.forge_id, repo.trusted_name):
                if now:
                    self.check_soon(tx, now)
            elif found and NAME.fullmatch(found.name):
                self.names.confirm(tx, now, found.id, found.name)
                return True
            elif heard and not new and not (old and not now.id_confirmed):
                self.names.claim(tx, now, heard)  # The service's token sees no such repo, so it can harm none.
            elif is_claimed(now) or (old and now.id_confirmed):
                self.names.evict(tx, now)
            return False

        return await self._database.write(store)

    async def _look_up(self, repo: Repo, name: str) -> Identity | None:
        forge = self._forges.of(replace(repo, name=name))
        with suppress(NotFound):
            return await forge.identify() if forge else None
        return None
