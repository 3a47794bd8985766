"""`runs_on`: which worker a step's commands may run on."""

import re
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from ci_service.ci.builds import BuildRecord
from ci_service.ci.environments.rules import check_environment_name
from ci_service.ci.repos.store import find_repo
from ci_service.ci.repos.tables import repos
from ci_service.cluster.workers import all_workers, reservations, reservations_of, served
from ci_service.database import Transaction
from ci_service.engine.attempt import Attempt
from ci_service.engine.core import Engine
from ci_service.engine.protocol import Failure
from ci_service.engine.wake import ANYWHERE
from ci_service.errors import Invalid, NotFound
from ci_service.settings import LABEL


class Placement:
    def __init__(self, engine: Engine) -> None:
        self._database, self._labels = engine.database, set(engine.settings.labels)
        self._is_alone = engine.lifecycle.worker is None

    async def settle(self, attempt: Attempt, build: BuildRecord, label: str | None) -> None:
        """Returns if the command may run here. If not, the step begins again on a worker where it may."""
        if attempt.label is None:
            attempt.label = label or ANYWHERE
        elif label not in (None, attempt.label):
            raise Invalid(f"a step stays where its first command ran; give runs_on={label!r} to that one too")
        async with attempt.placing:
            if not attempt.is_placed:  # The first command may have been cancelled on the way.
                await self._place(attempt, build, attempt.label)
                attempt.is_placed = True

    async def _place(self, attempt: Attempt, build: BuildRecord, label: str) -> None:
        try:
            reserved = await self._database.read(reservations_of) if label or self._labels else {}
            if (kept := reserved.get(label)) and (kept.repo_id, kept.environment) != (
                build.repo.id,
                attempt.step.environment,
            ):
                whose = f"environment={kept.environment!r}" if kept.repo_id == build.repo.id else "another repo"
                raise Invalid(f"the label {label!r} is reserved for steps with {whose}")
            serves = self._labels | {ANYWHERE} if self._is_alone else served(self._labels, reserved)
            if label not in serves:
                await self._move(attempt, label, reserved)
        except Invalid as error:
            attempt.stop(Failure("NonRetryableError", str(error)))  # Not to be caught, and the next command let in.
            raise

    async def _move(self, attempt: Attempt, label: str, reserved: Collection[str]) -> None:
        if self._is_alone:
            raise Invalid(f"no worker has the label {label!r}; start the service with --label {label}")
        if label:
            known = await self._database.read(all_workers)
            has_one = any(row.alive and label in served(row.labels, reserved) for row in known)
            attempt.note(
                f"moving to a worker with the label {label!r}"
                if has_one
                else f"no worker has the label {label!r}; this step waits until one has"
            )
        await attempt.move()

    async def reserve(self, label: str, repo: str, environment: str) -> None:
        if not re.fullmatch(LABEL, label):
            raise Invalid(f"a label is 1 to 60 letters, digits, _, . and -, unlike {label!r:.80}")
        check_environment_name(environment)

        def store(tx: Transaction) -> None:
            row = {"label": label, "repo_id": find_repo(tx, repo).id, "environment": environment}
            tx.execute(reservations.delete().filter_by(label=label))
            tx.execute(reservations.insert(), row)

        await self._database.write(store)

    async def reserved(self) -> list[sa.Row[Any]]:
        named = sa.select(reservations, repos.c.name.label("repo")).outerjoin(
            repos, repos.c.id == reservations.c.repo_id
        )
        return await self._database.rows(named.order_by(reservations.c.label))

    async def release(self, label: str) -> None:
        if not await self._database.write(lambda tx: tx.execute(reservations.delete().filter_by(label=label)).rowcount):
            raise NotFound(f"the label {label!r} is not reserved")


class AnyLabel(Placement):
    """For a developer's machine, which stands in for every worker."""

    async def settle(self, attempt: Attempt, build: BuildRecord, label: str | None) -> None:
        """Everything runs here."""
