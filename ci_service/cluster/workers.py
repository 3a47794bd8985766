"""What each worker says of itself. It informs people and picks a queue; no claim on a run depends on it."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from sqlmodel import Field

from ci_service.database import Model, Transaction, tables_of
from ci_service.engine.wake import ANYWHERE


class WorkerRow(Model, table=True):
    __tablename__ = "workers"

    id: str = Field(primary_key=True)
    name: str
    labels: list[str] = Field(sa_type=sa.JSON)
    slots: int
    runs: int
    draining: bool
    seen_at: float = Field(description="By the database's clock, as is `fresh_until`.")
    fresh_until: float


class ReservationRow(Model, table=True):
    """It outlives its repo, or deleting that would open the label's machines to every other."""

    __tablename__ = "reservations"

    label: str = Field(primary_key=True)
    repo_id: int
    environment: str


workers, reservations = tables_of(WorkerRow, ReservationRow)

NOW = sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Float)
IS_ALIVE = workers.c.fresh_until > NOW


def all_workers(tx: Transaction) -> list[sa.Row[Any]]:
    return list(tx.execute(sa.select(workers, IS_ALIVE.label("alive")).order_by(workers.c.name, workers.c.id)))


def reservations_of(tx: Transaction) -> dict[str, sa.Row[Any]]:
    return {row.label: row for row in tx.execute(sa.select(reservations).order_by(reservations.c.label))}


def served(labels: Collection[str], reserved: Collection[str]) -> set[str]:
    """What a step may ask for to run on a worker with these labels. A reserved one shuts out the rest."""
    return set(labels).intersection(reserved) or {*labels, ANYWHERE}
