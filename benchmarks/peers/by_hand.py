"""The same work without dynwf."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measuring.waiting import BenchmarkError

PLAIN = "plain"


def timed(folder: Path, *scripts: str) -> float:
    """Run the shell scripts at once, and return the seconds until the last has succeeded."""

    def run(script: str) -> None:
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
        )
        if done.returncode:
            printed = (done.stdout + done.stderr)[-2000:].decode(errors="replace")
            raise BenchmarkError(f"`{script}` exited with status {done.returncode}:\n{printed}")

    with ThreadPoolExecutor(len(scripts)) as pool:
        start = time.perf_counter()
        list(pool.map(run, scripts))
        return time.perf_counter() - start


def need(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        raise BenchmarkError(f"Put {' and '.join(missing)} on PATH, or run `make bench`.")


def disk_used(folder: Path) -> int:
    """A file with several names counts once. One that is removed meanwhile makes `du` complain, and go on."""
    return int(subprocess.run(["du", "-sxB1", folder], capture_output=True, check=False).stdout.split()[0])
