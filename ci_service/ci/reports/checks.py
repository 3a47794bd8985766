"""A run's check on GitHub. Buttons show only on a completed check, so a run that goes on gets a new one."""

import hashlib
from contextlib import suppress
from typing import Any

from ci_service.ci.reports.check_output import Details, check_fields
from ci_service.ci.reports.outbox import Letter
from ci_service.ci.reports.standing import Phase, Standing
from ci_service.errors import NotFound
from ci_service.forges.repos import InstalledRepo

# Seconds after a check begins. With its start, its end, and the tokens for these and for a fetch: 10 requests at most.
_REFRESHES = (10, 60, 300, 1200)
_LAST_REFRESH = 1800


class Check:
    """The letter's progress holds the newest check's `id`, whether it is `open`, and what it has `shown`.

    `unsure` describes a request whose answer has not come. Repeating that could add a check, or double annotations.
    """

    def __init__(self, repo: InstalledRepo, letter: Letter, name: str, sha: str, url: str | None) -> None:
        self._repo, self._letter, self._progress = repo, letter, letter.progress
        self._name, self._sha, self._url = name, sha, url

    async def show(self, standing: Standing, details: Details, now: float, *, is_overtaken: bool) -> float | None:
        """Returns when to look again. An overtaken run only ends its open check: a new one would hide a newer run's."""
        progress, fields = self._progress, check_fields(standing, details)
        if progress.get("unsure"):
            await self._find_out()
        if is_overtaken and not progress.get("open"):
            return None
        running = standing.phase == Phase.RUNNING
        generation = progress.get("generation") if details.generation is None else details.generation
        shown = [generation, standing.phase, standing.text, *(request.ticket for request in details.requests[:1])]
        digest = hashlib.sha256(fields["output"]["summary"].encode()).hexdigest()
        age = now - progress.get("began", now)
        refresh = running and progress.get("refresh_at", now) <= now and age < _LAST_REFRESH
        if shown != progress.get("shown") or (refresh and digest != progress.get("digest")):
            await self._tell(fields, {"shown": shown, "open": running, "digest": digest, "generation": generation}, now)
        if not running:
            return None
        due = [progress["began"] + seconds for seconds in _REFRESHES if progress["began"] + seconds > now]
        progress["refresh_at"] = due[0] if due else progress["began"] + _LAST_REFRESH
        return due[0] if due else None

    async def _tell(self, fields: dict[str, Any], then: dict[str, Any], now: float) -> None:
        progress = self._progress
        if progress.get("open"):
            with suppress(NotFound):
                if not then["open"]:
                    await self._doubt(then)
                await self._repo.request("PATCH", f"/check-runs/{progress['id']}", fields)
                progress.update(then, unsure=None)
                return
            progress["open"] = False
        then = {**then, "began": now}
        await self._doubt(then)
        about = {"name": self._name, "head_sha": self._sha, "external_id": self._letter.run_id}
        link = {"details_url": self._url} if self._url else {}
        progress.update(then, id=await self._repo.create("/check-runs", about | link | fields), unsure=None)

    async def _doubt(self, then: dict[str, Any]) -> None:
        self._progress["unsure"] = then
        await self._letter.save()

    async def _find_out(self) -> None:
        progress, app = self._progress, self._repo.github.app
        query: dict[str, str | int] = {"check_name": self._name, "filter": "all", **({"app_id": app.id} if app else {})}
        known = progress.get("id", 0)
        async for check in self._repo.items(f"/commits/{self._sha}/check-runs", query, "check_runs"):
            if progress.get("open"):
                arrived = check["id"] == known and check["status"] == "completed"
            else:
                arrived = check["id"] > known and check.get("external_id") == self._letter.run_id
            if arrived:
                progress.update(progress["unsure"], id=check["id"])
                break
        progress["unsure"] = None
