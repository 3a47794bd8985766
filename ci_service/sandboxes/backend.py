"""What every kind of sandbox is given, and does."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from ci_service.errors import Invalid
from dynwf.errors import PassingFault

WORKSPACE, HOME = "/ci/workspace", "/ci/home"
GIT_OBJECTS = "/ci-git"

Sink = Callable[[bytes], Awaitable[None]]


class CommandLost(PassingFault):
    """Nobody knows how the command ended."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str] | str
    """A string is a shell script."""
    env: Mapping[str, str]
    cwd: str = WORKSPACE
    network: bool = True
    grace: float = 10

    def __post_init__(self) -> None:
        # A NUL ends an argument, so what follows it could become an option of the sandbox.
        if any("\0" in text for text in (self.cwd, "".join(self.argv), *self.env, *self.env.values())):
            raise Invalid("a command, its cwd and its variables cannot hold a NUL character")


@dataclass(frozen=True)
class Mount:
    """The overlay at /ci. Paths are relative to the work folder."""

    layers: Sequence[str]
    """Lowest first."""
    scratch: str
    """Holds the empty folders `upper`, `work` and `tmp`."""
    git_objects: str


class Backend(Protocol):
    async def run(self, command: Command, mount: Mount, stdout: Sink, stderr: Sink) -> int:
        """Returns the exit code. Whether it returns or is cancelled, none of the command's processes is left."""
