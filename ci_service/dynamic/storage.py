"""`env.storage`: small durable values, in a space that the host chooses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import Field, StrictFloat, StrictInt
from sqlmodel import Field as Column

from ci_service.database import Model, Transaction, tables_of
from ci_service.engine.bindings import Caller, exposed
from ci_service.engine.json_values import dump, dump_aside, load
from ci_service.errors import Invalid, TooLarge

Key = Annotated[str, Field(pattern=r"^[^\x00]{1,512}$")]
Keys = list[str]

_PAGE = 1000
# About what the database needs for a row, so that tiny entries cannot take many times the limit.
_ENTRY_BYTES = 100


class StorageRow(Model, table=True):
    __tablename__ = "storage"

    scope: str = Column(primary_key=True)
    space: str = Column(primary_key=True)
    key: str = Column(primary_key=True)
    size: int = Column(description="What it counts for, in bytes.")
    value: str


class SpaceRow(Model, table=True):
    __tablename__ = "storage_spaces"

    scope: str = Column(primary_key=True)
    space: str = Column(primary_key=True)
    size: int = Column(description="The sum of its entries' sizes.")
    abandoned_at: float | None = Column(description="When what it belongs to went away.")


storage, spaces = tables_of(StorageRow, SpaceRow)


def delete_storage(tx: Transaction, scope: str, space: str | None = None) -> None:
    which = {"scope": scope} if space is None else {"scope": scope, "space": space}
    for table in (storage, spaces):
        tx.execute(table.delete().filter_by(**which))


def update_space(tx: Transaction, scope: str, space: str, **columns: Any) -> None:
    this = {"scope": scope, "space": space}
    if not tx.execute(spaces.update().filter_by(**this), columns).rowcount:
        tx.execute(spaces.insert(), {**this, "size": 0, **columns})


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
        text = await dump_aside(value, "the value", caller.engine.settings.max_value_bytes)
        await caller.engine.database.write(lambda tx: self._write(tx, caller, key, text))

    @exposed
    async def delete(self, caller: Caller, key: Key) -> bool:
        return await caller.engine.database.write(lambda tx: self._write(tx, caller, key, None))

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
            self._write(tx, caller, key, dump(total, "the sum"))
            return total

        return await caller.engine.database.write(add)

    def _visible(self) -> sa.ColumnElement[bool]:
        return (storage.c.scope == self.scope) & storage.c.space.in_([self.space, self.fallback or self.space])

    def _read(self, tx: Transaction, key: str) -> str | None:
        query = sa.select(storage.c.value).where(self._visible(), storage.c.key == key)
        return tx.execute(query.order_by(storage.c.space != self.space)).scalar()

    def _write(self, tx: Transaction, caller: Caller, key: str, text: str | None) -> bool:
        """None deletes. Returns whether the key was there."""
        if self.before_write and text is not None:
            self.before_write(tx)
        own, limit = {"scope": self.scope, "space": self.space}, caller.engine.settings.max_storage_bytes
        before = tx.execute(sa.select(storage.c.size).filter_by(**own, key=key)).scalar() or 0
        size = 0 if text is None else len(key.encode()) + len(text.encode()) + _ENTRY_BYTES
        if size != before:
            total = (tx.execute(sa.select(spaces.c.size).filter_by(**own)).scalar() or 0) + size - before
            if size > before and total > limit:
                raise TooLarge(
                    f"the storage would hold {total} bytes, over the limit of {limit} (DYNWF_MAX_STORAGE_BYTES)"
                )
            update_space(tx, self.scope, self.space, size=total)
        if before:
            tx.execute(storage.delete().filter_by(**own, key=key))
        if text is not None:
            tx.execute(storage.insert(), {**own, "key": key, "size": size, "value": text})
        return bool(before)
