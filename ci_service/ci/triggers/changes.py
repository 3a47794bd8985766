"""The paths behind `change.changed()`."""

import os

from ci_service.ci.builds import BuildRecord
from ci_service.ci.tables import builds
from ci_service.ci.triggers.order import ON_REF
from ci_service.database import Database
from ci_service.engine.tables import Status, runs
from ci_service.threads import in_thread
from ci_service.workspaces.git.history import History
from ci_service.workspaces.git.mirror import Mirror
from ci_service.workspaces.git.origin import Origin
from dynwf.errors import PassingFault

_CHARACTER_LIMIT = 256 * 1024
_LAST_SUCCESS = ON_REF.where(
    builds.c.trigger == "push", builds.c.skip_reason.is_(None), runs.c.status == Status.COMPLETE
).limit(1)


async def changed_paths(database: Database, build: BuildRecord, mirror: Mirror, origin: Origin) -> list[str] | None:
    """None if they are unknown, or too many to hand over."""
    if build.trigger == "push":
        rows = await database.rows(_LAST_SUCCESS, {"repo": build.repo.id, "on": build.ref})
        other = rows[0].sha if rows else None
    elif other := build.base_sha:
        try:
            await mirror.commit(origin, other)
        except PassingFault:
            return None
    if not other:
        return None

    def compare() -> list[str] | None:
        history = History(mirror.path)
        if build.trigger == "push":
            base = other if other == build.sha or history.descends(build.sha, other) else None
        else:
            base = history.merge_base(build.sha, other)
        if base is None:
            return None
        paths = mirror.changed_paths(base, build.sha)
        if paths is None or sum(map(len, paths)) > _CHARACTER_LIMIT:
            return None
        return [os.fsencode(path).decode(errors="replace") for path in paths]

    return await in_thread(compare)
