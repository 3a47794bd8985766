"""Copies of a real run or tenant, made in a stopped service's database: the API would take too long for a million."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from benchmarks.measuring.waiting import BenchmarkError

RUN = {"runs": "id", "steps": "run_id", "logs": "run_id"}
TENANT = {"tenants": "id", "sources": "tenant_id"}


def clone(database: Path, keys: Mapping[str, str], original: str, count: int) -> list[str]:
    """Copy the rows whose key column, in each table of `keys`, holds `original`. Return the copies' ids."""
    # As long as the original's id, so that the indexes are as large as real ones.
    suffix = len(str(count))
    ids = [f"{original[: -suffix - 1]}x{n:0{suffix}}" for n in range(count)]
    try:
        with closing(sqlite3.connect(database)) as db, db:
            db.execute("PRAGMA synchronous=OFF")
            db.execute("CREATE TEMP TABLE copies (id TEXT)")
            db.executemany("INSERT INTO copies VALUES (?)", zip(ids))
            copied = [db.execute(_copy(db, table, key), {"original": original}).rowcount for table, key in keys.items()]
    except sqlite3.Error as error:
        raise BenchmarkError(f"Could not clone {original} in {', '.join(keys)}: {error}") from None
    if copied[0] != count:
        raise BenchmarkError(f"Made {copied[0]} copies of {original}, not {count}.")
    return ids


def _copy(db: sqlite3.Connection, table: str, key: str) -> str:
    columns = db.execute("SELECT name, type, pk FROM pragma_table_info(?)", [table]).fetchall()
    primary = [(name, kind.upper()) for name, kind, place in columns if place]
    # SQLite numbers a lone integer key itself.
    names = [f'"{name}"' for name, _, _ in columns if primary != [(name, "INTEGER")]]
    values = [f"iif(source.{name} = :original, copies.id, source.{name})" for name in names]
    return (
        f"INSERT INTO {table} ({', '.join(names)}) SELECT {', '.join(values)} "
        f"FROM copies CROSS JOIN (SELECT * FROM {table} WHERE {key} = :original) AS source"
    )
