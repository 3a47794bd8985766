"""The envelope: wrapped when a run is created, unwrapped whenever it wakes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from ci_service.engine.json_values import dump
from ci_service.engine.protocol import RunFailed
from ci_service.engine.stretch import Stretch
from ci_service.engine.worker import Entrypoint
from dynwf import WorkflowEvent

_METADATA = "__workerLoaderMetadata"


class Runner(Protocol):
    async def run(self, event: WorkflowEvent[Any], step: Stretch) -> Any: ...


@dataclass(frozen=True)
class LoadContext:
    """Metadata routes. It never authorises, and holds no secrets."""

    metadata: dict[str, Any]
    instance_id: str
    scope: str
    """From the engine's own record of the run."""
    env: Any


LoadRunner = Callable[[LoadContext], Awaitable[Runner]]


def wrap_params(metadata: dict[str, Any], params: str) -> str:
    """Takes the params as JSON text, and gives the envelope as JSON text."""
    return f'{{"{_METADATA}":{dump(metadata, "the metadata")},"params":{params}}}'


async def dispatch_workflow(context: Any, event: WorkflowEvent[Any], step: Stretch, load_runner: LoadRunner) -> Any:
    """Finds the run's tenant, and runs that tenant's code on the params alone. `context` becomes `env`."""
    envelope = event.payload
    if not (isinstance(envelope, dict) and isinstance(envelope.get(_METADATA), dict)):
        raise RunFailed("the run names no tenant: it was not created through a wrapped binding")
    runner = await load_runner(LoadContext(envelope[_METADATA], event.instance_id, step.scope, context))
    return await runner.run(replace(event, payload=envelope.get("params")), step)


def create_dynamic_workflow_entrypoint(load_runner: LoadRunner, env: Any = None) -> Entrypoint:
    return partial(dispatch_workflow, env, load_runner=load_runner)
