"""Dynamic workflows: tag each run with its tenant, and load that tenant's code whenever the run wakes."""

from ci_service.dynamic.dispatch import (
    LoadContext,
    LoadRunner,
    Runner,
    create_dynamic_workflow_entrypoint,
    dispatch_workflow,
    wrap_params,
)
from ci_service.dynamic.loader import Code, Loader

__all__ = [
    "Code",
    "LoadContext",
    "LoadRunner",
    "Loader",
    "Runner",
    "create_dynamic_workflow_entrypoint",
    "dispatch_workflow",
    "wrap_params",
]
