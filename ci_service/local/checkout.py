"""A developer's checkout, which is only ever read."""

import fcntl
import hashlib
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ci_service.errors import Conflict, Invalid, SetupError


def git(folder: Path, *arguments: str, env: Mapping[str, str] = {}, input: str = "", may_fail: bool = False) -> str:
    """With the developer's own settings, since those decide what is ignored and how line endings are stored."""
    # Inside a git hook, these would name the checkout's own index.
    inherited = {name: value for name, value in os.environ.items() if name not in ("GIT_INDEX_FILE", "GIT_DIR")}
    try:
        done = subprocess.run(
            ["git", "-c", "core.splitIndex=false", "-c", "core.hooksPath=/dev/null", *arguments],
            cwd=folder,
            env={**inherited, "GIT_OPTIONAL_LOCKS": "0", **env},
            input=os.fsencode(input),
            capture_output=True,
        )
    except FileNotFoundError:
        raise SetupError("git is not installed; run `sudo apt-get install git`") from None
    if done.returncode and not may_fail:
        raise Invalid(f"git {arguments[0]} failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return "" if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


@dataclass(frozen=True)
class LocalCheckout:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> Self:
        if not (root := git(folder, "rev-parse", "--show-toplevel", may_fail=True)):
            raise Invalid(f"{folder} is not in a git checkout; `git init` makes one, and nothing need be committed")
        return cls(Path(root))

    @property
    def home(self) -> Path:
        """Holds its runs and caches."""
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return caches.absolute() / "dynwf" / hashlib.sha256(bytes(self.root)).hexdigest()[:12]

    @property
    def data(self) -> Path:
        return self.home / "data"

    def check_has_pipeline(self) -> None:
        if not (self.root / ".dynwf/ci.py").exists():
            raise Invalid(f"{self.root} has no .dynwf/ci.py; `dynwf init` writes one")


@contextmanager
def one_at_a_time(checkout: LocalCheckout) -> Iterator[None]:
    checkout.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with (checkout.home / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict("another `dynwf run` is at work in this checkout") from None
        yield


def find_data(folder: Path) -> Path:
    """That of a service which was started here with its defaults, or else of this checkout's local runs."""
    return folder / "dynwf-data" if (folder / "dynwf-data").is_dir() else LocalCheckout.around(folder).data
