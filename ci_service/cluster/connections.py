"""PgQueuer's way to PostgreSQL, and the announcements between processes. Both outlast a lost connection."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from pgqueuer.adapters.drivers.psycopg import PsycopgDriver
from pgqueuer.ports.driver import NotifyCallback
from psycopg.rows import dict_row

from ci_service.database import Database, Transaction
from ci_service.database.stores import CONNECTION

logger = logging.getLogger(__name__)

T = TypeVar("T")

_OURS, _PGQUEUERS = "dynwf", "ch_pgqueuer"
_RECONNECT_SECONDS, _GATHER_SECONDS, _PER_NOTIFICATION = 0.25, 0.02, 40


async def connect(url: str) -> "psycopg.AsyncConnection[Any]":
    return await psycopg.AsyncConnection.connect(url, **CONNECTION)  # type: ignore[arg-type]


class InTransaction:
    """Lets PgQueuer enqueue in the journal's own transaction. Its own drivers want autocommit."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def fetch(self, query: str, *args: object) -> list[dict[str, Any]]:
        return self._tx.on_driver(
            lambda driver: psycopg.RawCursor(driver, row_factory=dict_row).execute(query, args).fetchall()
        )


class Line(PsycopgDriver):
    """One connection for queries, and one that only listens, since psycopg holds a connection while it does."""

    def __init__(self, url: str, connection: "psycopg.AsyncConnection[Any]", database: Database) -> None:
        super().__init__(connection)
        self._url, self._database = url, database
        self.is_closing = False
        self._reconnecting = asyncio.Lock()
        self._on_job: NotifyCallback | None = None
        self._last_insert: str | None = None
        self._nudged = False
        self._unsent: dict[tuple[str, str], None] = {}
        self._has_unsent = asyncio.Event()
        database.relay = self._relay

    async def close(self) -> None:
        await self._connection.close()

    async def fetch(self, query: str, *args: object) -> list[dict[str, object]]:
        return await self._persistently(lambda: PsycopgDriver.fetch(self, query, *args))

    async def execute(self, query: str, *args: object) -> str:
        return await self._persistently(lambda: PsycopgDriver.execute(self, query, *args))

    async def add_listener(self, channel: str, callback: NotifyCallback) -> None:
        self._on_job = callback

    def nudge(self) -> None:
        """Makes PgQueuer look for jobs. However many ask meanwhile, it looks once more."""
        if self._on_job and self._last_insert and not self._nudged:
            self._nudged = True
            self._on_job(self._last_insert)

    def is_looking(self) -> None:
        self._nudged = False

    async def listen(self) -> None:
        while True:
            with suppress(psycopg.OperationalError):
                async with await connect(self._url) as connection:
                    await connection.execute(f"LISTEN {_OURS}; LISTEN {_PGQUEUERS}")
                    self._database.tell_all()
                    self.nudge()
                    async for notification in connection.notifies():
                        self._hear(notification)
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def speak(self) -> None:
        """Outside the transactions, where a NOTIFY would make all commits take turns."""
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            unsent, self._unsent = list(self._unsent), {}
            for start in range(0, len(unsent), _PER_NOTIFICATION):
                await self.notify(_OURS, json.dumps(unsent[start : start + _PER_NOTIFICATION]))
            await asyncio.sleep(_GATHER_SECONDS)

    def _relay(self, topic: str, about: str) -> None:
        self._unsent[topic, about] = None
        self._has_unsent.set()

    def _hear(self, notification: psycopg.Notify) -> None:
        message = json.loads(notification.payload)
        if notification.channel == _OURS:
            if self._connection.closed or notification.pid != self._connection.info.backend_pid:
                for topic, about in message:
                    self._database.tell(topic, about)
        elif message["type"] != "table_changed_event":
            if self._on_job:
                self._on_job(notification.payload)
        elif message["operation"] == "insert":  # Each claim and heartbeat would wake every worker too.
            self._last_insert = notification.payload
            self.nudge()

    async def _persistently(self, ask: Callable[[], Awaitable[T]]) -> T:
        """PgQueuer's loop would end, and take no job until all those in hand were done."""
        is_first = True
        while True:
            try:
                async with self._reconnecting:
                    if self._connection.closed:
                        self._connection = await connect(self._url)
                return await ask()
            except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction) as error:
                if self.is_closing:
                    raise
                if not isinstance(error, psycopg.OperationalError):  # After a failover, another server takes writes.
                    await self._connection.close()
                if is_first:
                    logger.warning("PostgreSQL does not answer, and is tried until it does: %s", error)
                is_first = False
                await asyncio.sleep(_RECONNECT_SECONDS)
