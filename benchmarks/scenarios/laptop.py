"""`dynwf run` in a checkout."""

import compileall
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import ci_service
import dynwf
from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import pipeline
from benchmarks.inputs.repos import MARKER, Repo
from benchmarks.measuring.table import Row, Timing
from benchmarks.measuring.waiting import BenchmarkError
from benchmarks.scenarios.ci import CLOCK, WARM_UPS


def local(bench: Bench) -> list[Row]:
    """From starting `dynwf run` to its first command, and to its exit, each time with a new uncommitted change."""
    for package in (ci_service, dynwf):
        compileall.compile_dir(package.__path__[0], quiet=1)  # As an install does.
    rows: list[Row] = []
    for files in (50, 7000):
        repo, checkout = (
            Repo(bench.home, f"local-{files}", files=files, pipeline=pipeline({"first": CLOCK})),
            bench.home / str(files),
        )
        repo.push()
        subprocess.run(["git", "clone", "--quiet", repo.path, checkout], check=True)
        time.sleep(1)  # Until its index is written in a later second than its files, git reads every file.
        subprocess.run(["git", "status", "--short"], cwd=checkout, check=True)
        firsts, ends = zip(*(_run(bench, checkout, f"edit-{n}") for n in range(WARM_UPS + bench.rounds)), strict=True)
        rows += [
            Timing(f"dynwf run to its first command, {files:,} files", {"dynwf": firsts[WARM_UPS:]}),
            Timing("  to its exit", {"dynwf": ends[WARM_UPS:]}),
            Timing("  the first time, to its first command", {"dynwf": firsts[:1]}),
        ]
    return rows


def _run(bench: Bench, checkout: Path, edit: str) -> tuple[float, float]:
    (checkout / MARKER).write_text(f"{edit}\n")
    argv, env = [Path(sys.executable).with_name("dynwf"), "run"], {**os.environ, "XDG_CACHE_HOME": str(bench.home)}
    bench.machine.settle()
    began = time.time()
    done = subprocess.run(argv, cwd=checkout, env=env, capture_output=True, text=True)
    ended = time.time()
    if done.returncode or not (printed := re.search(rf"\| ([\d.]+)\n.*\| {edit}\n", done.stdout)):
        raise BenchmarkError(f"dynwf run should print a time and {edit}:\n{done.stdout}{done.stderr}")
    return float(printed[1]) - began, ended - began
