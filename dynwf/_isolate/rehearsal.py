"""Runs a tiny workflow against a script, so that a real one finds the code specialised and its memory mapped."""

import sys

from dynwf import values
from dynwf._isolate.channel import Channel, Message
from dynwf._isolate.determinism import World
from dynwf._isolate.session import Session

_SOURCE = b"""
from dynwf import WorkflowEntrypoint
class Rehearsal(WorkflowEntrypoint):
    async def run(self, event, step):
        return await step.do("step", lambda: {"payload": event.payload})
"""
_CODE = {
    "root": "",
    "main": "_rehearsal.py",
    "class_name": "Rehearsal",
    "files": values.encode({"_rehearsal.py": _SOURCE}),
}
_LIMITS = {"value_limit": 1000, "longest_wait": 3600, "step_limit": 1}
_SCRIPT: list[Message] = [
    {"op": "start", "code": _CODE, "payload": 1, "instance_id": "", "time": 0, "seed": "", **_LIMITS},
    {"op": "execute", "step": 0, "attempt": 1, "idempotency_key": ""},
    {"op": "outcome", "name": "step", "count": 1, "position": 1, "time": 0, "value": 1},
]


class _Over(Exception):
    pass


class _Scripted(Channel):
    def __init__(self) -> None:
        super().__init__(-1)
        self._script = list(reversed(_SCRIPT))

    def flush(self) -> None:
        self._outbox.clear()

    def receive(self, timeout: float | None) -> Message:
        if not self._script:
            raise _Over
        return self._script.pop()


def rehearse(world: World) -> None:
    """Leaves nothing that a workflow's path could depend on, so it may happen any number of times."""
    finders = list(sys.meta_path)
    try:
        Session(_Scripted(), world).serve()
    except _Over:
        sys.meta_path[:] = finders
        del sys.modules["_rehearsal"]
