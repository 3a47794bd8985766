"""One test's repo: its settings, its script, and the events that start its runs."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa

from ci_service.ci.environments.rules import Environments, Rules
from ci_service.ci.sources import FOLDER, MAIN
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.tables import Status
from ci_service.forges.events import Build
from ci_service.testing.records import Result
from ci_service.testing.rig import Rig
from ci_service.testing.runs import Run
from ci_service.testing.script import Rule, Script
from ci_service.workspaces.layers.files import inside_ci
from dynwf import Change, Duration, PullRequest
from dynwf.change import Trigger
from dynwf.durations import to_seconds

START = datetime(2024, 1, 1, tzinfo=UTC)
_ACTOR, _MESSAGE = "developer", "A change"


class CI:
    """Use it in a `with` block, or through the `ci` fixture. Each call returns once the runs can only wait."""

    def __init__(self, rig: Rig, folder: Path | str, *, repo: str = "owner/name", default_branch: str = "main") -> None:
        self._rig, self._parts, self._database = rig, rig.parts, rig.parts.engine.database
        self._name, self._default_branch = repo, default_branch
        self._script = Script(Path(folder).resolve())
        self._made_up: set[str] = set()
        if not (path := self._script.folder / FOLDER / MAIN).is_file():
            raise FileNotFoundError(f"there is no pipeline at {path}")

    def __enter__(self) -> Self:
        if self._rig.in_use:
            raise RuntimeError("a Rig has one clock, so it serves one CI at a time")
        self._rig.call(self._open)
        self._rig.in_use = True
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        self.close()
        if failure is None:
            self.check_scripts()

    def close(self) -> None:
        self._rig.in_use = False
        self._rig.call(self._close)

    def check_scripts(self) -> None:
        """Fails if a script has matched nothing."""
        __tracebackhide__ = True
        self._script.check()

    def script(self, step: str | None = None, *results: Result, command: str | None = None) -> None:
        """Gives the results, in turn, to the commands that match. Both patterns are globs. The last result repeats."""
        if not isinstance(step, str | None) or (step is None and command is None):
            raise TypeError('name a step or a command: script("test", ...) or script(None, ..., command="make *")')
        if not results or not all(isinstance(result, Result) for result in results):
            raise TypeError("a script is one Result or more, such as Result(exit_code=1)")
        self._script.rules.append(Rule(step, command, results))

    def file(self, path: str, text: str) -> None:
        """What `read_file` finds in the checkout, in place of the folder's own file."""
        self._script.files[inside_ci(path)] = text

    def secret(
        self, name: str, value: str | None = None, *, refs: list[str] | None = None, environment: str | None = None
    ) -> None:
        text = secrets.token_hex(16) if value is None else value
        self._rig.call(lambda: self._parts.secrets.put(self._name, name, text, refs, environment))

    def environment(
        self,
        name: str,
        *,
        refs: list[str] | None = None,
        approvers: Sequence[str] = (),
        required_approvals: int = 1,
        approval_timeout: Duration = "7 days",
    ) -> None:
        rules = Rules(refs, list(approvers), required_approvals, to_seconds(approval_timeout))
        self._rig.act(lambda: Environments(self._parts.engine).put(self._name, name, rules))

    def registry(self, host: str, *, refs: list[str] | None = None) -> None:
        """Lets runs on these refs push images there."""
        self._rig.call(lambda: self._parts.registries.put(self._name, host, "user", "password", refs))

    def allow_token(self, *write: str, refs: list[str] | None = None, environment: str | None = None) -> None:
        """Lets `github_token=` ask to write these, such as "contents"."""
        rules, name = self._parts.token_rules, f"rule-{secrets.token_hex(4)}"
        self._rig.call(lambda: rules.put(self._name, name, dict.fromkeys(write, "write"), refs, environment))

    def push(
        self,
        branch: str | None = None,
        *,
        changed: Sequence[str] | None = None,
        message: str = _MESSAGE,
        actor: str = _ACTOR,
    ) -> Run:
        """A new commit, by default on the default branch. Without `changed`, any path counts as changed."""
        branch = branch or self._default_branch
        ref = f"refs/heads/{branch}"
        if changed is not None:
            before = self._change("push", ref, self._mirror.head(ref), actor, branch=branch)
            self._rig.call(lambda: self._database.write(lambda tx: self._pretend_it_passed(tx, before)))
        sha = self._mirror.add_commit(ref, message, changed)
        return self._start(self._change("push", ref, sha, actor, branch=branch))

    def tag(self, name: str, *, message: str = _MESSAGE, actor: str = _ACTOR) -> Run:
        ref = f"refs/tags/{name}"
        return self._start(self._change("tag", ref, self._mirror.add_commit(ref, message, None), actor, tag=name))

    def pull_request(
        self,
        number: int = 1,
        *,
        branch: str = "feature",
        base: str | None = None,
        title: str = _MESSAGE,
        labels: Sequence[str] = (),
        draft: bool = False,
        from_fork: bool = False,
        changed: Sequence[str] | None = None,
        message: str = _MESSAGE,
        actor: str = _ACTOR,
    ) -> Run:
        """A new commit on the pull request with this number."""
        ref, base = f"refs/pull/{number}/head", base or self._default_branch
        base_sha = self._mirror.head(f"refs/heads/{base}")
        sha = self._mirror.add_commit(ref, message, changed, start=base_sha)
        pull = PullRequest(number, title, actor, draft, list(labels), from_fork, branch, base, base_sha)
        return self._start(self._change("pull_request", ref, sha, actor, pr=pull))

    def merge_group(self, *, changed: Sequence[str] | None = None, actor: str = _ACTOR) -> Run:
        ref = f"refs/heads/gh-readonly-queue/{self._default_branch}/{secrets.token_hex(4)}"
        base_sha, sha = self._mirror.head(ref), self._mirror.add_commit(ref, _MESSAGE, changed)
        return self._start(self._change("merge_group", ref, sha, actor), base_sha)

    def manual(self, inputs: Mapping[str, Any] | None = None, *, branch: str | None = None, actor: str = _ACTOR) -> Run:
        ref = f"refs/heads/{branch or self._default_branch}"
        self._mirror.add_commit(ref, _MESSAGE, None)
        id = self._rig.act(lambda: self._parts.manual_runs.start(self._name, ref, dict(inputs or {}), actor))
        return Run(self._rig, self._script, id)

    @property
    def runs(self) -> list[Run]:
        """Oldest first, with children and scheduled runs."""
        query = sa.select(builds.c.run_id).filter_by(repo_id=self._repo.id).order_by(builds.c.run_id)
        rows = self._rig.call(lambda: self._database.rows(query))
        return [Run(self._rig, self._script, row.run_id) for row in rows if row.run_id not in self._made_up]

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._parts.clock.now(), UTC)

    def advance(self, duration: Duration) -> None:
        until = self._parts.clock.now() + to_seconds(duration)
        self._rig.call(lambda: self._parts.timeline.advance(until))

    def _change(self, trigger: Trigger, ref: str, sha: str, actor: str, **more: Any) -> Change:
        return Change(trigger, self._name, sha, ref, self._default_branch, actor, **more)

    def _start(self, change: Change, base_sha: str | None = None) -> Run:
        build = Build(change, key="", base_sha=base_sha)
        id = self._rig.act(lambda: self._database.write(lambda tx: self._parts.triggers.start(tx, self._repo, build)))
        return Run(self._rig, self._script, id)

    def _pretend_it_passed(self, tx: Transaction, change: Change) -> None:
        """A push's changes count from its ref's last successful run, so a ref's first push needs one before it."""
        if not tx.execute(sa.select(builds).filter_by(repo_id=self._repo.id, ref=change.ref, trigger="push")).first():
            lifecycle, id = self._parts.engine.lifecycle, self._parts.triggers.start(tx, self._repo, Build(change, ""))
            for status in (Status.RUNNING, Status.COMPLETE):
                lifecycle.move(tx, lifecycle.lock(tx, id), status)
            self._made_up.add(id)

    async def _open(self) -> None:
        parts, default_ref = self._parts, f"refs/heads/{self._default_branch}"
        parts.clock.set(START.timestamp())
        self._mirror = parts.workspaces.new_mirror(secrets.token_hex(8), self._script.folder, default_ref)
        self._repo = await self._database.write(
            lambda tx: parts.repos.insert(tx, self._name, str(self._mirror.path), "unused", "github", parts.clock.now())
        )
        parts.workspaces.mirrors[self._repo.id], parts.scripts[self._repo.id] = self._mirror, self._script

    async def _close(self) -> None:
        while await self._database.write(lambda tx: self._parts.engine.delete_some(tx, self._repo.scope)):
            pass
        await self._parts.timeline.settle()
        await self._parts.repos.remove(self._name)
        del self._parts.scripts[self._repo.id]
