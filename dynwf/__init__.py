"""Everything that a pipeline imports. This package needs only the standard library."""

from dynwf.bindings import Env, InstanceStatus, WorkflowInstance
from dynwf.change import Change, PullRequest
from dynwf.commands import build_image, read_file, run_in_sandbox, summarise
from dynwf.durations import Duration
from dynwf.entrypoint import WorkflowEntrypoint, WorkflowEvent
from dynwf.errors import (
    CommandFailed,
    EventTimeout,
    Interrupted,
    NonRetryableError,
    Rejected,
    StepFailed,
    StepTimeout,
)
from dynwf.http import Request, Response
from dynwf.records import (
    CommandResult,
    Environment,
    Image,
    Input,
    ReceivedEvent,
    Retry,
    Service,
    StepContext,
    Workspace,
)
from dynwf.step import WorkflowStep

__all__ = [
    "Change",
    "CommandFailed",
    "CommandResult",
    "Duration",
    "Env",
    "Environment",
    "EventTimeout",
    "Image",
    "Input",
    "InstanceStatus",
    "Interrupted",
    "NonRetryableError",
    "PullRequest",
    "ReceivedEvent",
    "Rejected",
    "Request",
    "Response",
    "Retry",
    "Service",
    "StepContext",
    "StepFailed",
    "StepTimeout",
    "WorkflowEntrypoint",
    "WorkflowEvent",
    "WorkflowInstance",
    "WorkflowStep",
    "Workspace",
    "build_image",
    "read_file",
    "run_in_sandbox",
    "summarise",
]
