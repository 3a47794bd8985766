"""`run_in_sandbox`: one command, on the files that its step should see, with the secrets that its run may have."""

import posixpath
import re
import shlex
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ci_service.ci.artifacts import SHA
from ci_service.ci.builds import BuildRecord
from ci_service.ci.secrets import SecretStore
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import exposed
from ci_service.engine.slots import FairSlots
from ci_service.engine.steps import Step
from ci_service.errors import Invalid
from ci_service.sandboxes.backend import GIT_OBJECTS, WORKSPACE, Backend, Command, CommandLost, Mount
from ci_service.sandboxes.capture import Capture
from ci_service.sandboxes.masking import Secrets
from ci_service.settings import Settings
from ci_service.workspaces.checkout import Checkout
from ci_service.workspaces.stacks import Stacks
from ci_service.workspaces.store import Workspaces
from dynwf import CommandFailed, CommandResult, Interrupted, Workspace

_WORKSPACE_ID = re.compile(r"[0-9a-f]{8}")
_RENAME_REFUSED = re.compile("EXDEV|cross-device link")


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    env: dict[Annotated[str, Field(pattern=r"^[^=]+$")], str] = {}
    cwd: str = "."
    ok_codes: list[int] = [0]
    check: bool = True
    secrets: list[str] = []
    network: bool = True
    grace: float = Field(10, ge=0, le=3600)


class Commands:
    def __init__(
        self,
        build: BuildRecord,
        workspaces: Workspaces,
        backend: Backend,
        secrets: SecretStore,
        slots: FairSlots,
        settings: Settings,
    ) -> None:
        self._build, self._workspaces, self._backend = build, workspaces, backend
        self._secrets, self._slots, self._settings = secrets, slots, settings
        self._stacks = Stacks()
        self._conflicts: dict[tuple[Step, ...], list[str]] = {}
        self._known_secrets: set[str] = set()
        self._masked: Secrets | None = None

    async def conflicts(self, step: Step) -> list[str]:
        if (parents := tuple(step.parents)) not in self._conflicts:
            self._conflicts[parents] = await self._workspaces.conflicts(self._stacks.branches(step))
        return self._conflicts[parents]

    @exposed
    async def run(self, attempt: Attempt, ws: Workspace, command: str | list[str], options: Options) -> CommandResult:
        build, checkout = self._build, self._checkout(ws)
        if not command:
            raise Invalid("the command is empty")
        stack = self._stacks.before(attempt.step) + tuple(attempt.layers)
        kept = attempt.next_layers()
        async with self._slot(attempt):
            secrets, masked = await self._secrets_for(options.secrets)
            env = {"DYNWF_RUN_ID": build.run_id, "DYNWF_SHA": ws.sha, "DYNWF_REF": build.ref, **options.env, **secrets}
            request = Command(command, env, _inside_workspace(options.cwd), options.network, options.grace)
            capture = Capture(masked, attempt.log, self._settings.max_log_bytes)
            async with self._workspaces.open(checkout, stack) as view:
                if secrets:
                    await attempt.mark_unsafe()
                mount, started = Mount(view.layers, view.scratch, view.git_objects), time.monotonic()
                try:
                    code = await self._backend.run(request, mount, capture.on_stdout, capture.on_stderr)
                except CommandLost as lost:
                    if attempt.step.unsafe:
                        raise Interrupted(f"{lost}; it had secrets, so check whether it took effect") from None
                    raise
                finally:
                    await capture.finish()
                duration, ok = time.monotonic() - started, code in options.ok_codes
                layers = await self._workspaces.seal(view)
        (kept if ok or not options.check else attempt.failed_layers).extend(layers)
        result = CommandResult(code, ok, capture.tail, duration, _stdout=capture.stdout)
        if not ok:
            _report_failure(attempt, command, result, check=options.check)
        return result

    def _checkout(self, ws: Workspace) -> Checkout:
        build = self._build
        if not (_WORKSPACE_ID.fullmatch(ws.id) and SHA.fullmatch(ws.sha)):
            raise Invalid("the workspace must come from self.env.artifacts.fork")
        on_branch = ws.sha == build.sha and build.ref.startswith("refs/heads/")
        branch = build.ref.removeprefix("refs/heads/") if on_branch else None
        return Checkout(build.repo.id, build.run_id, ws.id, ws.sha, branch, build.repo.clone_url, GIT_OBJECTS)

    @asynccontextmanager
    async def _slot(self, attempt: Attempt) -> AsyncIterator[None]:
        with attempt.queued():
            await self._slots.acquire(self._build.repo.scope)
        try:
            yield
        finally:
            self._slots.release(self._build.repo.scope)

    async def _secrets_for(self, names: list[str]) -> tuple[dict[str, str], Secrets]:
        if not names and self._masked:
            return {}, self._masked
        grant = await self._secrets.grant(self._build, names)
        if not (self._masked and self._known_secrets >= grant.to_mask):
            self._known_secrets |= grant.to_mask
            self._masked = Secrets(self._known_secrets)
        return grant.values, self._masked


def _inside_workspace(cwd: str) -> str:
    path = posixpath.normpath(posixpath.join(WORKSPACE, cwd))
    if not f"{path}/".startswith(f"{WORKSPACE}/"):
        raise Invalid(f"cwd must be a folder inside the workspace, not {cwd!r:.200}")
    return path


def _report_failure(attempt: Attempt, command: str | list[str], result: CommandResult, *, check: bool) -> None:
    text = " ".join((command if isinstance(command, str) else shlex.join(command)).split())
    message = f"`{text if len(text) <= 80 else text[:79] + '…'}` exited with code {result.exit_code}"
    if _RENAME_REFUSED.search(result.tail):
        attempt.note(
            "a folder from the commit or an earlier step cannot be renamed in place; use `mv`, which copies it"
        )
    if check:
        raise CommandFailed(message, result)
    attempt.note(f"{message}, an allowed failure")
