"""Ties a store to a database, and fills it with what was made before it was there."""

import secrets
from contextlib import suppress

import sqlalchemy as sa

from ci_service.blobs import keys
from ci_service.blobs.bucket import Bucket
from ci_service.ci.stored.named import named_folders
from ci_service.ci.stored.tables import store_owner
from ci_service.database import Database
from ci_service.errors import SetupError, StoreDown
from ci_service.workspaces.sharing.stored_copies import StoredCopies


async def claim(database: Database, bucket: Bucket) -> bool:
    """Checks that the store can be used, and is this database's. Returns whether it was nobody's."""
    if not await database.rows(sa.select(store_owner)):
        row = {"id": 1, "token": secrets.token_hex(16)}
        with suppress(sa.exc.IntegrityError):  # Another node was first.
            await database.write(lambda tx: tx.execute(store_owner.insert(), row))
    token = (await database.rows(sa.select(store_owner)))[0].token.encode()
    try:
        if (found := await bucket.read(keys.OWNER)) not in (None, token):
            raise SetupError(
                "the store at DYNWF_BLOB_URL holds the files of another database; check DYNWF_DATABASE_URL, "
                "or give each service a prefix of its own"
            )
        await bucket.put(keys.OWNER, token)
    except StoreDown as error:
        raise SetupError(f"{error}; check DYNWF_BLOB_URL and, for S3, the AWS_* variables") from None
    return found is None


async def upload_local_files(database: Database, copies: StoredCopies) -> int:
    """The layers, cache entries and artifacts that the database names, this machine has and the store lacks.

    Returns how many there were.
    """
    count = 0
    for path in sorted(await database.read(named_folders)):
        if (copies.work / path).is_dir() and not await copies.bucket.has(keys.of_folder(path)):
            await copies.save(None, [path])
            count += 1
    return count
