"""Transactions off the event loop. Writes run in order on one thread, and share a commit when they queue up."""

import asyncio
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from ci_service.database.stores import Postgres, Sqlite
from ci_service.database.transaction import Transaction
from ci_service.observer import Observer

T = TypeVar("T")

_GROUP_LIMIT = 128


@dataclass
class Series:
    """Writes that build on each other: once one has failed, so do those queued behind it."""

    error: Exception | None = None


class _Write(NamedTuple):
    work: Callable[[Transaction], Any]
    future: asyncio.Future[Any]
    series: Series
    narrow: bool

    def run(self, tx: Transaction) -> Any:
        if self.series.error:
            raise self.series.error
        return self.work(tx)


class Database:
    def __init__(self, where: Path | str, observer: Observer | None = None) -> None:
        """A SQLite file's path, or a PostgreSQL URL."""
        self.observer = observer or Observer()
        self._store = Sqlite(where) if isinstance(where, Path) else Postgres(where)
        self._engine = self._store.engine
        self.relay: Callable[[str, str], None] | None = None
        """Takes each announcement to the other processes, if there are any."""
        self._subscribers: defaultdict[str, list[Callable[[str | None], object]]] = defaultdict(list)
        self._loop = asyncio.get_running_loop()
        self._readers = ThreadPoolExecutor(4, "read")
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._connection: sa.Connection | None = None
        self._writer = threading.Thread(target=self._write_all, name="write", daemon=True)
        self._writer.start()

    def close(self) -> None:
        self._writes.put(None)
        self._writer.join()
        self._readers.shutdown()
        self._engine.dispose()

    def write(
        self, work: Callable[[Transaction], T], series: Series | None = None, *, narrow: bool = False
    ) -> asyncio.Future[T]:
        """`work` runs again if its group fails, so it must act only through the transaction.

        It sees no other write under way. A `narrow` one may, so it touches only rows that it has locked or that are
        its process's own.
        """
        future: asyncio.Future[T] = self._loop.create_future()
        self._writes.put(_Write(work, future, series or Series(), narrow))
        return future

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """`work` sees one snapshot."""

        def in_snapshot(may_be_stale: bool = True) -> T:
            try:
                with self._engine.connect() as connection, connection.begin():
                    self._store.begin_read(tx := Transaction(connection))
                    may_be_stale = False
                    return work(tx)
            except sa.exc.DBAPIError as error:
                if not (error.connection_invalidated and may_be_stale):
                    raise
            self._engine.pool.dispose()  # The server has restarted, so the pool's other connections are gone too.
            return in_snapshot(may_be_stale=False)

        return await self._loop.run_in_executor(self._readers, in_snapshot)

    async def rows(self, query: sa.Executable, parameters: Any = None) -> list[sa.Row[Any]]:
        return await self.read(lambda tx: list(tx.execute(query, parameters)))

    async def compact(self) -> None:
        """Clears away what was deleted or replaced. SQLite then has no trace of it in its file or its log."""

        def rewrite() -> None:
            with self._engine.connect() as connection:
                self._store.compact(Transaction(connection))

        await self._loop.run_in_executor(self._readers, rewrite)

    def subscribe(self, topic: str, subscriber: Callable[[str | None], object]) -> None:
        """It is given what an announcement is about, or None if some may have been missed."""
        self._subscribers[topic].append(subscriber)

    def wake_on(self, topic: str) -> asyncio.Event:
        announced = asyncio.Event()
        self.subscribe(topic, lambda about: announced.set())
        return announced

    def tell(self, topic: str, about: str | None) -> None:
        for subscriber in self._subscribers.get(topic, ()):
            subscriber(about)

    def tell_all(self) -> None:
        for topic in self._subscribers:
            self.tell(topic, None)

    def _write_all(self) -> None:
        while first := self._writes.get():
            group = [first]
            while len(group) < _GROUP_LIMIT and not self._writes.empty():
                if (write := self._writes.get()) is None:
                    self._writes.put(None)
                    break
                group.append(write)
            self._commit(group)
        if self._connection:
            self._connection.close()

    def _commit(self, group: list[_Write], may_be_stale: bool = True) -> None:
        results, began = None, time.perf_counter()
        try:
            connection = self._connection = self._connection or self._engine.connect()
            with connection.begin():
                self._store.begin_write(tx := Transaction(connection, is_narrow=all(write.narrow for write in group)))
                done = [write.run(tx) for write in group]
                for write_batch, items in tx.batches.items():
                    write_batch(tx, items)
                self._store.before_commit(tx)
                results = done
                self._store.commit(tx)
        except Exception as error:
            is_gone = self._connection is None or self._connection.invalidated
            # A commit whose answer was lost may have happened, so it is never tried again.
            if is_gone and self._connection and may_be_stale and results is None:
                self._engine.pool.dispose()
                self._commit(group, may_be_stale=False)
            elif is_gone or len(group) == 1:
                for write in group:
                    write.series.error = error
                self._loop.call_soon_threadsafe(_fail, group, error)
            else:
                for write in group:
                    self._commit([write])
        else:
            self._loop.call_soon_threadsafe(self._succeed, group, results, tx)
            self.observer.committed(time.perf_counter() - began)

    def _succeed(self, group: list[_Write], results: list[Any], tx: Transaction) -> None:
        for write, result in zip(group, results, strict=True):
            if not write.future.cancelled():
                write.future.set_result(result)
        for callback in tx.callbacks:
            callback()
        for topic, about in tx.announcements:
            self.tell(topic, about)
            if self.relay:
                self.relay(topic, about)


def _fail(group: list[_Write], error: Exception) -> None:
    for write in group:
        if not write.future.cancelled():
            write.future.set_exception(error)
