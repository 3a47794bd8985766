"""What the service needs from any forge."""

from enum import StrEnum
from typing import Protocol

from dynwf.errors import PassingFault


class State(StrEnum):
    PENDING = "pending"
    SUCCESS = "success"
    FAILURE = "failure"
    ERROR = "error"


class RateLimited(PassingFault):
    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.retry_after = seconds


class Forge(Protocol):
    """Calls raise `PassingFault` if a later try may work, and `Refusal` if not."""

    async def set_status(self, repo: str, sha: str, context: str, state: State, text: str, url: str | None) -> None: ...

    async def keep_comment(self, repo: str, pr: int, marker: str, body: str) -> None:
        """Updates the oldest comment that starts with this marker, or adds one."""

    def clone_token(self, url: str) -> str | None:
        """The password for fetching from this URL, if it is the forge's own."""
