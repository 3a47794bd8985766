"""One repo's LFS objects. Each is checked before it gets its name, and never changes after."""

import hashlib
import os
import secrets
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from ci_service.errors import Invalid
from ci_service.threads import in_thread
from ci_service.workspaces.disk import Owner
from ci_service.workspaces.git.pointers import OBJECT_TIME, Pointer


class LfsStore:
    def __init__(self, folder: Path, owner: Owner) -> None:
        self._folder, self._owner = folder, owner

    def has(self, pointer: Pointer) -> bool:
        try:
            return (self._folder / pointer.oid).stat().st_size == pointer.size
        except FileNotFoundError:
            return False

    async def add(self, pointer: Pointer, chunks: AsyncIterator[bytes]) -> None:
        self._folder.mkdir(exist_ok=True)
        draft, digest, size = self._folder / f"{pointer.oid}.{secrets.token_hex(4)}", hashlib.sha256(), 0
        try:
            with open(draft, "xb") as file:

                def write() -> None:
                    digest.update(chunk)
                    file.write(chunk)

                def finish() -> None:
                    file.flush()
                    self._stamp(draft)
                    os.fsync(file.fileno())
                    draft.rename(self._folder / pointer.oid)

                async for chunk in chunks:
                    if (size := size + len(chunk)) > pointer.size:
                        break
                    await in_thread(write)
                if size != pointer.size:
                    raise Invalid(f"the origin's copy does not have the {pointer.size} bytes that the pointer names")
                if digest.hexdigest() != pointer.oid:
                    raise Invalid("the origin's copy does not have the SHA-256 that the pointer names")
                await in_thread(finish)
        finally:
            draft.unlink(missing_ok=True)

    def place(self, pointer: Pointer, target: Path, *, executable: bool) -> None:
        """Into a layer, where a command's write goes to a copy. It blocks."""
        source = self._folder / pointer.oid
        target.unlink(missing_ok=True)
        if not executable:
            try:
                return os.link(source, target)
            except OSError:
                pass  # The inode has as many links as the file system allows.
        shutil.copyfile(source, target)
        target.chmod(0o755 if executable else 0o644)
        self._stamp(target)

    def _stamp(self, path: Path) -> None:
        os.utime(path, (OBJECT_TIME, OBJECT_TIME))
        self._owner.give(path)
