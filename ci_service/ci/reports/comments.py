"""`self.env.github`."""

import asyncio
from typing import Annotated
from weakref import WeakValueDictionary

from pydantic import Field

from ci_service.ci.builds import BuildRecord
from ci_service.ci.vault import Vault
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import exposed
from ci_service.errors import Invalid
from ci_service.forges.forges import Forges
from dynwf import PullRequest


class Comments:
    def __init__(self, forges: Forges, vault: Vault) -> None:
        self._forges, self._vault = forges, vault
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def keep(self, attempt: Attempt, build: BuildRecord, pr: int, key: str, body: str) -> None:
        if (forge := self._forges.of(build.repo)) is None:
            attempt.note(f"no DYNWF_GITHUB_TOKEN is set, so this comment on pull request #{pr} stays here:\n{body}")
            return
        # Nobody can guess the marker, so nobody can post it first and have their comment taken for ours.
        marker = f"<!-- dynwf {self._vault.fingerprint(f'{build.repo.id} {pr} {key}')} -->"
        async with self._locks.setdefault(marker, asyncio.Lock()):
            await forge.keep_comment(pr, marker, f"<sub>dynwf, for {build.sha}</sub>\n\n{body}")


class PullRequests:
    def __init__(self, build: BuildRecord, comments: Comments) -> None:
        self._build, self._comments = build, comments

    @exposed
    async def comment_on_pr(
        self,
        attempt: Attempt,
        repo: str,
        pr: PullRequest | Annotated[int, Field(gt=0)] | None,
        body: str,
        key: str = "default",
    ) -> None:
        self._build.check_repo(repo)
        if pr is None:
            raise Invalid("this run is not for a pull request; comment only `if change.pr:`")
        await self._comments.keep(attempt, self._build, pr if isinstance(pr, int) else pr.number, key, body)
