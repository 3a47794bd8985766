"""What a delivery asks for, whichever forge sent it."""

from dataclasses import dataclass

from dynwf import Change


@dataclass(frozen=True)
class Build:
    """A commit to run the pipeline on."""

    change: Change
    key: str
    """The same for every delivery of one event. Empty if it cannot come twice."""
    sha_is_commit: bool = True
    before: str | None = None
    """What the ref pointed at until this event."""
    happened_at: float | None = None
    """By the forge's clock. Deliveries come late and out of order."""
    base_sha: str | None = None
    """What a merge group would be merged into."""


@dataclass(frozen=True)
class Withdrawn:
    """A pull request was closed, or a merge group destroyed."""

    ref: str
    merged: bool
    happened_at: float | None = None


@dataclass(frozen=True)
class Ignore:
    reason: str
