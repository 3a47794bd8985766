"""`self.env.artifacts`."""

import re
import secrets

from ci_service.ci.builds import BuildRecord
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import exposed
from ci_service.errors import Invalid
from ci_service.workspaces.mirror import Origin
from ci_service.workspaces.store import Workspaces
from dynwf import Workspace

SHA = re.compile(r"[0-9a-f]{40}")


class Artifacts:
    def __init__(self, build: BuildRecord, workspaces: Workspaces, origin: Origin) -> None:
        self._build, self._workspaces, self._origin = build, workspaces, origin

    @exposed
    async def fork(self, attempt: Attempt, repo: str, *, sha: str) -> Workspace:
        """Only names the workspace. Its files are put together for each command."""
        build = self._build
        build.check_repo(repo)
        if not SHA.fullmatch(sha):
            raise Invalid(f"sha must be a commit's 40 hex digits, such as `change.sha`, not {sha!r:.80}")
        if sha != build.sha:
            sha = (await self._workspaces.mirror(build.repo.id).commit(self._origin, sha)).sha
        return Workspace(secrets.token_hex(4), build.repo.name, sha)
