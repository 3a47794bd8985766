"""Dynamic workflows: tag each run with its tenant, and load that tenant's code whenever the run wakes."""

from ci_service.dynamic.binding import DynamicWorkflowBinding, wrap_workflow_binding
from ci_service.dynamic.dispatch import (
    LoadContext,
    LoadRunner,
    Runner,
    create_dynamic_workflow_entrypoint,
    dispatch_workflow,
)
from ci_service.dynamic.loader import Code, Loader
from ci_service.dynamic.platform import Platform, open_platform
from ci_service.dynamic.storage import Storage
from ci_service.engine.bindings import Caller, Host, exposed

__all__ = [
    "Caller",
    "Code",
    "DynamicWorkflowBinding",
    "Host",
    "LoadContext",
    "LoadRunner",
    "Loader",
    "Platform",
    "Runner",
    "Storage",
    "create_dynamic_workflow_entrypoint",
    "dispatch_workflow",
    "exposed",
    "open_platform",
    "wrap_workflow_binding",
]
