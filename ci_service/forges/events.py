"""What a delivery asks for, whichever forge sent it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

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
    """A pull request was closed, a merge group destroyed, or a ref deleted."""

    ref: str
    merged: bool
    happened_at: float | None = None


@dataclass(frozen=True)
class Ignore:
    reason: str


@dataclass(frozen=True)
class ForgeRepo:
    """A repo as a forge, or a payload, names it."""

    id: int | None
    name: str


@dataclass(frozen=True)
class Press:
    """Someone pressed a button on a check. With no `run_id`, it is for every run of the commit."""

    identifier: str
    login: str
    sha: str
    run_id: str | None
    key: str | None
    """The same for every press of this button by this person, until the check changes."""


@dataclass(frozen=True)
class Installation:
    """News of where the GitHub App is installed."""

    id: int
    account: str
    state: Literal["active", "suspended", "deleted"] | None = None
    """None if the news does not say."""
    added: Sequence[ForgeRepo] = ()
    removed: Sequence[ForgeRepo] = ()


Event = Build | Withdrawn | Press | Installation | Ignore
