"""What the service needs from any forge."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from dynwf.errors import PassingFault


class State(StrEnum):
    PENDING = "pending"
    SUCCESS = "success"
    FAILURE = "failure"
    ERROR = "error"


class Permission(StrEnum):
    NONE = "none"
    READ = "read"
    WRITE = "write"
    ADMIN = "admin"


class RateLimited(PassingFault):
    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.retry_after = seconds


@dataclass(frozen=True)
class Identity:
    id: int
    name: str


class Hosted(Protocol):
    """What says where a repo lives."""

    @property
    def name(self) -> str: ...

    @property
    def forge(self) -> str: ...

    @property
    def forge_id(self) -> int | None: ...

    @property
    def installation_id(self) -> int | None: ...


class Forge(Protocol):
    """A forge, for one repo. Calls raise `PassingFault` if a later try may work, and `Refusal` if not."""

    async def identify(self) -> Identity:
        """The repo's number, and the name that it has now."""

    async def permission(self, login: str) -> Permission: ...

    async def set_status(self, sha: str, context: str, state: State, text: str, url: str | None) -> None: ...

    async def keep_comment(self, pr: int, marker: str, body: str, known_id: int | None = None) -> int:
        """Updates the known comment, else the oldest that starts with this marker, or adds one. Returns its id."""

    def hosts(self, url: str) -> bool:
        """Whether this clone URL is the forge's own, and so may be given `clone_token`."""

    async def clone_token(self) -> str:
        """The password for fetching."""
