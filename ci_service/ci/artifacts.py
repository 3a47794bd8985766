"""`self.env.artifacts`."""

import hashlib
import re

from ci_service.ci.builds import BuildRecord
from ci_service.ci.run_commits import RunCommits
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import exposed
from ci_service.errors import Invalid
from ci_service.sandboxes.backend import GIT_OBJECTS
from ci_service.workspaces.commits.checkout import Checkout
from ci_service.workspaces.commits.forks import Fork
from ci_service.workspaces.git.origin import Origin
from ci_service.workspaces.git.pruning import Needs
from ci_service.workspaces.store import Workspaces
from dynwf import Workspace

SHA = re.compile(r"[0-9a-f]{40}")


class Artifacts:
    def __init__(self, build: BuildRecord, workspaces: Workspaces, origin: Origin, commits: RunCommits) -> None:
        self._build, self._workspaces, self._origin, self._commits = build, workspaces, origin, commits

    @exposed
    async def fork(self, attempt: Attempt, repo: str, *, sha: str, submodules: bool = True) -> Workspace:
        """The commit's own files are put together for each command. Only submodules and LFS files make a layer."""
        build, mirror = self._build, self._workspaces.mirror(self._build.repo.id)
        build.check_repo(repo)
        if not SHA.fullmatch(sha):
            raise Invalid(f"sha must be a commit's 40 hex digits, such as `change.sha`, not {sha!r:.80}")
        if sha != build.sha:
            sha = (await self._commits.find(sha, attempt=attempt)).sha
            await mirror.keep_with(build.sha, Needs(commits={sha}))
        self._commits.keep(sha)
        # The same after a crash, so that a command of this very step is found again.
        name = hashlib.sha256(attempt.lasting_name(f"fork{sha}").encode()).hexdigest()[:8]
        ws = Workspace(name, build.repo.name, sha)
        if not await mirror.is_plain(sha):
            layers = attempt.next_layers()
            checkout = Checkout(build.repo.id, build.run_id, ws.id, sha, None, build.repo.clone_url, GIT_OBJECTS)
            fork = Fork(mirror, checkout, self._workspaces.owner, kept_with=build.sha)
            if layer := await fork.make(self._origin, self._workspaces.work, submodules=submodules):
                await self._workspaces.copies.save(attempt, [layer])
                layers.append(layer)
        return ws
