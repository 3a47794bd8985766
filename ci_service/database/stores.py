"""What differs between SQLite and PostgreSQL."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from ci_service.database.transaction import Transaction
from ci_service.errors import SetupError

_OPTIONS: dict[str, Any] = {
    "hide_parameters": True,
    "json_serializer": lambda value: msgspec.json.encode(value).decode(),
    "json_deserializer": msgspec.json.decode,
}

# So that a machine which vanishes is noticed in seconds, and not when TCP gives up.
CONNECTION = {"autocommit": True, "connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
_WRITERS_LOCK = int.from_bytes(b"dynwf")
# A process that freezes inside a transaction holds up the others until the server ends it.
_PATIENCE = "set_config('idle_in_transaction_session_timeout', '4s', true)"
_ALONE = f"SELECT {_PATIENCE}, pg_advisory_xact_lock({_WRITERS_LOCK})"
_SHARING = f"SELECT {_PATIENCE}, pg_advisory_xact_lock_shared({_WRITERS_LOCK})"


class Sqlite:
    def __init__(self, path: Path) -> None:
        url = sa.URL.create("sqlite", database=str(path))
        self.engine = sa.create_engine(url, connect_args={"timeout": 30}, **_OPTIONS)
        sa.event.listen(self.engine, "connect", self._configure)

    def begin_read(self, tx: Transaction) -> None:
        tx.on_driver(lambda driver: driver.execute("BEGIN"))

    def begin_write(self, tx: Transaction) -> None:
        tx.on_driver(lambda driver: driver.execute("BEGIN IMMEDIATE"))

    def before_commit(self, tx: Transaction) -> None:
        """Nothing waits to be sent."""

    def commit(self, tx: Transaction) -> None:
        tx.on_driver(lambda driver: driver.commit())

    def compact(self, tx: Transaction) -> None:
        tx.driver.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

    def _configure(self, connection: Any, record: object) -> None:
        connection.isolation_level = None  # Transactions are begun explicitly.
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")


class Postgres:
    """Writes take turns across the cluster, as they do on SQLite. Only narrow ones go side by side."""

    def __init__(self, url: str) -> None:
        import psycopg

        from ci_service.database.pipeline import Pipeline
        from ci_service.database.postgres_types import Types, adapt

        _check_url(url)

        def connect() -> Any:
            connection = psycopg.connect(url, **CONNECTION)  # type: ignore[arg-type]
            adapt(connection)
            return connection

        self.engine = sa.create_engine("postgresql+psycopg://", creator=connect, paramstyle="format", **_OPTIONS)
        self.engine.dialect.type_compiler_instance = Types(self.engine.dialect)
        self._new_pipeline = Pipeline
        self._pipeline: Pipeline | None = None
        """The writer's, kept only from one commit to the next."""

    def begin_read(self, tx: Transaction) -> None:
        tx.on_driver(lambda driver: driver.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"))

    def begin_write(self, tx: Transaction) -> None:
        """It travels with the write's first statement."""
        pipeline, self._pipeline = self._pipeline or tx.on_driver(self._new_pipeline), None
        pipeline.add("BEGIN")
        pipeline.add(_SHARING if tx.is_narrow else _ALONE)
        tx.pipeline = pipeline

    def before_commit(self, tx: Transaction) -> None:
        """A connection that went stale must show before the commit, which is never tried again."""
        if tx.pipeline and not tx.pipeline.in_transaction:
            tx.flush()

    def commit(self, tx: Transaction) -> None:
        assert tx.pipeline
        tx.pipeline.add("COMMIT")
        tx.flush()
        self._pipeline = tx.pipeline

    def compact(self, tx: Transaction) -> None:
        tx.driver.execute("VACUUM")


def _check_url(url: str) -> None:
    """The driver's own errors would quote a password that is not encoded, or take part of it for the host."""
    import psycopg

    with suppress(psycopg.ProgrammingError):
        parts = psycopg.conninfo.conninfo_to_dict(url)
        if not any("@" in str(parts.get(name, "")) for name in ("host", "port", "dbname")):
            return
    raise SetupError("DYNWF_DATABASE_URL cannot be read; percent-encode any @, /, % or space in its password")
