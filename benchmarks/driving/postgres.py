"""A PostgreSQL that flushes every commit, and a meter of the work that it does."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import psycopg

from benchmarks.measuring.table import Count, Row
from tests.support.postgres import Postgres

SAMPLE_SECONDS = 0.002

_TOTALS = """
    SELECT (SELECT sum(calls) FROM pg_stat_statements JOIN pg_database ON oid = dbid WHERE datname <> 'postgres'),
        pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_current_wal_insert_lsn() - '0/0'
"""
_IS_LOCKED = "SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND granted)"


@contextmanager
def start_postgres(*, metered: bool = False) -> Iterator[Any]:
    """With its default settings. To be `metered`, it counts statements, which slows it a little."""
    kind: Any = Postgres
    with kind(durable=True) as server:
        if metered:
            server.execute(server.url(), "CREATE EXTENSION pg_stat_statements")
            server.execute(server.url(), "ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
            server.crash()
            server.start()
        yield server


def new_cluster(server: Any, home: Path) -> dict[str, str]:
    """The variables that all of a cluster's processes share."""
    (blobs := home / f"blobs-{secrets.token_hex(4)}").mkdir()
    return {
        "DYNWF_DATABASE_URL": server.new_database(),
        "DYNWF_BLOB_URL": blobs.as_uri(),
        "DYNWF_SECRET_KEY": secrets.token_hex(32),
    }


def meter(server: Any, what: str, count: int, work: Callable[[], object]) -> list[Row]:
    """The server's work for each of the `count` things that `work` does. The cluster's own upkeep is part of it."""
    done = threading.Event()
    with psycopg.connect(server.url(), autocommit=True) as connection, ThreadPoolExecutor(1) as pool:

        def totals() -> list[float]:
            [counted] = connection.execute(_TOTALS)
            return [*map(float, counted), _cpu_seconds(server.process.pid, without=connection.info.backend_pid)]

        before, locked = totals(), pool.submit(_seconds_locked, connection, done)
        try:
            work()
        finally:
            done.set()
        held = locked.result() / count
        statements, commits, wal, cpu = ((end - start) / count for start, end in zip(before, totals(), strict=True))
    return [
        Count(f"{what}: statements", round(statements, 1)),
        Count(f"{what}: commits that write", round(commits, 2)),
        Count(f"{what}: WAL bytes", round(wal)),
        Count(f"{what}: PostgreSQL's CPU, ms", round(cpu * 1000, 2)),
        Count(f"{what}: writers' lock held exclusively, ms", round(held * 1000, 2)),
    ]


def _seconds_locked(connection: "psycopg.Connection[Any]", done: threading.Event) -> float:
    """By sampling, since PostgreSQL records only waits for a lock."""
    start, samples = time.perf_counter(), []
    while not done.wait(SAMPLE_SECONDS):
        samples += [is_locked for (is_locked,) in connection.execute(_IS_LOCKED)]
    return float((time.perf_counter() - start) * sum(samples) / len(samples))


def _cpu_seconds(pid: int, *, without: int) -> float:
    server = psutil.Process(pid)
    total = sum(server.cpu_times()[:4])  # With the backends that have ended.
    for backend in server.children():
        with suppress(psutil.NoSuchProcess):
            total += 0 if backend.pid == without else sum(backend.cpu_times()[:2])
    return float(total)
