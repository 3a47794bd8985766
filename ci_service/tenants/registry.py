"""Storing, listing and deleting tenants."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.database import Transaction
from ci_service.dynamic.storage import delete_storage
from ci_service.engine.core import Engine
from ci_service.errors import Invalid, NotFound, TooLarge
from ci_service.tenants.tables import sources, tenants

SCOPE = "tenant:"

_ID = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
LOG_CHARACTERS = 64 * 1024
_THIS = tenants.c.id == sa.bindparam("tenant")
_SUMMARY = sa.select(*tenants.c["id", "version", "updated_at"])
_ONE = _SUMMARY.where(_THIS)
_SOURCE = sa.select(sources.c.text).where(
    sources.c.tenant_id == sa.bindparam("tenant"), sources.c.version == sa.bindparam("version")
)


@dataclass(frozen=True)
class Source:
    tenant: str
    text: str
    version: str


class Registry:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._database = engine, engine.database

    def checked(self, tenant: str, text: str) -> Source:
        if not _ID.fullmatch(tenant):
            raise Invalid("a tenant's id is 1 to 100 letters, digits and _, with . or - after the first")
        if len(data := text.encode()) > (limit := self._engine.settings.max_source_bytes):
            raise TooLarge(f"the source is {len(data)} bytes, over the limit of {limit} (DYNWF_MAX_SOURCE_BYTES)")
        return Source(tenant, text, hashlib.sha256(data).hexdigest())

    async def store(self, source: Source) -> sa.Row[Any]:
        def store(tx: Transaction) -> sa.Row[Any]:
            this, row = {"tenant": source.tenant}, {"version": source.version, "updated_at": self._engine.clock.now()}
            if not tx.execute(tenants.update().where(_THIS), this | row).rowcount:
                tx.execute(tenants.insert(), {"id": source.tenant, "fetch_log": "", **row})
            if not tx.execute(_SOURCE, {**this, "version": source.version}).first():
                tx.execute(
                    sources.insert(), {"tenant_id": source.tenant, "version": source.version, "text": source.text}
                )
            return self.find(tx, source.tenant)

        return await self._database.write(store)

    def find(self, tx: Transaction, tenant: str) -> sa.Row[Any]:
        if (row := tx.execute(_ONE, {"tenant": tenant}).first()) is None:
            raise NotFound(f"there is no tenant {tenant!r}; add it with PUT /api/v1/tenants/{{id}}")
        return row

    def version(self, tx: Transaction, tenant: str) -> str:
        return tx.settled((SCOPE, tenant), lambda: str(self.find(tx, tenant).version))

    def source(self, tx: Transaction, tenant: str, version: str) -> str:
        text: str | None = tx.execute(_SOURCE, {"tenant": tenant, "version": version}).scalar()
        if text is None:
            raise NotFound(f"the tenant {tenant!r} has been deleted")
        return text

    async def page(self, after: str, limit: int) -> list[sa.Row[Any]]:
        return await self._database.rows(_SUMMARY.where(tenants.c.id > after).order_by(tenants.c.id).limit(limit))

    def fetch_log(self, tx: Transaction, tenant: str) -> str:
        self.find(tx, tenant)
        return str(tx.execute(sa.select(tenants.c.fetch_log).where(_THIS), {"tenant": tenant}).scalar_one())

    def add_to_fetch_log(self, tx: Transaction, tenant: str, text: str) -> None:
        if not tx.execute(_ONE, {"tenant": tenant}).first():
            return
        log = (self.fetch_log(tx, tenant) + text.replace("\0", ""))[-LOG_CHARACTERS:]
        tx.execute(tenants.update().where(_THIS), {"tenant": tenant, "fetch_log": log})

    async def remove(self, tenant: str) -> None:
        """With its storage and its runs, which are terminated. The tenant goes last, so a crash orphans nothing."""

        def delete_some(tx: Transaction) -> bool:
            self.find(tx, tenant)
            if self._engine.delete_some(tx, SCOPE + tenant):
                return True
            delete_storage(tx, SCOPE + tenant)
            tx.execute(tenants.delete().where(_THIS), {"tenant": tenant})
            return False

        while await self._database.write(delete_some):
            pass
