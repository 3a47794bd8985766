"""DBOS, which is a library: each sample is a process of its own on a new database."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measuring.waiting import BenchmarkError
from benchmarks.peers import installing


def run_chain(home: Path, steps: int, url: str = "") -> tuple[Any, int]:
    """The workflow's output, and how many steps its journal holds. With no PostgreSQL's URL, it uses SQLite."""
    result = _run(home, "dbos_workflow.py", steps, url)
    return result["output"], result["steps"]


def run_starts(home: Path, url: str, *, runs: int, senders: int, executing: bool) -> dict[str, float]:
    """Runs a second: `accepted`, and `completed` if they are executing."""
    return dict(_run(home, "dbos_starts.py", url, runs, senders, int(executing)))


def _run(home: Path, script: str, *arguments: object) -> Any:
    argv = [str(installing.install("dbos") / "python"), "-I", str(installing.HERE / script), *map(str, arguments)]
    with tempfile.TemporaryDirectory(dir=home) as folder:
        # The caller's own variables could point it at a real database, a collector or DBOS's cloud.
        done = subprocess.run(argv, cwd=folder, env={"HOME": folder}, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise BenchmarkError(f"DBOS exited with status {done.returncode}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)
