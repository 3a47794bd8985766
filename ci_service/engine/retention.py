"""Removes what finished runs no longer need to keep. An unfinished run loses nothing."""

import logging

import sqlalchemy as sa

from ci_service.database import Transaction
from ci_service.engine.core import Engine
from ci_service.engine.tables import runs
from ci_service.settings import Settings

logger = logging.getLogger(__name__)

_BATCH, _HOUR, _DAY, _SHORTEST_ROUND = 20, 3600, 86400, 10


def round_seconds(settings: Settings) -> float:
    """An hour, or less where things are kept for so short a time that an hour would multiply it."""
    kept = min(settings.keep_files_days, settings.keep_runs_days) * _DAY
    return min(max(kept / 4, _SHORTEST_ROUND), _HOUR)


async def enforce_retention(engine: Engine) -> None:
    seconds = round_seconds(engine.settings)
    while True:
        next_round = engine.clock.now() + seconds
        try:
            while await engine.database.write(lambda tx: _expire_some(tx, engine)):
                pass
        except sa.exc.SQLAlchemyError:
            logger.exception("could not remove expired runs")
        await engine.clock.sleep(min(next_round - engine.clock.now(), seconds))


def _expire_some(tx: Transaction, engine: Engine) -> bool:
    def older_than(days: float, *, files_expired: bool) -> list[str]:
        old = runs.c.finished_at < engine.clock.now() - days * _DAY
        return list(
            tx.execute(sa.select(runs.c.id).where(runs.c.files_expired == files_expired, old).limit(_BATCH)).scalars()
        )

    settings = engine.settings
    if expired := older_than(min(settings.keep_files_days, settings.keep_runs_days), files_expired=False):
        engine.runs.expire_files(tx, expired)
    deleted = older_than(settings.keep_runs_days, files_expired=True)
    engine.runs.delete_some(tx, deleted)
    return bool(expired or deleted)
