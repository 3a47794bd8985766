"""What happens once, before a run's code: it is skipped or not, ends older runs, and learns what has changed."""

from collections import deque
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord, update_build
from ci_service.ci.sources import NO_PIPELINE, Sources
from ci_service.ci.triggers.changes import changed_paths
from ci_service.ci.triggers.declarations import Declarations
from ci_service.ci.triggers.filters import filtered_out, skip_marker
from ci_service.ci.triggers.holds import Holds
from ci_service.ci.triggers.schedules import Schedules
from ci_service.ci.triggers.superseding import Superseding
from ci_service.database import Database, Transaction
from ci_service.dynamic.loader import LoadedCode
from ci_service.engine.protocol import RunFailed
from ci_service.engine.stretch import Stretch
from ci_service.workspaces.git.history import History, subject_of
from ci_service.workspaces.git.mirror import Commit, Mirror
from ci_service.workspaces.git.origin import Origin

_PRINTS_KEPT = 100


class Admission:
    def __init__(
        self, database: Database, sources: Sources, holds: Holds, superseding: Superseding, schedules: Schedules
    ) -> None:
        self._database, self._sources, self._holds = database, sources, holds
        self._superseding, self._schedules = superseding, schedules

    async def hold(self, build: BuildRecord, stretch: Stretch, mirror: Mirror) -> BuildRecord:
        """Returns only once a maintainer has approved the fork's commit."""
        if build.supersedable is None:
            build = await self._record(replace(build, supersedable=True), None, History(mirror.path))
        else:
            await self._supersede_again(build, stretch, History(mirror.path))
        await stretch.park_until(lambda tx: self._holds.until(tx, build.run_id))
        return build

    async def admit(
        self, build: BuildRecord, stretch: Stretch, mirror: Mirror, origin: Origin, commit: Commit
    ) -> tuple[BuildRecord, LoadedCode | None]:
        code, history = await self._sources.code(build.repo, commit.sha), History(mirror.path)
        if build.facts is not None:
            await self._supersede_again(build, stretch, history)
            return build, code
        declared, broken, printed = Declarations(), None, deque[str](maxlen=_PRINTS_KEPT)
        try:
            declared = await self._sources.declarations(build.repo, code, printed.append) if code else declared
        except RunFailed as error:
            broken = error
        skip_reason = skip_marker(build, commit.message) if code else NO_PIPELINE
        wanted = code and not (broken or skip_reason) and code.mentions(b"changed")  # A diff costs milliseconds.
        changed = await changed_paths(self._database, build, mirror, origin) if wanted else None
        await self._schedules.follow(build, None if broken else declared.schedules, history)
        choice = declared.cancel_superseded
        build = replace(
            build,
            subject=build.subject or subject_of(commit.message),
            skip_reason=skip_reason,
            supersedable=build.trigger == "pull_request" if choice is None else choice,
            facts=None if broken and not skip_reason else {"inputs": declared.defaults, "changed": changed},
        )
        build = await self._record(build, None if broken else declared, history)
        if broken and not build.skip_reason:
            stretch.log("".join(printed))
            raise broken
        return build, code

    async def _supersede_again(self, build: BuildRecord, stretch: Stretch, history: History) -> None:
        """A crash may have come between its record and the end of the older runs."""
        if stretch.is_at_the_start and not (build.parent or build.skip_reason):
            rivals = await self._database.read(lambda tx: self._superseding.rivals(tx, build))
            await self._superseding.settle(build, rivals, history)

    async def _record(self, build: BuildRecord, declared: Declarations | None, history: History) -> BuildRecord:
        def store(tx: Transaction) -> tuple[str | None, list[sa.Row[Any]]]:
            reason = build.skip_reason or (filtered_out(tx, build, declared) if declared else None)
            learnt = {"subject": build.subject, "supersedable": build.supersedable, "facts": build.facts}
            update_build(tx, build.run_id, skip_reason=reason, **learnt)
            return reason, [] if reason else self._superseding.rivals(tx, build)

        skip_reason, rivals = await self._database.write(store)
        await self._superseding.settle(build, rivals, history)
        return replace(build, skip_reason=skip_reason)
