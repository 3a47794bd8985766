"""The engine's parts, put together."""

import asyncio
from weakref import WeakValueDictionary

import sqlalchemy as sa

from ci_service.clock import Clock
from ci_service.database import Database, Transaction
from ci_service.engine.control import Control
from ci_service.engine.events import Events
from ci_service.engine.feed import Feed
from ci_service.engine.lifecycle import Lifecycle
from ci_service.engine.locks import Locks
from ci_service.engine.logs import Logs
from ci_service.engine.runs import Runs
from ci_service.engine.tables import ENDED, runs
from ci_service.engine.wake import WakePort
from ci_service.settings import Settings

_BATCH = 50


class Engine:
    def __init__(self, database: Database, port: WakePort, clock: Clock, settings: Settings) -> None:
        self.database, self.clock, self.settings = database, clock, settings
        self.observer = database.observer
        self.turns = WeakValueDictionary[str, asyncio.Semaphore]()
        self.lifecycle = Lifecycle(port, clock)
        self.locks = Locks(self.lifecycle)
        self.feed = Feed(database, self.lifecycle)
        self.logs = Logs(database)
        self.runs = Runs(self.lifecycle, self.locks, clock)
        self.events = Events(database, self.lifecycle, clock, settings.max_value_bytes)
        self.control = Control(database, self.lifecycle, self.locks, self.feed, clock)

    def recover(self, tx: Transaction) -> None:
        self.lifecycle.recover(tx)
        self.locks.free_stale(tx)

    def delete_some(self, tx: Transaction, scope: str) -> bool:
        """Terminates a batch of the scope's runs, newest first, and deletes some. False once there are none."""
        newest = sa.select(runs.c.id).where(runs.c.scope == scope).order_by(runs.c.id.desc()).limit(_BATCH)
        run_ids = tx.execute(newest).scalars().all()
        for run_id in run_ids:
            if (run := self.lifecycle.lock(tx, run_id)).status not in ENDED:
                self.control.terminate_locked(tx, run)
            self.locks.release(tx, run_id)
        self.runs.delete_some(tx, run_ids)
        return bool(run_ids)

    async def delete_run(self, run_id: str) -> None:
        while await self.database.write(lambda tx: self.runs.delete_some(tx, [run_id])):
            pass
