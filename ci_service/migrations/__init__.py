"""The schema's history. The service upgrades its database when it starts."""

from pathlib import Path

import sqlalchemy as sa

from ci_service.database import Transaction
from ci_service.errors import SetupError

_HERE = Path(__file__).parent
_VERSION = sa.table("alembic_version", sa.column("version_num"))


def newest() -> str:
    """A revision's file is named `v`, its number, and what it does."""
    return max(path.name[1:].partition("_")[0] for path in _HERE.glob("versions/v*.py"))


def revision_of(tx: Transaction) -> str | None:
    return tx.execute(sa.select(_VERSION)).scalar() if sa.inspect(tx.connection).has_table(_VERSION.name) else None


def upgrade(tx: Transaction) -> None:
    if revision_of(tx) == newest():
        return  # Without importing Alembic, which takes a tenth of a second.

    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": tx.connection})
    config.set_main_option("script_location", str(_HERE).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise SetupError(f"the database was written by a newer dynwf; upgrade this one ({error})") from None
