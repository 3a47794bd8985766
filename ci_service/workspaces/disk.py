"""Owning, flushing and removing files. All of it blocks."""

import ctypes
import os
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

# Past this many files, one flush of the whole file system is quicker than one for each.
FEW_FILES = 64


@dataclass(frozen=True)
class Owner:
    """The user that commands run as, if it is not the service's own."""

    uid: int | None

    @classmethod
    def of_commands(cls, sandbox_uid: int) -> "Owner":
        return cls(sandbox_uid if os.geteuid() == 0 else None)

    def give(self, path: Path | str) -> None:
        if self.uid is not None:
            os.lchown(path, self.uid, self.uid)

    def give_tree(self, root: Path) -> None:
        for path in all_paths(root):
            self.give(path)

    def make_folder(self, path: Path | str, mode: int = 0o755) -> None:
        os.mkdir(path, mode)
        self.give(path)


def all_paths(root: Path) -> list[str]:
    return [str(root), *(f"{folder}/{name}" for folder, folders, files in os.walk(root) for name in folders + files)]


def flush(paths: Sequence[Path | str]) -> None:
    """Makes these files and folders durable. The first must be a readable folder."""
    if len(paths) <= FEW_FILES:
        with suppress(PermissionError):
            for path in paths:
                if stat.S_IFMT(os.lstat(path).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
                    _with_descriptor(path, os.fsync)
            return
    _with_descriptor(paths[0], _sync_file_system)


def _with_descriptor(path: Path | str, use: Callable[[int], None]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        use(descriptor)
    finally:
        os.close(descriptor)


def _sync_file_system(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def boot_id() -> str:
    """What is not flushed is trusted only until the next boot."""
    return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]


def publish(draft: Path, target: Path) -> None:
    """Puts a finished folder in place, unless another thread has made the same."""
    try:
        draft.rename(target)
    except OSError:
        remove_tree(draft)
        if not target.exists():
            raise


@contextmanager
def whole_or_not_at_all(folder: Path) -> Iterator[None]:
    """Half of it may be what has filled the disk, and then not even the failure could be recorded."""
    try:
        yield
    except BaseException:
        remove_tree(folder)
        raise


def remove_tree(root: Path | str) -> None:
    """Also folders that their owner may not enter, such as the one that an overlay leaves. Follows no link."""
    try:
        shutil.rmtree(root)
    except FileNotFoundError:
        pass
    except (OSError, RecursionError):
        # These two descend by descriptor, so no depth of folders is too much for them.
        subprocess.run(["chmod", "-Rf", "u+rwX", "--", root], check=False)
        subprocess.run(["rm", "-rf", "--", root], check=True, capture_output=True)
