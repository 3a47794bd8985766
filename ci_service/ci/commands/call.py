"""One call of `run_in_sandbox`, on its way to a result."""

from dataclasses import dataclass

from ci_service.ci.commands.options import Options
from ci_service.engine.attempt import Attempt
from ci_service.sandboxes.backend import Command
from ci_service.workspaces.commits.checkout import Checkout
from ci_service.workspaces.layers.stacks import Stack


@dataclass
class Call:
    attempt: Attempt
    name: str
    checkout: Checkout
    stack: Stack
    options: Options
    command: Command
    recipe: str
    """All that decides what the command does, but for its files and tools."""
    carries: bool = False

    @property
    def is_unsafe(self) -> bool:
        """Whether it may be a deploy, which must never be repeated blindly."""
        return bool(self.options.secret_variables or self.attempt.step.environment)
