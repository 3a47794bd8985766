"""Opens the vault, and moves all that is sealed from an old key to a new one."""

import secrets
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from ci_service.audit import record
from ci_service.ci.secrets.tables import SIGNING_KEY, keyring
from ci_service.ci.secrets.vault import Cipher, Vault
from ci_service.clock import Clock
from ci_service.database import Database, Model, Transaction
from ci_service.errors import SetupError


async def open_vault(database: Database, clock: Clock, key: str, old_keys: Sequence[str]) -> Vault:
    """Nothing else may be using the database. It is one transaction, so a crash leaves all under one key."""

    def unlock(tx: Transaction) -> tuple[Vault, bool]:
        cipher = Cipher(key)
        if (row := tx.execute(sa.select(keyring)).first()) is None:
            first = {"id": 1, "has_leftovers": False, "signing_key": cipher.seal(secrets.token_hex(32), SIGNING_KEY)}
            tx.execute(keyring.insert(), first)
        elif not opens(cipher, row.signing_key):
            for old in map(Cipher, old_keys):
                if opens(old, row.signing_key):
                    count = _reseal_all(tx, old, cipher)
                    tx.execute(keyring.update(), {"has_leftovers": True})
                    record(tx, clock.now(), "(service)", "rotate_key", "secret key", details={"values": count})
                    break
        row = tx.execute(sa.select(keyring)).one()
        return Vault(cipher, cipher.open(row.signing_key, SIGNING_KEY)), row.has_leftovers

    vault, has_leftovers = await database.write(unlock)
    if has_leftovers:
        await database.compact()
        await database.write(lambda tx: tx.execute(keyring.update(), {"has_leftovers": False}))
    return vault


def opens(cipher: Cipher, value: bytes) -> bool:
    with suppress(SetupError):
        return bool(cipher.open(value, SIGNING_KEY))
    return False


def _reseal_all(tx: Transaction, old: Cipher, new: Cipher) -> int:
    count = 0
    for column in (column for table in Model.metadata.tables.values() for column in table.c):
        if "sealed" not in column.info:
            continue
        table = column.table
        for row in tx.execute(sa.select(table).where(column.is_not(None))).mappings().all():
            place = column.info["sealed"].format_map(row)
            try:
                value = new.reseal(row[column], place, old)
            except SetupError:
                raise SetupError(
                    f"the key was not changed, since {column} holds a damaged value ({place}); "
                    "start with the old key, and replace or delete it"
                ) from None
            tx.execute(table.update().where(*(part == row[part] for part in table.primary_key)), {column.name: value})
            count += 1
    return count
