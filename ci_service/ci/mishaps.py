"""When a run's work fails, asks whether the machine is to blame. If so, it is put right and the work is tried again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import sqlalchemy as sa
from pydantic import ValidationError

from ci_service.ci.commands.binding import Machine
from ci_service.ci.commands.disk_guard import WAITS_FOR_ROOM
from ci_service.ci.run_commits import RunCommits
from ci_service.engine.attempt import Attempt
from ci_service.engine.bindings import Caller
from ci_service.engine.lifecycle import Fenced
from ci_service.engine.protocol import RunFailed
from ci_service.engine.stretch import Stretch
from ci_service.errors import Refusal, SetupError, is_disk_full
from ci_service.sandboxes.docker.client import EngineAway
from ci_service.workspaces.git.healing import points_to_damage
from dynwf import CommandFailed, StepFailed
from dynwf.errors import PassingFault

_NOT_THE_MACHINES = (RunFailed, Fenced, sa.exc.SQLAlchemyError, ValidationError)
_MENDED = "the repo's mirror was damaged, and has been mended"


class Mishaps:
    """Nothing here is done until something has failed."""

    def __init__(self, machine: Machine, repo_id: int) -> None:
        self._workspaces, self._disk, self._repo_id = machine.workspaces, machine.executions.disk, repo_id
        self._mirror = machine.workspaces.mirror(repo_id)

    @asynccontextmanager
    async def around_stretch(self, stretch: Stretch) -> AsyncIterator[None]:
        repairs = self._mirror.repairs
        try:
            yield
        except _NOT_THE_MACHINES:
            raise
        except Exception as error:
            if is_disk_full(error):
                stretch.log(f"dynwf: {WAITS_FOR_ROOM}\n")
            await self._put_right(error, repairs, None)
            raise

    @asynccontextmanager
    async def around_call(self, commits: RunCommits, caller: Caller) -> AsyncIterator[None]:
        assert isinstance(caller, Attempt)
        repairs = self._mirror.repairs
        try:
            yield
        except _NOT_THE_MACHINES:
            raise
        except EngineAway as error:
            raise PassingFault(str(error)) from None
        except CommandFailed as error:
            if (suspect := points_to_damage(error)) and not caller.step.unsafe:
                await self._mirror.mend()
                if await commits.find_again(caller) or self._mirror.repairs != repairs:
                    raise PassingFault(_MENDED) from None
            # It is most likely the command's own fault, so nobody waits for a longer look.
            self._workspaces.look_over(self._repo_id, suspect=suspect)
            raise
        except Exception as error:
            await self._put_right(error, repairs, caller, commits)
            raise

    async def _put_right(
        self, error: Exception, repairs: int, attempt: Attempt | None, commits: RunCommits | None = None
    ) -> None:
        """Raises `PassingFault` if another try may now go better."""
        if is_disk_full(error):
            await self._disk.until_room(attempt)
            raise PassingFault("the disk was full") from None
        if isinstance(error, StepFailed | Refusal) and not isinstance(error, SetupError):
            if commits and await commits.find_again(attempt):
                raise PassingFault(_MENDED) from None
            return
        await self._mirror.mend(suspect=points_to_damage(error))
        refetched = commits is not None and await commits.find_again(attempt)
        remade = self._workspaces.make_folders() | await self._workspaces.bases(self._repo_id).drop_damaged()
        if refetched or self._mirror.repairs != repairs:
            raise PassingFault(_MENDED) from None
        if remade:
            raise PassingFault("the data folder was damaged, and has been mended") from None
