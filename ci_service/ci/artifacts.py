"""`self.env.artifacts`."""

import re

from ci_service.ci.builds import BuildRecord
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import exposed
from ci_service.errors import Invalid
from ci_service.sandboxes.backend import GIT_OBJECTS
from ci_service.workspaces.mirror import Origin
from ci_service.workspaces.store import Workspaces
from dynwf import Workspace

SHA = re.compile(r"[0-9a-f]{40}")


class Artifacts:
    def __init__(self, build: BuildRecord, workspaces: Workspaces, origin: Origin) -> None:
        self._build, self._workspaces, self._origin = build, workspaces, origin

    @exposed
    async def fork(self, attempt: Attempt, repo: str, *, sha: str) -> Workspace:
        build, branch = self._build, None
        build.check_repo(repo)
        if not SHA.fullmatch(sha):
            raise Invalid(f"sha must be a commit's 40 hex digits, such as `change.sha`, not {sha!r:.80}")
        if sha != build.sha:
            sha = (await self._workspaces.mirror(build.repo.id).commit(self._origin, sha)).sha
        elif build.ref.startswith("refs/heads/"):
            branch = build.ref.removeprefix("refs/heads/")
        workspace = await self._workspaces.fork(
            build.repo.id, build.run_id, sha=sha, branch=branch, url=self._origin.url, objects=GIT_OBJECTS
        )
        return Workspace(workspace, build.repo.name, sha)
