"""The only truth: SQLite for one machine, PostgreSQL for many."""

from ci_service.database.core import Database, Series
from ci_service.database.transaction import BIG_ID, Transaction, tables_of

__all__ = ["BIG_ID", "Database", "Series", "Transaction", "tables_of"]
