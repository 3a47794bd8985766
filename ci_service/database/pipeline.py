"""Sends several prepared statements to PostgreSQL in one round trip.

It uses libpq's pipeline directly, since psycopg's own costs more time in Python than it saves on the way.
"""

import functools
import hashlib
import select
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import InvalidSqlStatementName, error_from_result
from psycopg.pq import ConnStatus, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

_BYTES = (bytes, psycopg.Binary)


class Answer:
    """As much of a cursor as a write needs."""

    def __init__(self, rows: list[Any], rowcount: int) -> None:
        self._rows, self.rowcount = rows, rowcount

    def fetchone(self) -> Any:
        return self._rows[0] if self._rows else None

    def fetchall(self) -> list[Any]:
        return self._rows

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows)


@functools.lru_cache(512)
def _named(sql: str, parameters: int) -> tuple[bytes, bytes]:
    text = (sql % tuple(f"${number + 1}" for number in range(parameters))).encode()
    return hashlib.sha256(text).hexdigest()[:32].encode(), text


class Pipeline:
    """It lasts until its connection's next rollback, with which psycopg may drop every prepared statement."""

    def __init__(self, connection: "psycopg.Connection[Any]") -> None:
        self._libpq, self._values = connection.pgconn, Transformer(connection)
        self._prepared = {name.encode() for (name,) in connection.execute("SELECT name FROM pg_prepared_statements")}
        self.unsent: list[tuple[bytes, bytes, Any, Any]] = []

    @property
    def in_transaction(self) -> bool:
        return self._libpq.transaction_status != TransactionStatus.IDLE

    def add(self, sql: str, arguments: Sequence[Any] = ()) -> None:
        formats = [PyFormat.BINARY if isinstance(each, _BYTES) else PyFormat.TEXT for each in arguments]
        dumped = self._values.dump_sequence(arguments, formats)
        self.unsent.append((*_named(sql, len(arguments)), dumped, self._values.formats))

    def send(self) -> Answer:
        """Returns the last statement's answer, or raises the first error."""
        libpq, statements, self.unsent = self._libpq, self.unsent, []
        libpq.enter_pipeline_mode()
        for name, text, arguments, formats in statements:
            if text == b"COMMIT":  # It must work though the write has dropped what was prepared.
                libpq.send_query_params(text, None)
                continue
            if name not in self._prepared:
                libpq.send_prepare(name, text)
                self._prepared.add(name)
            libpq.send_query_prepared(name, arguments, formats)
        libpq.pipeline_sync()
        while libpq.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        results = list(self._results())
        libpq.exit_pipeline_mode()
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                if isinstance(error := error_from_result(result), InvalidSqlStatementName):
                    libpq.finish()  # psycopg drops them after a DROP too. The write begins again on a new connection.
                raise error
        last, rows = results[-1], []
        if last.ntuples:
            self._values.set_pgresult(last)
            rows = self._values.load_rows(0, last.ntuples, tuple)
        return Answer(rows, last.command_tuples or 0)

    def _results(self) -> Iterator[PGresult]:
        while self._libpq.status == ConnStatus.OK:
            if self._libpq.is_busy():
                self._wait(select.POLLIN)
            elif result := self._libpq.get_result():
                if result.status == ExecStatus.PIPELINE_SYNC:
                    return
                yield result
        raise psycopg.OperationalError("the connection is lost")

    def _wait(self, events: int) -> None:
        poll = select.poll()
        poll.register(self._libpq.socket, events)
        poll.poll()
        self._libpq.consume_input()
