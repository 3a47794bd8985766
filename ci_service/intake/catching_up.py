"""GitHub never delivers twice by itself. This fetches what the service missed, and what the App reaches now."""

import logging
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from ci_service.ci.repos.store import Repo, Repos, repo_by_id
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.errors import Malformed, NotFound, Refusal
from ci_service.forges.deliveries import GitHubDelivery
from ci_service.forges.events import ForgeRepo, Installation
from ci_service.forges.forges import Forges
from ci_service.forges.payloads import seconds
from ci_service.forges.rest import Auth, readable
from ci_service.intake import delivery_log
from ci_service.intake.github_app import stored_app
from ci_service.intake.installations import Installations
from ci_service.intake.receiving import Receiver
from ci_service.intake.tables import catch_ups
from dynwf.errors import PassingFault

logger = logging.getLogger(__name__)

_INTERVAL, _AFTER_FAULT = 900, 60
# A round costs two requests for each repo, so with many repos the rounds are further apart.
_SECONDS_PER_REPO = 10
# An attempt is listed only once it has ended, so it can appear behind newer ones.
_OVERLAP = 120


@dataclass(frozen=True)
class _Hook:
    path: str
    auth: Auth
    repo_id: int | None
    since: float


class CatchUp:
    def __init__(
        self, engine: Engine, repos: Repos, forges: Forges, receiver: Receiver, installations: Installations
    ) -> None:
        self._database, self._clock, self._repos, self._github = engine.database, engine.clock, repos, forges.github
        self._receiver, self._installations = receiver, installations
        self._public_url = engine.settings.public_url

    async def for_app(self) -> float | None:
        """Returns when to call again."""
        if (app := await self._database.read(stored_app)) is None:
            return None
        # Deliveries first: they register a repo as of their own time, so that its missed pushes count.
        hook = _Hook("/app/hook/deliveries", self._github.as_app(), None, app.created_at)
        done = await _tried(self._run_missed(hook)) and await _tried(self._match_installations())
        return self._clock.now() + (_INTERVAL if done else _AFTER_FAULT)

    async def for_hooks(self) -> float | None:
        """Returns when to call again."""
        if (token := self._github.token) is None:
            return None
        repos = [repo for repo in await self._repos.all() if repo.forge == "github" and not repo.installation_id]
        done = all([await _tried(self._for_repo(repo, token)) for repo in repos if repo.name == repo.trusted_name])
        return self._clock.now() + max(_INTERVAL if done else _AFTER_FAULT, _SECONDS_PER_REPO * len(repos))

    async def _for_repo(self, repo: Repo, token: Auth) -> None:
        hooks = f"/repos/{repo.name}/hooks"
        with suppress(Refusal):  # Only a token with the rights of the repo's admin may list them.
            for id in [hook["id"] async for hook in self._github.items(hooks, token) if self._is_ours(hook)]:
                await self._run_missed(_Hook(f"{hooks}/{int(id)}/deliveries", token, repo.id, repo.created_at))

    def _is_ours(self, hook: Any) -> bool:
        url = hook.get("config", {}).get("url", "").rstrip("/")
        return bool(url.endswith(f"{self._public_url or ''}/webhooks/github") and hook.get("active", True))

    async def _run_missed(self, hook: _Hook) -> None:
        key = f"{hook.repo_id} {hook.path.rsplit('/', 2)[1]}"  # Without the repo's name, which can change.
        marks = await self._database.rows(sa.select(catch_ups.c.done_until).where(catch_ups.c.hook == key))
        since = max([int(hook.since), *(mark.done_until - _OVERLAP for mark in marks)])
        attempts = []
        async for attempt in self._github.items(hook.path, hook.auth):
            if (at := seconds(attempt["delivered_at"]) or 0) < since:
                break
            attempts.append((at, int(attempt["id"]), attempt["guid"], attempt["status_code"]))
        if not attempts:
            return
        arrived = {guid for _, _, guid, status in attempts if 200 <= (status or 0) < 300}
        if any(guid not in arrived for _, _, guid, _ in attempts):
            arrived |= await self._database.read(lambda tx: delivery_log.guids(tx, hook.repo_id))
        for at, id, guid, _ in sorted(attempts):
            if guid not in arrived:
                arrived.add(guid)
                await self._run(hook, id, at)
        await self._database.write(partial(_mark, key, hook.repo_id, max(attempts)[0]))

    async def _run(self, hook: _Hook, id: int, at: float) -> None:
        with suppress(NotFound, Malformed):  # Too old by now, or with no payload.
            sent = await self._github.request("GET", f"{hook.path}/{id}", hook.auth)
            delivery = GitHubDelivery(sent["event"], sent["guid"], "", msgspec.json.encode(sent["request"]["payload"]))
            delivery.decode()
            await self._receiver.catch_up(delivery, hook.repo_id, at)

    async def _match_installations(self) -> None:
        asked_at, github = self._clock.now(), self._github
        listed = [each async for each in github.items("/app/installations", github.as_app())]
        for each in listed:
            id, account = int(each["id"]), (each["account"] or {}).get("login", "")
            try:
                await self._match(
                    Installation(id, account, "suspended" if each.get("suspended_at") else "active"), asked_at
                )
            except Refusal as error:  # As by one account's list of allowed addresses.
                logger.warning("could not list the App's repos on %s: %s", account, error)
        ids = {each["id"] for each in listed}
        await self._database.write(lambda tx: self._installations.keep_only(tx, ids, asked_at))

    async def _match(self, news: Installation, asked_at: float) -> None:
        allowed = await self._database.read(partial(self._installations.would_allow, news=news))
        if allowed and news.state == "active":
            auth = self._github.as_installation(news.id)
            pages = self._github.items("/installation/repositories", auth, key="repositories")
            news = replace(news, added=[ForgeRepo(int(repo["id"]), repo["full_name"]) async for repo in pages])
        await self._database.write(partial(self._installations.match_forge, news=news, asked_at=asked_at))


async def _tried(work: Awaitable[None]) -> bool:
    """False if it is worth trying again soon."""
    try:
        with readable("GitHub"):
            await work
    except (PassingFault, Refusal) as error:
        logger.warning("could not catch up with GitHub: %s", error)
        return isinstance(error, Refusal)
    return True


def _mark(key: str, repo_id: int | None, until: float, tx: Transaction) -> None:
    tx.execute(catch_ups.delete().where(catch_ups.c.hook == key))
    if repo_id is None or repo_by_id(tx, repo_id):
        tx.execute(catch_ups.insert(), {"hook": key, "repo_id": repo_id, "done_until": until})
