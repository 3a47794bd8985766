"""Tables as JSON lines, which either database can take. All of it blocks."""

import base64
import gzip
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

import msgspec
import sqlalchemy as sa

from ci_service.database import Model, Transaction

# These belong to the place, not to the data. With a new owner, a restored service cannot sweep the old one's store.
_LEFT_OUT = {"workers", "store_owner"}
_FETCHED_ROWS, _BATCH_ROWS, _BATCH_BYTES = 100, 2000, 8 * 1024 * 1024
_SQLITE_SEQUENCES = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))


def copied_tables() -> list[sa.Table]:
    """Each comes after those that it refers to."""
    return [table for table in Model.metadata.sorted_tables if table.name not in _LEFT_OUT]


def lift_time_limits(tx: Transaction) -> None:
    if not _is_sqlite(tx):
        for limit in ("statement_timeout", "idle_in_transaction_session_timeout"):
            tx.execute(sa.select(sa.func.set_config(limit, "0", True)))


def dump(tx: Transaction, table: sa.Table, file: IO[bytes]) -> None:
    # JSON stays text, which keeps its null apart from SQL's.
    columns = (sa.cast(column, sa.Text).label(column.name) if _is_json(column) else column for column in table.c)
    rows = tx.execute(sa.select(*columns).execution_options(yield_per=_FETCHED_ROWS))
    with closing(rows), gzip.GzipFile(fileobj=file, mode="wb", compresslevel=1) as packed:
        for some in rows.partitions(_FETCHED_ROWS):
            packed.write(msgspec.json.Encoder().encode_lines(map(tuple, some)))


def load(tx: Transaction, table: sa.Table, file: IO[bytes]) -> None:
    target = sa.table(table.name, *(sa.column(each.name, None if _is_json(each) else each.type) for each in table.c))
    names, binary = table.c.keys(), [column.name for column in table.c if isinstance(column.type, sa.LargeBinary)]
    for lines in _batches(file):
        rows = [dict(zip(names, msgspec.json.decode(line), strict=True)) for line in lines]
        for row in rows:
            row |= {name: base64.b64decode(row[name]) for name in binary if row[name] is not None}
        tx.execute(target.insert(), rows)


def last_ids(tx: Transaction) -> dict[str, int]:
    """For each table that counts its ids, the highest that it has given out, though that row may be gone."""
    found = {}
    for table, column in _counted():
        if _is_sqlite(tx):
            counter = sa.select(_SQLITE_SEQUENCES.c.seq).where(_SQLITE_SEQUENCES.c.name == table.name)
        else:
            counter = sa.select(sa.func.pg_sequence_last_value(_sequence(table, column)))
        found[table.name] = max(tx.execute(query).scalar() or 0 for query in (counter, sa.select(sa.func.max(column))))
    return found


def count_on_from(tx: Transaction, ids: dict[str, int]) -> None:
    for table, column in _counted():
        if not (last := ids.get(table.name)):
            continue
        if not _is_sqlite(tx):
            tx.execute(sa.select(sa.func.setval(_sequence(table, column), last)))
        elif table.dialect_options["sqlite"]["autoincrement"]:
            tx.execute(_SQLITE_SEQUENCES.delete().where(_SQLITE_SEQUENCES.c.name == table.name))
            tx.execute(_SQLITE_SEQUENCES.insert(), {"name": table.name, "seq": last})


def _counted() -> list[tuple[sa.Table, sa.Column[Any]]]:
    return [(table, table.autoincrement_column) for table in copied_tables() if table.autoincrement_column is not None]


def _sequence(table: sa.Table, column: sa.Column[Any]) -> sa.ColumnElement[Any]:
    return sa.func.to_regclass(sa.func.pg_get_serial_sequence(table.name, column.name))


def _batches(file: IO[bytes]) -> Iterator[list[bytes]]:
    with gzip.GzipFile(fileobj=file, mode="rb") as packed:
        lines, size = [], 0
        for line in packed:
            lines.append(line)
            if (size := size + len(line)) >= _BATCH_BYTES or len(lines) >= _BATCH_ROWS:
                yield lines
                lines, size = [], 0
        if lines:
            yield lines


def _is_json(column: sa.Column[Any]) -> bool:
    return isinstance(column.type, sa.JSON)


def _is_sqlite(tx: Transaction) -> bool:
    return tx.connection.dialect.name == "sqlite"
