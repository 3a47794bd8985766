"""A peer's npm packages, and a Node.js that is new enough for them."""

import os
import shutil
import subprocess
from pathlib import Path

from benchmarks.peers.installing import TOOLS, from_conda_forge

OLDEST = (22, 19)
CONDA_PACKAGE = "nodejs=24.16.0"


def install(peer: str, project: Path) -> tuple[Path, Path]:
    """Install the project's locked packages unless that was already done. Return `node` and the packages' folder."""
    program = _node()
    home = TOOLS / f"benchmark-{peer}"
    lock = (project / "package-lock.json").read_text()
    receipt = home / "installed.txt"
    if not receipt.exists() or receipt.read_text() != lock:
        home.mkdir(parents=True, exist_ok=True)
        for name in ("package.json", "package-lock.json"):
            shutil.copy(project / name, home)
        subprocess.run(
            ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"],
            cwd=home,
            env={**os.environ, "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        receipt.write_text(lock)
    return program, home


def _node() -> Path:
    if (found := shutil.which("node")) and _version(found) >= OLDEST:
        return Path(found)
    return from_conda_forge(CONDA_PACKAGE) / "node"


def _version(program: str) -> tuple[int, ...]:
    printed = subprocess.check_output([program, "--version"], text=True)
    return tuple(int(part) for part in printed.removeprefix("v").split(".")[:2])
