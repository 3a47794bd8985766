"""Unpacks artifacts. tarfile's own filters would do, but the Python of Debian 12 is older than they are."""

import os
import shutil
import tarfile
from pathlib import Path
from typing import Any

from ci_service.cli.remote.files import replacing, writing
from ci_service.errors import Refusal


def unpack(stream: Any, folder: Path) -> list[Path]:
    """Returns the files and links that it wrote."""
    root, written = Path(os.path.realpath(folder)), []
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=64 * 1024) as archive:
            for member in archive:
                path = root / member.name
                _check_inside(path if member.isdir() else path.parent, root, member.name)
                with writing(path):
                    if member.isdir():
                        path.mkdir(parents=True, exist_ok=True)
                        continue
                    if member.issym():
                        _check_inside(path.parent / member.linkname, root, member.name)
                        path.parent.mkdir(parents=True, exist_ok=True)
                        path.unlink(missing_ok=True)
                        path.symlink_to(member.linkname)
                    elif member.isfile() and (content := archive.extractfile(member)):
                        with replacing(path, member.mode & 0o777 | 0o600) as file:
                            shutil.copyfileobj(content, file)
                    else:
                        raise Refusal(f"{member.name!r} is not a file, a folder or a link")
                written.append(folder / member.name)
    except tarfile.TarError as error:
        raise Refusal(f"the artifacts' archive is broken: {error}") from None
    return written


def _check_inside(path: Path, root: Path, name: str) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(root):
        raise Refusal(f"{name!r} leads outside {root}, so it was not written")
