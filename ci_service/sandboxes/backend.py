"""What every kind of sandbox is given, and does.

A command lives in a folder of its own and outlives the service. Whatever is needed to find it again is there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ci_service.errors import Invalid
from dynwf.errors import PassingFault

WORKSPACE, HOME = "/ci/workspace", "/ci/home"
GIT_OBJECTS = "/ci-git"
_LONGEST_VARIABLE = 128 * 1024


class CommandLost(PassingFault):
    """Nobody knows how the command ended."""


@dataclass(frozen=True)
class Limits:
    memory: int
    processes: int
    log_bytes: int
    cpus: float | None = None
    memory_was_asked_for: bool = False


@dataclass(frozen=True)
class Sidecar:
    """A service container, reachable from the command by its name."""

    image: str
    env: Mapping[str, str]
    ready: Sequence[str] | str | None
    command: Sequence[str] | None
    timeout: float


@dataclass(frozen=True)
class Command:
    argv: Sequence[str] | str
    """A string is a shell script."""
    env: Mapping[str, str]
    limits: Limits
    cwd: str = WORKSPACE
    network: bool = True
    image: str | None = None
    """The id of an image that the engine has."""
    services: Mapping[str, Sidecar] = field(default_factory=dict)
    tools: Mapping[str, str] = field(default_factory=dict)
    """Versions of the machine's programs, by name."""

    def __post_init__(self) -> None:
        # A NUL ends an argument, so what follows it could become an option of the sandbox.
        if any("\0" in text for text in (self.cwd, "".join(self.argv), *self.env, *self.env.values())):
            raise Invalid("a command, its cwd and its variables cannot hold a NUL character")
        for name, value in self.env.items():
            if len(f"{name}={value}".encode(errors="replace")) >= _LONGEST_VARIABLE:
                raise Invalid(f"the variable {name[:100]} is over Linux's limit of 128 KiB; pass it as a file")


def with_grace(script: str) -> str:
    """With a trap, the shell outlives SIGTERM until the program that it runs has had its grace."""
    return f"trap 'exit 143' TERM; {script}"


@dataclass(frozen=True)
class Mount:
    """The overlay at /ci. Paths are relative to the work folder."""

    layers: Sequence[str]
    """Lowest first."""
    folder: str
    """The command's own, named uniquely. It holds `upper`, `work` and `tmp`, and gets the spool."""
    git_objects: str | None
    """Shown read-only at `GIT_OBJECTS`."""


@dataclass(frozen=True)
class Exit:
    code: int
    limit: str | None = None
    """The field of `Limits` that it ran into."""


class Running(Protocol):
    async def wait(self) -> Exit:
        """Returns once no process is left, the spool is whole, and `upper` is unmounted and the commands' user's.

        Cancelling it leaves the command running. It raises `CommandLost` if the end cannot be known.
        """

    async def signal(self, *, kill: bool) -> None:
        """Sends the command SIGTERM, or SIGKILL. It does nothing if the command has ended."""

    def detach(self) -> None:
        """Lets go of the command, ended or not."""


class Backend(Protocol):
    async def start(self, command: Command, mount: Mount) -> Running:
        """Its output goes to the folder's spool, by a process that does not depend on the service."""

    async def attach(self, folder: str) -> Running | None:
        """The command that was started in this folder, even if it has ended since. None if it never began."""

    async def remove(self, folder: str) -> None:
        """Kills and removes whatever was made for this folder's command, if anything was."""
