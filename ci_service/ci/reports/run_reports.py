"""Keeps a commit's status or check in step with its run."""

from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord, find_build
from ci_service.ci.environments.approvals import open_requests
from ci_service.ci.reports.addressing import Addressee, run_url
from ci_service.ci.reports.check_output import Details, read_details
from ci_service.ci.reports.checks import Check
from ci_service.ci.reports.outbox import Letter, Outbox
from ci_service.ci.reports.standing import Phase, Standing, check_name, standing_of
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.tables import Status, runs
from ci_service.forges.forge import State
from ci_service.forges.forges import Forges

_SETTLE_SECONDS = 0.25
"""Keeps the work of reporting away from the start of a run's first command, and merges changes that come together."""
_PEEL_SECONDS = 2

_RUN = sa.select(*runs.c["id", "status", "error", "failed_step", "generation"]).where(runs.c.id == sa.bindparam("run"))
_STATES = {
    Phase.RUNNING: State.PENDING,
    Phase.ASKING: State.PENDING,
    Phase.PASSED: State.SUCCESS,
    Phase.SKIPPED: State.SUCCESS,
    Phase.FAILED: State.FAILURE,
    Phase.BROKEN: State.ERROR,
    Phase.CANCELLED: State.ERROR,
}


@dataclass(frozen=True)
class _Report:
    repo: Addressee
    sha: str | None
    """None while it may be a tag object."""
    standing: Standing
    details: Details
    is_active: bool = False
    is_overtaken: bool = False


class RunReports:
    def __init__(self, engine: Engine, outbox: Outbox, forges: Forges) -> None:
        self._engine, self._outbox, self._forges = engine, outbox, forges
        outbox.register("status", self._send)

    def changed(self, tx: Transaction, build: BuildRecord, standing: Standing) -> None:
        """`standing` is what gets sent if the run has been deleted by then."""
        name, repo = check_name(build), Addressee.of(build.repo)
        if self._forges.of(repo):
            facts = {"repo": vars(repo), "name": name, "sha": _commit(build), **vars(standing)}
            delay, keep = (
                (0, self._engine.settings.keep_runs_days * 86400) if standing.is_final else (_SETTLE_SECONDS, None)
            )
            self._outbox.put(
                tx, f"status {build.run_id}", repo.destination, build.run_id, facts, delay=delay, keep=keep
            )
        elif standing.is_final:
            why = "" if standing.phase in (Phase.FAILED, Phase.BROKEN) else f" ({standing.text})"
            self._engine.feed.note(tx, build.run_id, f"status {name}: {_STATES[standing.phase]}{why}")

    def _read(self, tx: Transaction, letter: Letter) -> _Report:
        facts = letter.facts
        if (build := find_build(tx, letter.run_id)) is None:
            last = Standing(Phase(facts["phase"]), facts["text"])
            standing = last if last.is_final else Standing(Phase.CANCELLED, "Deleted")
            return _Report(Addressee(**facts["repo"]).refreshed(tx), facts["sha"], standing, Details())
        run = tx.execute(_RUN, {"run": build.run_id}).one()
        requests = open_requests(tx, build.run_id, self._engine.clock.now())
        standing = standing_of(build, run.status, run.error, run.failed_step, asking=bool(requests))
        is_overtaken = not run.generation and _has_successor(tx, build)
        # A commit has one result of each name, and a skipped branch's must not cover that of one that was built.
        if standing.phase == Phase.SKIPPED and (built := _built_elsewhere(tx, build)):
            standing, is_overtaken = (built, is_overtaken) if built.is_final else (standing, True)
        report = _Report(Addressee.of(build.repo), _commit(build), standing, Details(), run.status == Status.RUNNING)
        if self._forges.installed(build.repo):
            report = replace(report, details=read_details(tx, run, standing, requests))
        return replace(report, is_overtaken=is_overtaken)

    async def _send(self, letter: Letter) -> float | None:
        report = await self._engine.database.read(lambda tx: self._read(tx, letter))
        now, url = self._engine.clock.now(), run_url(self._engine.settings, letter.run_id)
        if report.sha is None:
            return now + _PEEL_SECONDS if report.is_active else None
        name, standing, progress = letter.facts["name"], report.standing, letter.progress
        # A pending status must be ended by a status, even if the App has been installed since.
        if (app := self._forges.installed(report.repo)) and "status" not in progress:
            check = Check(app, letter, name, report.sha, url)
            return await check.show(standing, report.details, now, is_overtaken=report.is_overtaken)
        wanted: list[Any] = [_STATES[standing.phase], standing.text]
        if (forge := self._forges.of(report.repo)) and progress.get("status") != wanted and not report.is_overtaken:
            progress["status"] = None  # It may arrive though its answer is lost.
            await forge.set_status(report.sha, name, _STATES[standing.phase], standing.text, url)
            progress["status"] = wanted
        return None


def _commit(build: BuildRecord) -> str | None:
    return build.sha if build.sha_is_commit else None


def _built_elsewhere(tx: Transaction, build: BuildRecord) -> Standing | None:
    same = {"repo_id": build.repo.id, "sha": build.sha, "trigger": build.trigger, "skip_reason": None, "parent": None}
    newest = sa.select(builds.c.run_id).filter_by(**same).order_by(builds.c.run_id.desc()).limit(1)
    if (other := find_build(tx, tx.execute(newest).scalar() or "")) is None:
        return None
    run = tx.execute(_RUN, {"run": other.run_id}).one()
    return standing_of(other, run.status, run.error, run.failed_step)


def _has_successor(tx: Transaction, build: BuildRecord) -> bool:
    """The forge shows what it was told last, so a late word from this run would hide that of a newer one like it."""
    same = [builds.c[name] == getattr(build, name) for name in ("sha", "ref", "trigger")]
    newer = builds.c.repo_id == build.repo.id, builds.c.run_id > build.run_id, builds.c.parent.is_(None)
    return tx.execute(sa.select(builds.c.run_id).where(*same, *newer).limit(1)).first() is not None
