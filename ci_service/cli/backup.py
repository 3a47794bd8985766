"""`dynwf backup` and `dynwf restore`."""

import asyncio
from collections.abc import Coroutine
from contextlib import closing
from pathlib import Path
from typing import Any

import sqlalchemy as sa

import ci_service.service.wiring  # noqa: F401 (it imports every table)
from ci_service.cli.output import note, say
from ci_service.database import Database
from ci_service.errors import SetupError
from ci_service.operations.backup.container import open_checked
from ci_service.operations.backup.restoring import Restore
from ci_service.operations.backup.taking import take_backup
from ci_service.settings import Settings
from ci_service.workspaces.git.mirror import configure_git

_SHOWN = 20


def backup(settings: Settings, file: Path) -> None:
    _run(_backup(settings, file), f"could not write {file}")


def restore(settings: Settings, file: Path, key_file: Path | None, *, resume: bool) -> None:
    _run(_restore(settings, file, key_file, resume), "nothing was restored")


def _run(work: Coroutine[Any, Any, None], failure: str) -> None:
    configure_git()
    try:
        asyncio.run(work)
    except OSError as error:
        raise SetupError(f"{failure}: {error}") from None
    except sa.exc.DBAPIError as error:
        raise SetupError(f"{failure}, since the database failed: {error.orig}") from None


async def _backup(settings: Settings, file: Path) -> None:
    if not settings.database_url and not (settings.data / "dynwf.db").exists():
        raise SetupError(
            f"{settings.data} holds no database; give --data the service's folder, or set DYNWF_DATABASE_URL"
        )
    with closing(Database(settings.database)) as database:
        taken = await take_backup(settings, database, file)
    say(f"Wrote {file}: {file.stat().st_size:,} bytes. Layers, cache entries and artifacts: {taken.folders:,}.")
    where = "DYNWF_SECRET_KEY" if settings.secret_key or not (key := settings.data / "secret-key").exists() else key
    say(f"It does not hold the secret key, and cannot be restored without it. Keep a copy of {where} apart from it.")
    if taken.absent_commits:
        note(
            f"{taken.absent_commits} commits of unfinished runs are not on this machine; a restore needs their origin."
        )
    if taken.lost:
        note(f"{len(taken.lost)} folders that the database names were gone already: {', '.join(taken.lost[:_SHOWN])}")


async def _restore(settings: Settings, file: Path, key_file: Path | None, resume: bool) -> None:
    if (key_file is None) == (settings.secret_key is None):
        raise SetupError(
            "a backup does not hold the secret key: give either --key-file with the old data folder's `secret-key`, "
            "or DYNWF_SECRET_KEY"
        )
    files = {"secret-key": key_file.read_text("utf-8-sig", "replace").strip()} if key_file else {}
    with open_checked(file) as reader:
        restore = Restore(settings, reader)
        restore.check_key(settings.secret_key.get_secret_value() if settings.secret_key else files["secret-key"])
        if digest := restore.manifest.admin_token_digest:
            files["admin-token.sha256"] = digest
        paused = await restore.run(files, hold=not resume)
    say(f"Restored the backup of {restore.manifest.taken_at}.")
    if settings.secret_key or settings.database_url:
        say("Start the service, and any worker, with the same key in DYNWF_SECRET_KEY.")
    if not resume:
        say("It knows of no later deploy: check before you approve a waiting run.")
    if paused:
        say(
            "These runs were under way and may have deployed since, so they are paused until you resume or cancel them:"
        )
        for run_id in paused:
            say(f"  {run_id}")
