"""Brings what a shell needs of a step that ran on another machine."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, closing
from pathlib import Path

from ci_service.blobs.bucket import Bucket
from ci_service.ci.builds import BuildRecord
from ci_service.ci.repos.origins import Origins
from ci_service.ci.run_commits import RunCommits
from ci_service.clock import Clock
from ci_service.database import Database
from ci_service.errors import Unavailable
from ci_service.forges.forges import Forges
from ci_service.service.keys import unlock_vault
from ci_service.settings import Settings
from ci_service.workspaces.git.mirror import open_repository
from ci_service.workspaces.sharing.stored_copies import StoredCopies
from ci_service.workspaces.store import Workspaces
from dynwf import StepFailed


async def fetch_layers(settings: Settings, layers: Sequence[str]) -> None:
    async with _copies(settings) as copies:
        await copies.fetch(None, layers)


async def fetch_commit(settings: Settings, build: BuildRecord, sha: str, mirror: Path, spare: Path) -> Path:
    """Returns a mirror that has it: the service's, which only the service may change, or a new one in `spare`."""
    if mirror.exists() and sha in open_repository(mirror):
        return mirror
    async with AsyncExitStack() as stack:
        database, clock = stack.enter_context(closing(Database(settings.database))), Clock()
        workspaces = Workspaces(spare, settings.sandbox_uid, await stack.enter_async_context(_copies(settings)))
        forges = Forges(settings, clock, None)
        for part in (workspaces, forges):
            stack.push_async_callback(part.close)
        origins = Origins(await unlock_vault(settings, database, clock), forges, settings)
        try:
            await RunCommits(build, workspaces, origins.of(build.repo, from_fork=build.from_fork)).find(sha, build.ref)
        except StepFailed as error:
            raise Unavailable(str(error)) from None
        return workspaces.mirror(build.repo.id).path


def _copies(settings: Settings) -> AbstractAsyncContextManager[StoredCopies]:
    return aclosing(StoredCopies(Bucket(settings.blob_url or ""), settings))
