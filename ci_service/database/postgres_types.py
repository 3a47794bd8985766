"""Makes PostgreSQL's numbers and text behave as SQLite's do, so that no table or query has to allow for both."""

from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types.string import StrDumperUnknown
from sqlalchemy.dialects.postgresql.base import PGTypeCompiler


class Types(PGTypeCompiler):
    def visit_INTEGER(self, type_: Any, **options: Any) -> str:
        """For columns and parameters alike."""
        return "BIGINT"

    def visit_VARCHAR(self, type_: Any, **options: Any) -> str:
        """Columns sort by code point, whatever the database's locale. Ranges of keys and cursors rely on it."""
        return 'VARCHAR COLLATE "C"' if isinstance(options.get("type_expression"), sa.Column) else "VARCHAR"


class _Text(StrDumperUnknown):
    def dump(self, text: str) -> Any:
        return super().dump(text.replace("\0", "\ufffd"))  # PostgreSQL's text cannot hold it.


class _Number(Loader):
    """A sum of integers would be a `Decimal`."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


def adapt(connection: "psycopg.Connection[Any]") -> None:
    connection.adapters.register_dumper(str, _Text)
    connection.adapters.register_loader("numeric", _Number)
