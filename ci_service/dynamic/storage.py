"""`env.storage`: small durable values, in a space that the host chooses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import Field, StrictFloat, StrictInt
from sqlmodel import Field as Column
from sqlmodel import SQLModel

from ci_service.database import Transaction, tables_of
from ci_service.engine.bindings import Caller, exposed
from ci_service.engine.json_values import dump, load
from ci_service.errors import Invalid

Key = Annotated[str, Field(pattern=r"^[^\x00]{1,512}$")]
Keys = list[str]

_PAGE = 1000


class StorageRow(SQLModel, table=True):
    __tablename__ = "storage"

    scope: str = Column(primary_key=True)
    space: str = Column(primary_key=True)
    key: str = Column(primary_key=True)
    value: str


(storage,) = tables_of(StorageRow)


def delete_storage(tx: Transaction, scope: str) -> None:
    tx.execute(storage.delete().where(storage.c.scope == scope))


@dataclass(frozen=True)
class Storage:
    """Writes go to `space`. A key that it lacks is read from `fallback`."""

    scope: str
    space: str = ""
    fallback: str | None = None
    before_write: Callable[[Transaction], object] | None = None
    """May refuse, in the write's own transaction."""

    @exposed
    async def get(self, caller: Caller, key: Key, default: Any = None) -> Any:
        text = await caller.engine.database.read(lambda tx: self._read(tx, key))
        return default if text is None else load(text)

    @exposed
    async def put(self, caller: Caller, key: Key, value: Any) -> None:
        text = dump(value, "the value", caller.engine.settings.max_value_bytes)
        await caller.engine.database.write(lambda tx: self._write(tx, key, text))

    @exposed
    async def delete(self, caller: Caller, key: Key) -> bool:
        return await caller.engine.database.write(lambda tx: self._delete(tx, key))

    @exposed
    async def list(
        self, caller: Caller, prefix: str = "", *, after: str = "", limit: Annotated[int, Field(ge=1, le=_PAGE)] = _PAGE
    ) -> Keys:
        key = storage.c.key
        # A range, since LIKE ignores case in SQLite.
        matching = self._visible(), key >= prefix, key < prefix + "\U0010ffff", key > after
        query = sa.select(key).distinct().where(*matching).order_by(key).limit(limit)
        return [row.key for row in await caller.engine.database.rows(query)]

    @exposed
    async def increment(self, caller: Caller, key: Key, by: StrictInt | StrictFloat = 1) -> int | float:
        def add(tx: Transaction) -> int | float:
            value = load(self._read(tx, key) or "0")
            if type(value) not in (int, float):
                raise Invalid(f"cannot increment {key!r}, which holds a {type(value).__name__}")
            total: int | float = value + by
            self._write(tx, key, dump(total, "the sum"))
            return total

        return await caller.engine.database.write(add)

    def _visible(self) -> sa.ColumnElement[bool]:
        return (storage.c.scope == self.scope) & storage.c.space.in_([self.space, self.fallback or self.space])

    def _read(self, tx: Transaction, key: str) -> str | None:
        query = sa.select(storage.c.value).where(self._visible(), storage.c.key == key)
        return tx.execute(query.order_by(storage.c.space != self.space)).scalar()

    def _delete(self, tx: Transaction, key: str) -> bool:
        own = storage.c.scope == self.scope, storage.c.space == self.space, storage.c.key == key
        return bool(tx.execute(storage.delete().where(*own)).rowcount)

    def _write(self, tx: Transaction, key: str, text: str) -> None:
        if self.before_write:
            self.before_write(tx)
        self._delete(tx, key)
        tx.execute(storage.insert(), {"scope": self.scope, "space": self.space, "key": key, "value": text})
