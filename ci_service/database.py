"""Transactions off the event loop. Writes run in order on one thread, and share a commit when they queue up."""

import asyncio
import functools
import queue
import sqlite3
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa
from sqlmodel import SQLModel

T = TypeVar("T")

_GROUP_LIMIT = 128
_BEGIN = sa.text("BEGIN IMMEDIATE")


def tables_of(*models: type[SQLModel]) -> list[sa.Table]:
    return [SQLModel.metadata.tables[str(model.__tablename__)] for model in models]


class _Compiled:
    """A statement for one set of parameter names, ready for the driver."""

    def __init__(self, statement: Any, names: tuple[str, ...], dialect: sa.Dialect) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=names)
        self.sql = str(compiled)
        binds = [(name, compiled.binds[name]) for name in compiled.positiontup]
        self._binds = [
            (name, bind.value, bind.type.dialect_impl(dialect).bind_processor(dialect)) for name, bind in binds
        ]

    def arguments(self, row: Mapping[str, Any]) -> list[Any]:
        return [
            convert(row.get(name, fixed)) if convert else row.get(name, fixed) for name, fixed, convert in self._binds
        ]


_compiled = functools.lru_cache(256)(_Compiled)


@dataclass
class Transaction:
    connection: sa.Connection
    _callbacks: list[Callable[[], object]] = field(default_factory=list)

    def execute(self, statement: sa.Executable, parameters: Any = None) -> sa.CursorResult[Any]:
        return self.connection.execute(statement, parameters)

    def execute_hot(self, statement: sa.Executable, *rows: Mapping[str, Any]) -> Any:
        """For constant statements on the path of every step, at a tenth of the cost. Returns the driver's cursor."""
        compiled, driver = _compiled(statement, tuple(rows[0]), self.connection.dialect), _driver(self.connection)
        try:
            if len(rows) == 1:
                return driver.execute(compiled.sql, compiled.arguments(rows[0]))
            return driver.executemany(compiled.sql, map(compiled.arguments, rows))
        except sqlite3.Error as error:
            raise sa.exc.DBAPIError(compiled.sql, None, error) from error

    def on_commit(self, callback: Callable[[], object]) -> None:
        """Runs on the event loop once the transaction is on disk."""
        self._callbacks.append(callback)


@dataclass
class Series:
    """Writes that build on each other: once one has failed, so do those queued behind it."""

    error: Exception | None = None


class _Write(NamedTuple):
    work: Callable[[Transaction], Any]
    future: asyncio.Future[Any]
    series: Series

    def run(self, tx: Transaction) -> Any:
        if self.series.error:
            raise self.series.error
        return self.work(tx)


class Database:
    def __init__(self, path: Path) -> None:
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": 30},
            hide_parameters=True,
            json_serializer=_to_json,
        )
        sa.event.listen(self._engine, "connect", _configure)
        self._loop = asyncio.get_running_loop()
        self._readers = ThreadPoolExecutor(4, "read")
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_all, name="write", daemon=True)
        self._writer.start()

    def close(self) -> None:
        self._writes.put(None)
        self._writer.join()
        self._readers.shutdown()
        self._engine.dispose()

    def write(self, work: Callable[[Transaction], T], series: Series | None = None) -> asyncio.Future[T]:
        """`work` runs again if its group fails, so it must act only through the transaction."""
        future: asyncio.Future[T] = self._loop.create_future()
        self._writes.put(_Write(work, future, series or Series()))
        return future

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """`work` sees one snapshot."""

        def in_snapshot() -> T:
            with self._engine.connect() as connection, connection.begin():
                _driver(connection).execute("BEGIN")
                return work(Transaction(connection))

        return await self._loop.run_in_executor(self._readers, in_snapshot)

    async def rows(self, query: sa.Executable, parameters: Any = None) -> list[sa.Row[Any]]:
        return await self.read(lambda tx: list(tx.execute(query, parameters)))

    async def compact(self) -> None:
        """Rewrites the file, so that nothing deleted or replaced is left in it or in its log."""

        def rewrite() -> None:
            with self._engine.connect() as connection:
                _driver(connection).executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

        await self._loop.run_in_executor(self._readers, rewrite)

    def _write_all(self) -> None:
        connection = None
        while first := self._writes.get():
            group = [first]
            while len(group) < _GROUP_LIMIT and not self._writes.empty():
                if (write := self._writes.get()) is None:
                    self._writes.put(None)
                    break
                group.append(write)
            try:
                connection = connection or self._engine.connect()
            except sa.exc.SQLAlchemyError as error:
                self._fail(group, error)
            else:
                self._commit(connection, group)
        if connection:
            connection.close()

    def _commit(self, connection: sa.Connection, group: list[_Write]) -> None:
        tx = Transaction(connection)
        try:
            with connection.begin():
                tx.execute_hot(_BEGIN, {})
                results = [write.run(tx) for write in group]
        except Exception as error:
            if len(group) == 1:
                self._fail(group, error)
            else:
                for write in group:
                    self._commit(connection, [write])
        else:
            self._loop.call_soon_threadsafe(_succeed, group, results, tx._callbacks)

    def _fail(self, group: list[_Write], error: Exception) -> None:
        for write in group:
            write.series.error = error
        self._loop.call_soon_threadsafe(_fail, group, error)


def _to_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _driver(connection: sa.Connection) -> Any:
    return connection.connection.driver_connection


def _configure(connection: Any, record: object) -> None:
    connection.isolation_level = None  # Transactions are begun explicitly.
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _succeed(group: list[_Write], results: list[Any], callbacks: list[Callable[[], object]]) -> None:
    for (_, future, _), result in zip(group, results, strict=True):
        if not future.cancelled():
            future.set_result(result)
    for callback in callbacks:
        callback()


def _fail(group: list[_Write], error: Exception) -> None:
    for _, future, _ in group:
        if not future.cancelled():
            future.set_exception(error)
