"""`self.env.github`."""

import asyncio
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from ci_service.ci.builds import BuildRecord, find_build
from ci_service.ci.reports.addressing import Addressee
from ci_service.ci.reports.outbox import Letter, Outbox
from ci_service.ci.secrets.vault import Vault
from ci_service.database import Database, Transaction
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import exposed
from ci_service.errors import Invalid
from ci_service.forges.forges import Forges
from ci_service.forges.repos import COMMENT_LIMIT
from ci_service.forges.texts import shortened
from dynwf import PullRequest

_PATIENCE_SECONDS = 1
"""So that, with a forge in good health, the comment is there when its step ends."""

_Order = tuple[float | None, str]


class Comments:
    def __init__(self, database: Database, outbox: Outbox, forges: Forges, vault: Vault) -> None:
        self._database, self._outbox, self._forges, self._vault = database, outbox, forges, vault
        outbox.register("comment", self._send)

    async def keep(self, attempt: Attempt, build: BuildRecord, pr: int, key: str, body: str) -> None:
        repo = Addressee.of(build.repo)
        if self._forges.of(repo) is None:
            attempt.note(
                f"the repo's forge has no token or App, so this comment on pull request #{pr} stays here:\n{body}"
            )
            return
        # Nobody can guess the marker, so nobody can post it first and have their comment taken for ours.
        mark = self._vault.fingerprint(f"{repo.id} {pr} {key}")
        text = shortened(f"<sub>dynwf, for {build.sha}</sub>\n\n{body}", COMMENT_LIMIT)

        def put(tx: Transaction) -> bool:
            order, before = _order(tx, build), self._outbox.facts(tx, f"comment {mark}")
            if before and _is_later(before["order"], order):
                if before["sha"] != build.sha:
                    return False
                order = before["order"]
            facts = {"repo": vars(repo), "pr": pr, "mark": mark, "sha": build.sha, "order": order, "text": text}
            self._outbox.put(tx, f"comment {mark}", repo.destination, build.run_id, facts)
            return True

        with self._outbox.watching(f"comment {mark}") as tried, suppress(TimeoutError):
            if await self._database.write(put):
                await asyncio.wait_for(tried.wait(), _PATIENCE_SECONDS)
            else:
                attempt.note(f"a newer commit's run has written this comment on pull request #{pr}, so it stays")

    async def _send(self, letter: Letter) -> None:
        facts, progress = letter.facts, letter.progress
        if forge := self._forges.of(await self._database.read(Addressee(**facts["repo"]).refreshed)):
            marker = f"<!-- dynwf {facts['mark']} -->"
            progress["id"] = await forge.keep_comment(facts["pr"], marker, facts["text"], progress.get("id"))


def _order(tx: Transaction, build: BuildRecord) -> _Order:
    """A child is as old as the run that the commit started."""
    while build.parent and (parent := find_build(tx, build.parent)):
        build = parent
    return build.happened_at, build.parent or build.run_id


def _is_later(one: _Order, other: _Order) -> bool:
    """By the forge's clock, since deliveries come out of order. Failing that by run id, which rises with time."""
    return (one[0], one[1]) > (other[0], other[1]) if one[0] and other[0] else one[1] > other[1]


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
        number = pr if isinstance(pr, int) else pr.number
        if type(number) is not int or number < 1:
            raise Invalid("a pull request's number is a whole number from 1")
        if self._build.from_fork and not self._build.ref.startswith(f"refs/pull/{number}/"):
            raise Invalid(f"a fork's run may comment only on its own pull request, not on #{number}")
        await self._comments.keep(attempt, self._build, number, key, body)
