"""An environment for each peer, so that its dependencies never mix with dynwf's."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.measuring.waiting import BenchmarkError

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[1] / ".tools"


def install(peer: str) -> Path:
    """Install `requirements-PEER.txt` unless that was already done, and return the environment's `bin` folder."""
    requirements = HERE / f"requirements-{peer}.txt"
    home = TOOLS / f"benchmark-{peer}"
    receipt = home / "installed.txt"
    if not receipt.exists() or receipt.read_text() != requirements.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        pip = [str(home / "bin" / "python"), "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--requirement", requirements], check=True)
        receipt.write_text(requirements.read_text())
    return home / "bin"


def from_conda_forge(package: str) -> Path:
    """Takes `NAME=VERSION`, and returns its `bin` folder."""
    home = TOOLS / f"benchmark-{package.replace('=', '-')}"
    if not (home / "bin").exists():
        if not shutil.which("micromamba"):
            raise BenchmarkError(f"This scenario installs {package} with micromamba, which is not on the PATH.")
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", "--quiet", "--yes", "--prefix", home, *channel, package], check=True)
    return home / "bin"
