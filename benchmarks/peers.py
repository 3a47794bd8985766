"""A virtual environment for each peer, so that its dependencies never mix with dynwf's."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parent / ".tools"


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
