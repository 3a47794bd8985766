"""Where a kill hurts most. The functions are wrapped from outside, so the service itself has no such switch."""

import asyncio
import functools
import inspect
import itertools
import os
import pkgutil
import resource
import signal
import threading
from collections.abc import Callable
from typing import NamedTuple

from ci_service.ci import housekeeping
from ci_service.engine import retention

BEFORE, DURING, AFTER = "before", "during", "after"
_INTO_THE_CALL_SECONDS = 0.002


class Point(NamedTuple):
    moment: str
    function: str
    only_if: Callable = lambda *arguments: True
    """Given the call's positional arguments."""

    def find(self):
        """Its owner, its name there, and the function."""
        module, _, path = self.function.partition(":")
        owner, _, name = path.rpartition(".")
        found = pkgutil.resolve_name(f"ci_service.{module}:{owner}")
        return found, name, getattr(found, name)


POINTS = {
    "in the trial command": Point(BEFORE, "service.trial:remove_tree"),
    "runs queued again at start": Point(AFTER, "engine.node:Alone.start"),
    "webhook stored, not committed": Point(AFTER, "ci.triggers.starting:Triggers.start"),
    "webhook committed, not answered": Point(AFTER, "intake.receiving:Receiver.receive"),
    "in a fetch": Point(DURING, "workspaces.git.fetching:Remote.fetch"),
    "fetched, not pinned": Point(AFTER, "workspaces.git.fetching:Remote.fetch"),
    "admitted, older run not ended": Point(
        BEFORE,
        "ci.triggers.superseding:Superseding.settle",
        lambda _, build, rivals, *rest: build.supersedable and rivals,
    ),
    "base half moved": Point(
        BEFORE,
        "workspaces.commits.worktree:Worktree._write",
        lambda tree, sha, change: change.replaced and sha not in tree.root.name,
    ),
    "commit's layer half made": Point(
        BEFORE, "workspaces.commits.worktree:Worktree._write", lambda tree, sha, change: sha in tree.root.name
    ),
    "base moved, not marked": Point(AFTER, "workspaces.commits.worktree:Worktree.move"),
    "command's folder made": Point(AFTER, "workspaces.views:Views.open"),
    "deploy announced, not started": Point(AFTER, "engine.attempt:Attempt.mark_unsafe"),
    "command started, not recorded": Point(AFTER, "sandboxes.bubblewrap:Bubblewrap.start"),
    "command ended, not sealed": Point(BEFORE, "workspaces.views:Views.seal"),
    "layer moved, not flushed": Point(AFTER, "workspaces.layers.sealing:_seal"),
    "layer sealed, step not committed": Point(BEFORE, "engine.journal:Journal.record"),
    "step committed, next not begun": Point(AFTER, "engine.journal:Journal.record"),
    "command's folder about to go": Point(BEFORE, "workspaces.views:Views.remove"),
    "cache entry moved, not linked": Point(BEFORE, "ci.caches.store:CacheStore.link"),
    "cache entry in place, not recorded": Point(BEFORE, "ci.caches.store:CacheStore.add"),
    "carried folder half kept": Point(AFTER, "ci.caches.folders:copy_entries"),
    "artifact copied, not recorded": Point(AFTER, "ci.outputs.store:ArtifactStore._copy"),
    "event committed, not answered": Point(AFTER, "engine.events:Events.send"),
    "child created, step not committed": Point(AFTER, "dynamic.binding:DynamicWorkflowBinding._create"),
    "key granted, step not started": Point(BEFORE, "engine.schedule:Schedule.unlock", lambda _, granted: granted),
    "verdict committed, not answered": Point(AFTER, "ci.environments.approvals:Approvals.answer"),
    "environment entered": Point(AFTER, "ci.environments.gate:EnvironmentGate.enter"),
    "terminated, command not stopped": Point(AFTER, "engine.control:Control.terminate"),
    "run ended, not reported": Point(AFTER, "engine.journal:Journal.move"),
    "report sent, not marked": Point(AFTER, "ci.reports.outbox:Outbox._try"),
    "check created, id not stored": Point(AFTER, "forges.repos:RestRepo.create"),
    "comment posted, id not stored": Point(AFTER, "ci.reports.comments:Comments._send"),
}
DOCKER_POINTS = {
    "container created, not started": Point(BEFORE, "sandboxes.docker.running:attach"),
    "container started, not recorded": Point(AFTER, "sandboxes.docker.backend:launch"),
    "container ended, not removed": Point(BEFORE, "sandboxes.docker.backend:Docker._hand_over"),
}


def arm(name, passes, record):
    """In the service's process: it dies at the point, having passed it that often, and writes the name to `record`."""
    point, calls = (POINTS | DOCKER_POINTS)[name], itertools.count()
    owner, attribute, function = point.find()

    def die():
        with open(record, "a") as file:
            file.write(name + "\n")
        os.kill(os.getpid(), signal.SIGKILL)

    def enter(arguments):
        """Returns what to do when the call has returned."""
        if not point.only_if(*arguments) or next(calls) < passes:
            return lambda: None
        if point.moment == DURING:
            timer = threading.Timer(_INTO_THE_CALL_SECONDS * (1 + passes), die)
            timer.start()
            return timer.cancel
        return die() if point.moment == BEFORE else die

    def blocking(*arguments, **options):
        leave, result = enter(arguments), function(*arguments, **options)
        if asyncio.isfuture(result):
            result.add_done_callback(lambda _: leave())
        else:
            leave()
        return result

    async def awaiting(*arguments, **options):
        leave, result = enter(arguments), await function(*arguments, **options)
        leave()
        return result

    setattr(
        owner, attribute, functools.wraps(function)(awaiting if inspect.iscoroutinefunction(function) else blocking)
    )


def prepare(log, mark, armed, record, hour):
    """The first thing that each of the service's lives does."""
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    # Every descendant inherits a limit, whatever becomes of its parent, its session and its environment.
    resource.setrlimit(resource.RLIMIT_RTTIME, (mark, mark))
    for name, passes in armed.items():
        arm(name, passes, record)
    if hour:
        assert housekeeping._HOUR == retention._HOUR
        housekeeping._HOUR = retention._HOUR = hour
