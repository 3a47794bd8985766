"""Refusals whose message is meant for the person who asked."""

import re

_NO_ROOM = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full")


def is_disk_full(error: BaseException) -> bool:
    """By its words, since git, libgit2, SQLite and the sandbox pass on no number."""
    return bool(_NO_ROOM.search(f"{error} {getattr(error, 'stderr', '')}"))


class Refusal(Exception):
    pass


class Malformed(Refusal):
    """The request cannot be read."""


class Unauthorized(Refusal):
    pass


class Forbidden(Refusal):
    """Whoever asks is known, and may not."""


class NotFound(Refusal):
    pass


class Conflict(Refusal):
    """The request does not fit the present state."""


class TooLarge(Refusal):
    pass


class Invalid(Refusal):
    """The request can be read, but a value in it is wrong."""


class Unavailable(Refusal):
    """Something that the answer depends on is down. A later try may work."""


class StoreDown(Unavailable):
    """The store behind `DYNWF_BLOB_URL` gives no usable answer."""


class SetupError(Refusal):
    """The machine or a setting keeps the service from working. The message says how to fix it."""


class BadSource(Invalid):
    def __init__(self, message: str, line: int | None) -> None:
        super().__init__(message)
        self.line = line


class TenantFailed(Refusal):
    """A tenant's own code gave no answer."""
