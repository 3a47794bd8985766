"""The schema's history. The service upgrades its database when it starts."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from ci_service.database import Transaction
from ci_service.errors import SetupError


def upgrade(tx: Transaction) -> None:
    config = Config(attributes={"connection": tx.connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise SetupError(f"the database was written by a newer dynwf; upgrade this one ({error})") from None
