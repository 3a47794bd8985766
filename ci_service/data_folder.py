"""One process at a time owns the folder that holds everything."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from ci_service.errors import SetupError, is_disk_full

_AS_GOOD_AS_FULL = 64 * 1024


@contextmanager
def own_data_folder(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "lock").exists() and any(entry.name != "lost+found" for entry in folder.iterdir()):
            raise SetupError(f"{folder} holds other files; give --data an empty or new folder")
        folder.chmod(0o700)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise SetupError(
            f"cannot use {folder} as the data folder: {error.strerror}; choose another with --data"
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another dynwf is using the data folder {folder}") from None
        try:
            yield
        except (SetupError, OSError, sa.exc.OperationalError) as error:
            # SQLite may call it an I/O error, and the sandbox's trial would blame the kind of file system.
            if is_disk_full(error) or shutil.disk_usage(folder).free < _AS_GOOD_AS_FULL:
                raise SetupError(f"the disk is full: make room for {folder}, and start again") from error
            raise
