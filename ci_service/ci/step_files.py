"""The files that an attempt sees at this moment."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ci_service.ci.builds import BuildRecord
from ci_service.engine.attempt import Attempt
from ci_service.engine.steps import Step
from ci_service.errors import Invalid
from ci_service.sandboxes.backend import GIT_OBJECTS
from ci_service.workspaces.checkout import Checkout
from ci_service.workspaces.files import Files
from ci_service.workspaces.stacks import Stack, Stacks
from ci_service.workspaces.store import Workspaces
from dynwf import Workspace

_WORKSPACE = re.compile(r"[0-9a-f]{8} [0-9a-f]{40}")


def checkout_of(build: BuildRecord, workspace: str, sha: str) -> Checkout:
    on_branch = sha == build.sha and build.ref.startswith("refs/heads/")
    branch = build.ref.removeprefix("refs/heads/") if on_branch else None
    return Checkout(build.repo.id, build.run_id, workspace, sha, branch, build.repo.clone_url, GIT_OBJECTS)


class StepFiles:
    def __init__(self, build: BuildRecord, workspaces: Workspaces) -> None:
        self._build, self._workspaces = build, workspaces
        self._stacks = Stacks()
        self._conflicts: dict[tuple[Step, ...], list[str]] = {}

    def stack(self, attempt: Attempt) -> Stack:
        return self._stacks.before(attempt.step) + tuple(attempt.layers)

    def checkout(self, ws: Workspace) -> Checkout:
        if not _WORKSPACE.fullmatch(f"{ws.id} {ws.sha}"):
            raise Invalid("the workspace must come from self.env.artifacts.fork")
        return checkout_of(self._build, ws.id, ws.sha)

    @asynccontextmanager
    async def open(self, attempt: Attempt, ws: Workspace) -> AsyncIterator[Files]:
        async with self._workspaces.reading(self.checkout(ws), self.stack(attempt)) as files:
            yield files

    async def conflicts(self, step: Step) -> list[str]:
        if (parents := tuple(step.parents)) not in self._conflicts:
            branches = [
                tuple(layer for layer in stack if layer.startswith("runs/")) for stack in self._stacks.branches(step)
            ]
            self._conflicts[parents] = await self._workspaces.conflicts(branches)
        return self._conflicts[parents]
