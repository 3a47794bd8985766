"""The only truth: SQLite for one machine, PostgreSQL for many."""

from ci_service.database.core import Database, Series
from ci_service.database.models import BIG_ID, Model, tables_of
from ci_service.database.transaction import Transaction

__all__ = ["BIG_ID", "Database", "Model", "Series", "Transaction", "tables_of"]
