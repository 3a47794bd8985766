"""Matches the steps that a workflow calls with those in its journal."""

from ci_service.engine.protocol import Call, RunFailed
from ci_service.engine.steps import Step
from ci_service.engine.tables import Status


def mismatch(name: str, problem: str) -> RunFailed:
    return RunFailed(
        f"ReplayMismatch: on waking, step {name!r} {problem}. "
        "Code outside steps must take the same path each time, so it may depend only on what steps return"
    )


class Replay:
    def __init__(self, journaled: list[Step], step_limit: int) -> None:
        self.called: list[Step] = []
        self._journaled, self._step_limit = journaled, step_limit
        self._expected = {(step.name, step.count): step for step in journaled}
        self._next_number = journaled[-1].number + 1 if journaled else 0

    def outcomes(self) -> list[Step]:
        """In the order that they were first delivered."""
        return sorted((step for step in self._journaled if step.position), key=lambda step: step.position or 0)

    def step(self, call: int) -> Step:
        if call >= len(self.called):
            raise RunFailed("the workflow's process named a step that it never started")
        return self.called[call]

    def match(self, call: Call, now: float) -> Step:
        if len(self.called) >= self._step_limit:
            raise RunFailed(
                f"step {call.name!r} is over the limit of {self._step_limit} steps in a run (DYNWF_MAX_STEPS)"
            )
        kind, parents = (
            str(call.plan.__struct_config__.tag),
            [self.step(parent) for parent in dict.fromkeys(call.after)],
        )
        after = [parent.number for parent in parents]
        step = self._expected.pop((call.name, call.count), None)
        if step is None:
            for skipped in self._expected.values():
                raise mismatch(call.name, f"was called where the journal has {skipped.name!r}")
            step = Step(self._next_number, call.name, call.count, kind, after, now)
            self._next_number += 1
        elif step.kind != kind:
            raise mismatch(step.name, f"was a {kind!r} step, but the journal has a {step.kind!r} step")
        elif step.after != after:
            raise mismatch(step.name, "came after other steps than the journal has")
        step.plan, step.parents, step.call = call.plan, parents, len(self.called)
        self.called.append(step)
        return step

    def verify(self, *, ended: bool) -> None:
        """Call it when the workflow has gone idle after the last outcome."""
        for step in self._expected.values():
            raise mismatch(step.name, "is in the journal but was not called")
        for step in self._journaled:
            if step.status == Status.TERMINATED and not (step.cancelled or ended):
                raise mismatch(step.name, "was awaited, but the journal has it cancelled")
