"""DBOS, which is a library: each sample is a process of its own on a new database."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.waiting import BenchmarkError


def run_chain(home: Path, steps: int) -> tuple[Any, int]:
    """The workflow's output, and how many steps its journal holds."""
    argv = [str(peers.install("dbos") / "python"), "-I", str(peers.HERE / "dbos_workflow.py"), str(steps)]
    with tempfile.TemporaryDirectory(dir=home) as folder:
        # The caller's own variables could point it at a real database, a collector or DBOS's cloud.
        done = subprocess.run(argv, cwd=folder, env={"HOME": folder}, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise BenchmarkError(f"DBOS exited with status {done.returncode}:\n{done.stderr[-2000:]}")
    result = json.loads(done.stdout)
    return result["output"], result["steps"]
