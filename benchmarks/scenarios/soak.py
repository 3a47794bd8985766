"""Steady work for a long time, after which the service must hold no more than it did early on."""

import os
import statistics
import time
from contextlib import suppress
from pathlib import Path

import psutil
import typer

from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import database, start_dynwf
from benchmarks.driving.traffic import Traffic
from benchmarks.measuring.footprint import footprint, overlays
from benchmarks.measuring.stalls import watch_stalls
from benchmarks.measuring.table import Change, Count, Row, Timing
from benchmarks.measuring.waiting import BenchmarkError

_MIB, _DAY, _SECONDS_OF_WORK = 2**20, 86400, 58
_SETTINGS = {
    "DYNWF_KEEP_FILES_DAYS": str(60 / _DAY),
    "DYNWF_KEEP_RUNS_DAYS": str(120 / _DAY),
    "DYNWF_MAX_CACHE_BYTES": str(_MIB),
}
# How far each may rise. Pools come and go, and the audit log and the repos' history are kept for good.
_ALLOWED = {
    "The service's heap, MiB": 4,
    "Its descendants' resident MiB": 30,
    "Processes": 3,
    "Threads": 6,
    "Descriptors": 20,
    "Overlay mounts": 0,
    "Database MiB": 1.5,
    "Mirrors' MiB": 6,
    "Other files' MiB": 2,
    "Files and folders": 300,
}


def soak(bench: Bench) -> list[Row]:
    """A run a second, for a minute a round. Runs are kept two minutes. From the second quarter to the last."""
    samples, stalls, runs, host_overlays = [], [], 0, overlays(os.getpid())
    with start_dynwf(bench.home, **_SETTINGS) as dynwf, watch_stalls(dynwf.http) as probe:
        traffic = Traffic(dynwf, bench.home)
        typer.echo("\t".join(_ALLOWED), err=True)
        start = time.monotonic()
        for minute in range(bench.rounds):
            end = start + 60 * minute + _SECONDS_OF_WORK
            while (began := time.monotonic()) < end:
                traffic.next()
                runs += 1
                time.sleep(max(began + 1 - time.monotonic(), 0))
            time.sleep(60 - _SECONDS_OF_WORK)
            stalls.append(probe.longest())
            samples.append(_sample(dynwf.pid, database(bench.home), host_overlays))
            typer.echo("\t".join(f"{value:.1f}" for value in samples[-1]), err=True)
    quarter = max(len(samples) // 4, 1)
    changes = [
        Change(
            label,
            *(round(statistics.median(part), 1) for part in (values[: 2 * quarter][-quarter:], values[-quarter:])),
        )
        for label, values in zip(_ALLOWED, zip(*samples, strict=True), strict=True)
    ]
    if grown := [change for change in changes if change.after - change.before > _ALLOWED[change.label]]:
        raise BenchmarkError(f"These did not stay flat: {grown}")
    return [Count("Runs", runs), *changes, Timing("Each minute's longest stall", {dynwf.name: stalls})]


def _sample(pid: int, db: Path, host_overlays: set[str]) -> list[float]:
    held, own = footprint(pid, host_overlays=host_overlays), psutil.Process(pid).memory_info()
    sizes = {}
    for folder, folders, files in os.walk(db.parent):
        for path in (Path(folder, name) for name in folders + files):
            with suppress(FileNotFoundError):
                sizes[path] = path.lstat().st_blocks * 512 / _MIB
    in_database = sum(size for path, size in sizes.items() if path.name.startswith(db.name))
    in_mirrors = sum(size for path, size in sizes.items() if "mirror" in path.parts)
    return [
        (own.rss - own.shared) / _MIB,  # The kernel may drop the pages of files, which would hide a leak.
        (held.resident_bytes - own.rss) / _MIB,
        *(held.descendants, held.threads, held.descriptors, held.overlays),
        *(in_database, in_mirrors, sum(sizes.values()) - in_database - in_mirrors, len(sizes)),
    ]
