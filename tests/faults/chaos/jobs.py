"""The kinds of job, and a seeded mix of them."""

import random
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class Kind(NamedTuple):
    commands: dict
    """Each that must run, with those whose files it must see."""
    status: str = "complete"
    error: str = ""


KINDS = {
    "parallel": Kind({"first": [], "left": ["first"], "right": ["first"], "last": ["first", "left", "right"]}),
    "retried": Kind(
        {"before1": [], "fail": ["before1"], "before2": [], "pass": ["before2"], "last": ["before2", "pass"]}
    ),
    "failing": Kind({"fail": []}, "errored", "CommandFailed"),
    "cached": Kind({"last": ["install"]}),
    "carried": Kind({"carry": []}),
    "artifact": Kind({"pack": []}),
    "sleeping": Kind({"first": [], "last": ["first"]}),
    "listening": Kind({"last": []}),
    "parent": Kind({}),
    "keyed": Kind({"exclusive": []}),
    "terminated": Kind({"endless": []}, "terminated"),
    "pull": Kind({"last": []}),
    "approved": Kind({"first": [], "deploy": ["first"]}),
    "rejected": Kind({"first": []}, "errored", "Rejected"),
    "left": Kind({"first": []}, "terminated"),
    "docker": Kind({"first": [], "last": ["first", "container"]}),
    # These come with a `parent` and a `pull`.
    "child": Kind({"last": []}),
    "superseded": Kind({}, "terminated"),
}
_DECK = [*list(KINDS)[:-2], "approved", "keyed", "parallel", "cached"]


@dataclass
class Job:
    name: str
    seconds: float
    chance: random.Random
    project: object = None
    branch: str = None
    sha: str = None
    lock: int = None
    run_ids: set = field(default_factory=set)
    """All that its deliveries were answered with."""
    deliveries: int = 0
    sent: Counter = field(default_factory=Counter)
    """How often each event may have arrived."""
    state: dict = None
    log: str = ""

    @property
    def kind(self):
        return self.name.rpartition("-")[2]

    @property
    def api(self):
        return f"/api/v1/runs/{min(self.run_ids)}"

    @property
    def was_interrupted(self):
        """A kill between a deploy's announcement and its start leaves the service unable to tell, and it says so."""
        return self.kind == "approved" and "Interrupted" in (self.state["error"] or "")

    @property
    def expected(self):
        return Kind({"first": []}, "errored", "Interrupted") if self.was_interrupted else KINDS[self.kind]

    def relative(self, suffix):
        return Job(f"{self.name}-{suffix}", self.seconds, self.chance, self.project, self.branch, self.sha)


def deal(seed, count, *, docker):
    """From a deck that is shuffled again when it runs out, so that even a short run has every kind."""
    chance, deck, kinds = random.Random(f"jobs {seed}"), [kind for kind in _DECK if docker or kind != "docker"], []
    while len(kinds) < count:
        kinds += chance.sample(deck, len(deck))
    return [
        Job(f"{number}-{kind}", chance.choice([0, 0, 0.05, 0.3]), random.Random(chance.random()))
        for number, kind in enumerate(kinds[:count])
    ]
