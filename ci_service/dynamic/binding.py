"""`env.workflows`: creates runs inside the envelope, and reaches only the runs that are its owner's."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import Field

from ci_service.database import Transaction
from ci_service.dynamic.dispatch import wrap_params
from ci_service.engine.bindings import Caller, exposed
from ci_service.engine.fields import Fields
from ci_service.engine.json_values import dump, load
from ci_service.engine.runs import NewRun
from ci_service.errors import Conflict
from dynwf import InstanceStatus, WorkflowInstance

OwnId = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]{1,200}$")]


class NewInstance(Fields):
    params: Any = None
    id: OwnId | None = None


Batch = Annotated[list[NewInstance], Field(max_length=100)]


@dataclass(frozen=True)
class DynamicWorkflowBinding:
    """The host makes it, so a tenant has no say in the metadata, the scope or the owner."""

    metadata: dict[str, Any]
    scope: str
    """Its runs share concurrency keys, and one fair share of the engine."""
    owner: str
    """It reaches the runs of every binding with this owner, and no others."""
    name: str = "workflows"
    """Its name in `env`."""
    on_create: Callable[[Transaction, str], None] | None = None
    """Called with each new run's id, in the transaction that stores it."""

    def add(
        self,
        tx: Transaction,
        caller: Caller,
        wanted: Sequence[NewInstance],
        *,
        reuse: bool,
        effects: Sequence[str | None] = (),
    ) -> list[str]:
        """Returns the runs' ids. An own id that is taken is a conflict, unless `reuse` or it is this same effect."""
        runs, limit, ids = caller.engine.runs, caller.engine.settings.max_value_bytes, []
        for new, effect in zip_longest(wanted, effects):
            params = wrap_params(self.metadata, dump(new.params, "the params", limit))
            # So that an attempt that a crash repeats finds the run that it made, and makes no second one.
            key = new.id or (effect and hashlib.sha256(f"{effect} {caller.number}".encode()).hexdigest()[:32])
            if key and (earlier := runs.with_key(tx, self.owner, key)):
                if not (reuse or (effect and earlier.origin == effect)):
                    raise Conflict(f"the id {key!r} is taken, by run {earlier.id}")
                ids.append(earlier.id)
            else:
                ids.append(runs.create(tx, NewRun(params, self.scope, self.owner, key, effect)))
                if self.on_create:
                    self.on_create(tx, ids[-1])
        return ids

    @exposed
    async def create(self, caller: Caller, params: Any = None, id: OwnId | None = None) -> WorkflowInstance:
        return (await self._create(caller, [NewInstance(params=params, id=id)], reuse=False))[0]

    @exposed
    async def create_batch(self, caller: Caller, batch: Batch) -> list[WorkflowInstance]:
        """All or none. An id that is taken gives the run that has it."""
        return await self._create(caller, batch, reuse=True)

    @exposed
    async def get(self, caller: Caller, id: str) -> WorkflowInstance:
        return WorkflowInstance((await self._find(caller, id)).id, self.name)

    @exposed
    async def status(self, caller: Caller, id: str) -> InstanceStatus:
        return status_of(await self._find(caller, id))

    @exposed
    async def pause(self, caller: Caller, id: str) -> None:
        await caller.engine.control.pause((await self._find(caller, id)).id)

    @exposed
    async def resume(self, caller: Caller, id: str) -> None:
        await caller.engine.control.resume((await self._find(caller, id)).id)

    @exposed
    async def terminate(self, caller: Caller, id: str) -> None:
        await caller.engine.control.terminate((await self._find(caller, id)).id)

    @exposed
    async def restart(self, caller: Caller, id: str, from_step: str | int | None = None) -> None:
        await caller.engine.control.restart((await self._find(caller, id)).id, from_step)

    @exposed
    async def retry(self, caller: Caller, id: str) -> None:
        await caller.engine.control.retry((await self._find(caller, id)).id)

    @exposed
    async def send_event(self, caller: Caller, id: str, *, type: str, payload: Any = None) -> None:
        await caller.engine.events.send((await self._find(caller, id)).id, type, payload, caller.name)

    async def _create(self, caller: Caller, wanted: list[NewInstance], *, reuse: bool) -> list[WorkflowInstance]:
        effects = [caller.next_effect(new.id or dump(new.params, "the params")) for new in wanted]
        ids = await caller.engine.database.write(lambda tx: self.add(tx, caller, wanted, reuse=reuse, effects=effects))
        return [WorkflowInstance(id, self.name) for id in ids]

    async def _find(self, caller: Caller, id: str) -> sa.Row[Any]:
        return await caller.engine.database.read(lambda tx: caller.engine.runs.owned(tx, self.owner, id))


def status_of(run: sa.Row[Any]) -> InstanceStatus:
    return {"id": run.id, "status": run.status, "output": load(run.output or "null"), "error": run.error}


def wrap_workflow_binding(
    metadata: dict[str, Any],
    *,
    scope: str | None = None,
    owner: str | None = None,
    name: str = "workflows",
    on_create: Callable[[Transaction, str], None] | None = None,
) -> DynamicWorkflowBinding:
    """By default, bindings with equal metadata are one tenant. Give `scope` if it also names a version of the code."""
    scope = scope or json.dumps(metadata, sort_keys=True)
    return DynamicWorkflowBinding(metadata, scope, owner or scope, name, on_create)
