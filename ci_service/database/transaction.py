"""What a function that reads or writes is given."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa

if TYPE_CHECKING:
    from ci_service.database.pipeline import Pipeline

T = TypeVar("T")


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
    _connection: sa.Connection
    pipeline: "Pipeline | None" = None
    """A write on PostgreSQL has one."""
    is_narrow: bool = False
    callbacks: list[Callable[[], object]] = field(default_factory=list)
    announcements: dict[tuple[str, str], None] = field(default_factory=dict)
    batches: dict[Callable[["Transaction", list[Any]], None], list[Any]] = field(default_factory=dict)
    _settled: dict[object, Any] = field(default_factory=dict)

    @property
    def connection(self) -> sa.Connection:
        self.flush()
        return self._connection

    @property
    def driver(self) -> Any:
        return self.connection.connection.driver_connection

    def execute(self, statement: sa.Executable, parameters: Any = None) -> sa.CursorResult[Any]:
        return self.connection.execute(statement, parameters)

    def execute_hot(self, statement: sa.Executable, *rows: Mapping[str, Any]) -> Any:
        """For constant statements on the path of every step, at a tenth of the cost. Returns the driver's cursor."""
        if self.pipeline:
            self.send(statement, *rows)
            return self._translating(self.pipeline.send)
        compiled = _compiled(statement, tuple(rows[0]), self._connection.dialect)
        if len(rows) == 1:
            return self.on_driver(lambda driver: driver.execute(compiled.sql, compiled.arguments(rows[0])))
        return self.on_driver(lambda driver: driver.cursor().executemany(compiled.sql, map(compiled.arguments, rows)))

    def send(self, statement: sa.Executable, *rows: Mapping[str, Any]) -> None:
        """As `execute_hot`, for no answer. It may travel with a later statement, which then raises its error."""
        if pipeline := self.pipeline:
            compiled = _compiled(statement, tuple(rows[0]), self._connection.dialect)
            for row in rows:
                pipeline.add(compiled.sql, compiled.arguments(row))
        else:
            self.execute_hot(statement, *rows)

    def flush(self) -> None:
        if self.pipeline and self.pipeline.unsent:
            self._translating(self.pipeline.send)

    def settled(self, key: object, read: Callable[[], T]) -> T:
        """For what no narrow write changes. Narrow writes that share a commit read it once."""
        if not self.is_narrow or key not in self._settled:
            self._settled[key] = read()
        value: T = self._settled[key]
        return value

    def on_driver(self, work: Callable[[Any], T]) -> T:
        """With the driver's errors turned into SQLAlchemy's."""
        driver = self.driver
        return self._translating(lambda: work(driver))

    def _translating(self, work: Callable[[], T]) -> T:
        driver: Any = self._connection.connection.driver_connection
        dialect = self._connection.dialect
        try:
            return work()
        except driver.Error as error:
            if is_gone := dialect.is_disconnect(error, driver, None):
                self._connection.invalidate()
            raise sa.exc.DBAPIError.instance(None, None, error, driver.Error, connection_invalidated=is_gone) from None

    def on_commit(self, callback: Callable[[], object]) -> None:
        """Runs on this process's event loop once the transaction is on disk."""
        self.callbacks.append(callback)

    def announce(self, topic: str, about: str = "") -> None:
        """Tells every process's subscribers, once the transaction is on disk."""
        self.announcements[topic, about] = None

    def batch(self, write: Callable[["Transaction", list[T]], None], item: T) -> None:
        """Just before the commit, `write` is given all its items."""
        self.batches.setdefault(write, []).append(item)
