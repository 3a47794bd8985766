"""Running a source at once, to try it."""

from dataclasses import replace
from typing import Any

from ci_service.dynamic.binding import NewInstance
from ci_service.tenants.hosting import Hosting
from ci_service.tenants.registry import Registry


def tenant_of(actor: str) -> str:
    """No upload may have a tilde in its id, so this is never a real tenant."""
    return f"playground~{actor}"


async def try_out(hosting: Hosting, registry: Registry, actor: str, text: str, params: Any) -> str:
    """Returns the run's id."""
    source = replace(registry.checked("playground", text), tenant=tenant_of(actor))
    await hosting.install(source)
    [run_id] = await hosting.start(source.tenant, [NewInstance(params=params)], reuse=False)
    return run_id
