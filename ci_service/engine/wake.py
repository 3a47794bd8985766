"""The one thing that differs between a single machine and many: how a run reaches a worker."""

from enum import StrEnum
from typing import NamedTuple, Protocol

from ci_service.database import Transaction

RUNS_COMMANDS = "repo:"
"""Runs of scopes that start with this need sandboxes, so a worker takes only a few at a time."""
ANYWHERE = ""
"""As a label: any worker that is not reserved."""


class Errand(StrEnum):
    RUN = "run"
    """Run the stretch with this token. One of the run with an older token is stopped first, with its commands."""
    TAKE_OVER = "take over"
    """The same, but the older stretch's commands go on, so that the new one can follow them."""
    SIGNAL = "signal"
    """Tell the stretch with this token that something has changed."""
    FREE_LOCKS = "free locks"
    """Once the run's older stretches have stopped, free the keys that they held."""


class Job(NamedTuple):
    run_id: str
    token: int
    scope: str
    errand: Errand = Errand.RUN


class Route(NamedTuple):
    worker: str | None = None
    """The one that last had the run."""
    insists: bool = False
    """It may still be at work on the run, so no other will do. Otherwise it only has the run's files."""
    label: str | None = None
    """If set, the run leaves that worker for one with this label."""


class WakePort(Protocol):
    worker: str | None
    """This process's id among the cluster's workers."""

    def wake(self, tx: Transaction, job: Job, route: Route) -> None:
        """Once `tx` commits, a worker gets the job."""
