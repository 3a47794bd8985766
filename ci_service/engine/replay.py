"""Matches the steps that a workflow calls with those in its journal."""

import heapq
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from ci_service.engine.protocol import Call, Do, RunFailed
from ci_service.engine.steps import Step
from ci_service.engine.tables import Status
from dynwf.step import WIDE_JOIN

T = TypeVar("T")


class _Wide(tuple[T, ...]):
    """Thousands of steps may share it, and each looks it up."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


def _shared(items: Sequence[T]) -> tuple[T, ...]:
    return _Wide(items) if len(items) > WIDE_JOIN else tuple(items)


def mismatch(name: str, problem: str) -> RunFailed:
    return RunFailed(
        f"ReplayMismatch: on waking, step {name!r} {problem}. "
        "Code outside steps must take the same path each time, so it may depend only on what steps return"
    )


class Replay:
    def __init__(self, every: list[Step], step_limit: int) -> None:
        journaled = self._journaled = [step for step in every if not step.discarded]
        self._next_number, self._step_limit = every[-1].number + 1 if every else 0, step_limit
        # A step that a restart discarded before it had completed hands its idempotency key to the one in its place.
        repeated = {step.name for step in every if step.count > 1}
        newest = {step.name: step for step in every}.values()
        self._keys = {step.name: step.key for step in newest if step.discarded and step.name not in repeated}
        self._called: list[Step] = []
        self._expected: dict[tuple[str, int], Step] = {}
        # A restart changes the order of calls between branches, and so their counts. What each awaited stays.
        self._carried: defaultdict[tuple[object, ...], deque[Step]] = defaultdict(deque)
        self._met_again: list[tuple[float, int, Step]] = []
        self._rollbacks: dict[int, Step] = {}
        self._to_undo: list[Step] | None = None
        self._after: dict[int, tuple[int, ...]] = {}
        for step in journaled:
            self._after[step.number] = _shared(step.after) if step.beside is None else self._after[step.beside]
            if step.undoes is not None:
                self._rollbacks[step.undoes] = step
            elif step.carried:
                self._carried[step.name, step.kind, self._after[step.number]].append(step)
            else:
                self._expected[step.name, step.count] = step

    def outcomes(self) -> list[Step]:
        """In the order that they were first delivered."""
        delivered = (step for step in self._journaled if step.position and step.undoes is None)
        return sorted(delivered, key=lambda step: step.position or 0)

    def step(self, call: int) -> Step:
        if call >= len(self._called):
            raise RunFailed("the workflow's process named a step that it never started")
        return self._called[call]

    def match(self, call: Call, now: float) -> Step:
        if len(self._called) >= self._step_limit:
            raise RunFailed(f"step {call.name!r} is over the limit of {self._step_limit} in a run (DYNWF_MAX_STEPS)")
        kind = str(call.plan.__struct_config__.tag)
        if first := None if call.beside is None else self.step(call.beside):
            parents, after = first.parents, self._after[first.number]
        else:
            parents = _shared([self.step(parent) for parent in dict.fromkeys(call.after)])
            after = _shared([parent.number for parent in parents])
        if step := self._expected.pop((call.name, call.count), None):
            if step.kind != kind:
                raise mismatch(step.name, f"was a {kind!r} step, but the journal has a {step.kind!r} step")
            if (journaled := self._after[step.number]) is not after and journaled != after:
                raise mismatch(step.name, "came after other steps than the journal has")
        elif self._carried and (alike := self._carried.get((call.name, kind, after))):
            step = alike.popleft()
            step.count = call.count
            if step.finished_at is None:
                step.carried = False
            else:
                heapq.heappush(self._met_again, (step.finished_at, step.number, step))
        else:
            for skipped in self._expected.values():
                raise mismatch(call.name, f"was called where the journal has {skipped.name!r}")
            step = self._new(call.name, call.count, kind, [] if first else list(after), now)
            step.beside, self._after[step.number] = first.number if first else None, after
        step.plan, step.parents, step.call = call.plan, parents, len(self._called)
        if step.finished_at is None and isinstance(call.plan, Do):
            step.environment = call.plan.environment
        self._called.append(step)
        return step

    def verify(self, *, ended: bool) -> None:
        """Call it when the workflow has gone idle after the last outcome."""
        for step in self._expected.values():
            raise mismatch(step.name, "is in the journal but was not called")
        for step in self._called:
            if step.status == Status.TERMINATED and not (step.cancelled or ended):
                raise mismatch(step.name, "was awaited, but the journal has it cancelled")

    def next_carried(self) -> Step | None:
        """The earliest outcome from before a restart that the workflow now waits for."""
        while self._met_again:
            if not (step := heapq.heappop(self._met_again)[2]).cancelled:
                return step
        return None

    def next_rollback(self, now: float) -> Step | None:
        """Newest first. Call it once nothing else is running."""
        if self._to_undo is None:
            done = (step for step in self._called if step.has_rollback and step.status == Status.COMPLETE)
            self._to_undo = sorted(done, key=lambda step: step.position or 0)
        while self._to_undo:
            step = self._to_undo.pop()
            if step.number not in self._rollbacks:
                self._rollbacks[step.number] = self._new(
                    f"rollback {step.name}", step.count, "rollback", [step.number], now
                )
            rollback = self._rollbacks[step.number]
            if rollback.finished_at is None:
                rollback.undoes, rollback.plan, rollback.parents, rollback.call = (
                    step.number,
                    step.plan,
                    (step,),
                    step.call,
                )
                rollback.environment = step.environment
                return rollback
        return None

    def failed_rollbacks(self) -> str:
        failed = [step for step in self._rollbacks.values() if step.failure]
        return "".join(f"; then {step.name!r} failed: {step.error}" for step in failed[:10])

    def _new(self, name: str, count: int, kind: str, after: list[int], now: float) -> Step:
        self._next_number += 1
        return Step(self._next_number - 1, name, count, kind, after, now, key=self._keys.pop(name, None))
