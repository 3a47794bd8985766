"""The files that an attempt sees at this moment."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from ci_service.ci.builds import BuildRecord
from ci_service.ci.run_commits import RunCommits
from ci_service.engine.attempt import Attempt
from ci_service.engine.steps import Step
from ci_service.errors import Invalid
from ci_service.sandboxes.backend import GIT_OBJECTS
from ci_service.workspaces.commits.checkout import Checkout
from ci_service.workspaces.layers.files import Files
from ci_service.workspaces.layers.stacks import Stack, Stacks, is_tracked, own_layers
from ci_service.workspaces.store import Workspaces
from dynwf import Workspace

_WORKSPACE = re.compile(r"[0-9a-f]{8} [0-9a-f]{40}")


def checkout_of(build: BuildRecord, workspace: str, sha: str) -> Checkout:
    on_branch = sha == build.sha and build.ref.startswith("refs/heads/")
    branch = build.ref.removeprefix("refs/heads/") if on_branch else None
    return Checkout(build.repo.id, build.run_id, workspace, sha, branch, build.repo.clone_url, GIT_OBJECTS)


class StepFiles:
    def __init__(self, build: BuildRecord, workspaces: Workspaces, commits: RunCommits | None = None) -> None:
        self._build, self._workspaces, self._commits = build, workspaces, commits
        self._stacks = Stacks()
        self._conflicts: dict[tuple[Step, ...], list[str]] = {}

    def stack(self, attempt: Attempt) -> Stack:
        return self._stacks.before(attempt.step) + tuple(attempt.layers)

    def checkout(self, ws: Workspace) -> Checkout:
        if not _WORKSPACE.fullmatch(f"{ws.id} {ws.sha}"):
            raise Invalid("the workspace must come from self.env.artifacts.fork")
        return checkout_of(self._build, ws.id, ws.sha)

    async def bring(self, attempt: Attempt, checkout: Checkout, stack: Sequence[str]) -> None:
        """Fetches what other machines have made of this workspace."""
        if self._workspaces.copies.shared and self._commits:
            layers = own_layers(stack, checkout.folder)
            await self._workspaces.copies.fetch(attempt, layers)
            await self._commits.bring(attempt, checkout, list(filter(is_tracked, layers)))

    @asynccontextmanager
    async def open(self, attempt: Attempt, ws: Workspace) -> AsyncIterator[Files]:
        checkout, stack = self.checkout(ws), self.stack(attempt)
        await self.bring(attempt, checkout, stack)
        async with self._workspaces.reading(checkout, stack) as files:
            yield files

    async def conflicts(self, step: Step) -> list[str]:
        if (parents := step.parents) not in self._conflicts:
            branches = [
                tuple(layer for layer in stack if layer.startswith("runs/")) for stack in self._stacks.branches(step)
            ]
            self._conflicts[parents] = await self._workspaces.conflicts(branches)
        return self._conflicts[parents]
