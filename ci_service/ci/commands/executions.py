"""Sees one command through: started once, attached to after a restart, followed to its end, and cleared away."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import sqlalchemy as sa

from ci_service.ci.commands.disk_guard import DiskGuard
from ci_service.engine.attempt import Attempt
from ci_service.engine.core import Engine
from ci_service.engine.lasting import is_needed
from ci_service.errors import Refusal
from ci_service.sandboxes.backend import Command, CommandLost, Exit, Mount, Running
from ci_service.sandboxes.backends import Backends
from ci_service.sandboxes.capture import Capture
from ci_service.sandboxes.docker.client import EngineAway
from ci_service.sandboxes.masking import Secrets
from ci_service.workspaces.views import Ending, View, Views

logger = logging.getLogger(__name__)

_LOG_SECONDS = 0.05
_CLEAR_AFTER_SECONDS = 0.5
_SETTLE_SECONDS = 1
_GRACE_OF_STRAYS = 10


class Executions:
    def __init__(self, engine: Engine, views: Views, backends: Backends) -> None:
        self.views = views
        self._engine, self._backends = engine, backends
        self._in_hand: set[str] = set()
        self._to_clear = set(views.names())
        self._unwatched = {
            view.name: view.repo_id for view in map(views.find, self._to_clear) if view and not view.ending
        }
        """They may be running, and no attempt follows them. With their repos' ids."""
        self._stopped: set[str] = set()
        """Their exit status is our own doing. If their run comes back to this worker, they count as lost."""
        self._stray: str | None = None
        self._changed, self._busy = asyncio.Event(), asyncio.Event()
        self.disk = DiskGuard(views, engine.settings.data, engine.settings.min_free_bytes, self._kill)
        engine.locks.before_freeing.append(self._until_strays_stop)

    @asynccontextmanager
    async def holding(self, repo_id: int, name: str) -> AsyncIterator[None]:
        """The folder stays after the block, until its attempt's outcome is in the journal."""
        while name == self._stray:
            await asyncio.sleep(_LOG_SECONDS)
        self._in_hand.add(name)
        self._unwatched.pop(name, None)
        self._busy.set()
        mounted = False
        try:
            yield
        except BaseException:
            mounted = (view := self.views.find(name)) is not None and not view.ending
            raise
        finally:
            if not mounted:
                self.views.release(repo_id, name)
            elif name not in self._stopped:
                self._unwatched[name] = repo_id
            self._in_hand.discard(name)
            self._to_clear.add(name)
            self._changed.set()

    async def find(self, name: str) -> tuple[View, Running | None] | None:
        """What was begun under this name before a crash, unless it is lost. One that has ended needs no `Running`."""
        if not self.views.path(name).exists():
            return None
        self.disk.check(name)
        if name not in self._stopped and (view := self.views.find(name)):
            if view.ending:
                return view, None
            if running := await self._backends.choose(container=view.container).attach(view.folder):
                return view, running
        await self.clear(name)
        return None

    async def make_way(self, attempt: Attempt, repo_id: int) -> None:
        """A step that ends while nobody follows its command gives up its key, and lets its run go on, too early."""
        of_repo = repo_id if attempt.step.lock_key or attempt.step.environment else None
        if await self._has_strays(attempt.run_id, of_repo):
            attempt.note("waiting for the command of a step that has ended to stop")
            with attempt.off_the_clock():
                await self._until_strays_stop(attempt.run_id, of_repo)

    async def start(self, attempt: Attempt, view: View, command: Command) -> Running:
        view.container, view.started = command.image is not None, time.time()
        if command.image:
            view.images = {"": command.image, **{name: service.image for name, service in command.services.items()}}
        self.views.save(view)
        try:
            backend = self._backends.choose(container=view.container)
            return await backend.start(command, Mount(view.mounted, view.folder, view.git_objects))
        except BaseException:
            if not attempt.detached:
                await self.clear(view.name)
            raise

    async def finish(
        self, attempt: Attempt, view: View, running: Running | None, masked: Secrets, grace: float, *, resumed: bool
    ) -> tuple[Ending, Capture]:
        logged = attempt.step.logged.get(view.name, 0)
        capture = Capture(str(self.views.path(view.name)), masked, partial(attempt.log, view.name), logged)
        if running is None:
            assert view.ending
            attempt.spend(view.ending.duration)
            await capture.finish()
            return view.ending, capture
        try:
            # One that ended while the service was down has not timed out, however long ago it began.
            still_running = (
                asyncio.get_running_loop().call_later(_SETTLE_SECONDS, _charge, attempt, view) if resumed else None
            )
            followed_from = time.time()
            try:
                exit = await _follow(running, capture)
            finally:
                if still_running:
                    still_running.cancel()
            ended = time.time()
            if resumed and ended - followed_from < _SETTLE_SECONDS:
                ended = self.views.last_active(view.name)
            duration = max(ended - view.started, 0)
            await capture.finish()
        except asyncio.CancelledError:
            if not attempt.detached:
                self._stopped.add(view.name)
                await _stop(running, grace)
                await capture.finish()
            raise
        except (CommandLost, Refusal):
            await capture.finish()
            self.disk.check(view.name)
            raise
        finally:
            running.detach()
        await self.disk.relieve()
        self.disk.check(view.name)

        async def keep() -> Ending:
            view.ending = Ending(exit.code, exit.limit, duration, await self.views.seal(view))
            self.views.save(view)
            return view.ending

        ending = await self.disk.patiently(attempt, keep)
        if view.container:  # Its services need not wait for the rest of the step.
            await self._backends.choose(container=True).remove(view.folder)
        return ending, capture

    async def clear(self, name: str) -> None:
        await self._kill(name)
        self.disk.forget(name)
        self.views.remove(name)
        self._stopped.discard(name)

    async def until_idle(self) -> None:
        while self._in_hand:
            await asyncio.sleep(_LOG_SECONDS)

    async def watch_disk(self) -> None:
        """Apart from the stretches, which a full disk would stop."""
        while True:
            if not (self._in_hand or self._to_clear):
                self._busy.clear()
                await self._busy.wait()
            await asyncio.sleep(_LOG_SECONDS)
            try:
                await self.disk.relieve()
            except Exception:
                logger.exception("could not make room on the disk")

    async def _kill(self, name: str) -> None:
        view = self.views.find(name)
        for backend in self._backends.all if view is None else [self._backends.choose(container=view.container)]:
            await backend.remove(f"commands/{name}")

    async def clear_away(self) -> None:
        """Removes the folders that no attempt needs, and stops a command whose run ended while nobody watched it."""
        while True:
            if not self._to_clear:
                self._changed.clear()
                await self._changed.wait()
            await asyncio.sleep(_CLEAR_AFTER_SECONDS)
            try:
                unneeded = await self._unneeded(list(self._to_clear - self._in_hand))
            except sa.exc.SQLAlchemyError as error:
                logger.warning("could not tell which commands are over: %s", error)
                continue
            self._to_clear.difference_update(unneeded)
            for name in unneeded:
                if name not in self._in_hand:  # Its run may have come back meanwhile.
                    await self._clear_stray(name)
                    await asyncio.sleep(0)  # A large matrix leaves hundreds at once.

    async def _until_strays_stop(self, run_id: str, repo_id: int | None = None) -> None:
        while await self._has_strays(run_id, repo_id):
            await asyncio.sleep(_LOG_SECONDS)

    async def _has_strays(self, run_id: str, repo_id: int | None) -> bool:
        names = [name for name, repo in self._unwatched.items() if repo == repo_id or name.startswith(run_id)]
        return bool(names and await self._unneeded(names))

    async def _unneeded(self, names: list[str]) -> list[str]:
        worker = self._engine.lifecycle.worker
        return await self._engine.database.read(lambda tx: [name for name in names if not is_needed(tx, name, worker)])

    async def _clear_stray(self, name: str) -> None:
        self._stray = name
        try:
            self.disk.forget(name)
            if (found := await self.find(name)) and (running := found[1]):
                await _stop(running, _GRACE_OF_STRAYS)
                running.detach()
            await self.clear(name)
        except EngineAway:
            self._to_clear.add(name)
        except Exception:
            logger.exception("could not clear away the command %s; the next start tries again", name)
        finally:
            self._stray = None
            self._unwatched.pop(name, None)


def _charge(attempt: Attempt, view: View) -> None:
    attempt.spend(time.time() - view.started)


async def _follow(running: Running, capture: Capture) -> Exit:
    ended = asyncio.create_task(running.wait())
    try:
        while not (await asyncio.wait([ended], timeout=_LOG_SECONDS))[0]:
            await capture.catch_up()
        return ended.result()
    finally:
        if ended.cancel():
            await asyncio.wait([ended])
        elif not ended.cancelled():
            ended.exception()


async def _stop(running: Running, grace: float) -> None:
    with suppress(CommandLost, Refusal):
        await running.signal(kill=False)
        try:
            await asyncio.wait_for(running.wait(), grace)
        except TimeoutError:
            await running.signal(kill=True)
            await running.wait()
