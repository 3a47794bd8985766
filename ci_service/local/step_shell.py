"""Opens the files that a step left. It changes neither the database nor any layer, so a service may be using them."""

import os
import secrets
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord, find_build
from ci_service.ci.commands.step_files import checkout_of
from ci_service.database import Database, Transaction
from ci_service.engine.steps import Step
from ci_service.engine.tables import Status, runs, steps
from ci_service.errors import Conflict, Invalid, NotFound, SetupError
from ci_service.sandboxes.backend import Command, Limits, Mount, Running
from ci_service.sandboxes.bubblewrap import Bubblewrap
from ci_service.settings import Settings
from ci_service.threads import in_thread
from ci_service.workspaces.commits.checkout import Checkout
from ci_service.workspaces.commits.worktree import RecentRepos, Worktree
from ci_service.workspaces.disk import Owner, remove_tree
from ci_service.workspaces.git.mirror import configure_git, read_refs
from ci_service.workspaces.layers import squashing
from ci_service.workspaces.layers.stacks import Stacks, own_layers


@dataclass(frozen=True)
class LeftFiles:
    build: BuildRecord
    step: str
    command: dict[str, Any]
    stack: Sequence[str]

    @property
    def command_line(self) -> str:
        argv = self.command["argv"]
        return argv if isinstance(argv, str) else shlex.join(argv)


async def find_files(settings: Settings, run: str | None, step: str | None) -> LeftFiles:
    """By default, of the newest run's first failed step."""
    try:
        if isinstance(settings.database, Path):
            settings.database.stat()
    except OSError as error:
        where = f"{settings.data} ({error.strerror})"
        raise NotFound(f"no runs can be read in {where}; for a service's, give --data") from None
    with closing(Database(settings.database)) as database:
        try:
            return await database.read(lambda tx: _find(tx, run, step))
        except sa.exc.OperationalError as error:
            raise SetupError(f"cannot use the database: {error.orig}") from None


def _find(tx: Transaction, run: str | None, name: str | None) -> LeftFiles:
    newest = sa.select(runs.c.id, runs.c.files_expired).order_by(runs.c.id.desc()).limit(2 if run else 1)
    found = tx.execute(newest.where(runs.c.id.endswith(run or "", autoescape=True))).all()
    if len(found) != 1 or (build := find_build(tx, found[0].id)) is None:
        raise NotFound(f"several runs end in {run!r}" if found[1:] else f"there is no CI run {run or 'yet'}")
    if found[0].files_expired:
        raise Conflict("the run's files have expired (DYNWF_KEEP_FILES_DAYS)")
    rows = tx.execute(sa.select(steps).filter_by(run_id=build.run_id, discarded=False).order_by(steps.c.number))
    every = {step.number: step for step in map(Step.from_row, rows)}
    for step in every.values():
        own = tuple(every[number] for number in step.after)
        step.parents = own if step.beside is None else every[step.beside].parents
    ran = [step for step in every.values() if step.command and step.status != Status.RUNNING]
    chosen = [step for step in ran if step.name == name] or [step for step in ran if str(step.number) == name]
    failed = [step for step in (chosen if name else ran) if step.status == Status.ERRORED or step.allowed_failure]
    if not (failed or chosen):
        problem = f"no step {name!r} has run a command" if name else "no command failed"
        raise Invalid(f"{problem} in run {build.run_id}; choose from: {', '.join(step.name for step in ran) or 'none'}")
    step = (failed or chosen[-1:])[0]
    left = step.layers if step.status == Status.COMPLETE else step.failed_layers
    return LeftFiles(build, step.name, step.command or {}, [*Stacks().before(step), *left])


@asynccontextmanager
async def opened(
    settings: Settings, files: LeftFiles, argv: Sequence[str], env: dict[str, str], streams: Sequence[int]
) -> AsyncIterator[Running]:
    """Runs a command there, with the step's variables but for its secrets. What it writes is thrown away."""
    work, folder = settings.data / "work", f"shells/{os.getpid()}-{secrets.token_hex(4)}"
    build, last, sandbox = files.build, files.command, Bubblewrap(settings, work)
    try:
        checkout, owner = checkout_of(build, last["workspace"], last["sha"]), Owner.of_commands(settings.sandbox_uid)
        mirror = work / f"repos/{checkout.repo_id}/mirror"
        await in_thread(lambda: _make_folder(work, folder, owner))
        if settings.blob_url:
            from ci_service.local.shell_fetching import fetch_commit, fetch_layers

            await fetch_layers(settings, own_layers(files.stack, checkout.folder))
            mirror = await fetch_commit(settings, build, checkout.sha, mirror, work / folder / "fetched")
        mount = await in_thread(lambda: _put_together(checkout, files.stack, mirror, work, folder, owner))
        limits = Limits(settings.command_memory_bytes, settings.command_processes, settings.max_log_bytes)
        env = {"DYNWF_RUN_ID": build.run_id, "DYNWF_SHA": last["sha"], "DYNWF_REF": build.ref, **last["env"], **env}
        command = Command(argv, env, limits, last["cwd"], last["network"], tools=last.get("tools", {}))
        yield await sandbox.start(command, mount, streams)
    finally:
        await sandbox.remove(folder)
        await sandbox.close()
        await in_thread(lambda: remove_tree(work / folder))


def _make_folder(work: Path, folder: str, owner: Owner) -> None:
    configure_git()
    os.umask(0o022)
    (work / "shells").mkdir(parents=True, exist_ok=True)
    for other in (work / "shells").iterdir():
        if not psutil.pid_exists(int(other.name.partition("-")[0])):
            remove_tree(other)
    for part in ("", "upper", "work", "tmp"):
        owner.make_folder(work / folder / part)


def _put_together(
    checkout: Checkout, stack: Sequence[str], mirror: Path, work: Path, folder: str, owner: Owner
) -> Mount:
    """On a base of its own, since the service would not know to keep one of its own still."""
    layers = [work / layer for layer in own_layers(stack, checkout.folder)]
    if not all(layer.is_dir() for layer in layers):
        raise Conflict("some of the step's files are gone from the data folder")
    base = [work / folder / "base", work / folder / "refs"]
    Worktree(base[0], mirror, owner, RecentRepos()).create(checkout.sha)
    checkout.write(base[1], owner, read_refs(mirror))
    mounted = [str(layer.relative_to(work)) for layer in (*base, *squashing.fit(base, layers, owner))]
    return Mount(mounted, folder, f"{mirror.relative_to(work)}/objects")
