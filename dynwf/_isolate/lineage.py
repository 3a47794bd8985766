"""Which finished steps each task has awaited. That decides the files that its next step sees.

A task starts with its creator's lineage, and gains that of whatever it awaits. Finishing
alone passes nothing on, so the lineage never depends on which branch was quicker.
"""

import asyncio
import itertools
import sys
import traceback
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple, Self

from dynwf._isolate.failures import place_of
from dynwf.bindings import current_attempt

_gather, _shield, _wait = asyncio.gather, asyncio.shield, asyncio.wait


class Lineage(NamedTuple):
    """Sets of step ids, as bits: all that were awaited, and those that another of them awaited in turn."""

    awaited: int = 0
    implied: int = 0

    def joined(self, other: "Lineage") -> "Lineage":
        return Lineage(self.awaited | other.awaited, self.implied | other.implied)

    def followed_by(self, step: int) -> "Lineage":
        return Lineage(self.awaited | 1 << step, self.awaited)

    def latest(self) -> int:
        return self.awaited & ~self.implied


def steps_in(bits: int) -> Iterator[int]:
    while bits:
        step = bits.bit_length() - 1
        bits ^= 1 << step
        yield step


# The workflow's tasks and gathers that it has neither awaited, asked about nor cancelled.
unheeded: "dict[_Traced, None]" = {}


class _Traced(asyncio.Future[Any]):
    # Steps' functions do not run on a replay, so their tasks must not use up the workflow's numbers.
    _outside, _inside = itertools.count(), itertools.count()
    lineage = Lineage()
    made_at: str | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._number = next(cls._inside if current_attempt.get() else cls._outside)
        if current_task() and not current_attempt.get():
            unheeded[self] = None
        return self

    _number: int

    def __hash__(self) -> int:
        return self._number

    def __await__(self) -> Generator[Any, None, Any]:
        _heed([self])
        try:
            return (yield from super().__await__())
        finally:
            _inherit([self])

    __iter__ = __await__

    def result(self) -> Any:
        _heed([self])
        _inherit([self])
        return super().result()

    def exception(self) -> BaseException | None:
        _heed([self])
        return super().exception()

    def cancel(self, msg: Any = None) -> bool:
        _heed([self])
        return super().cancel(msg)


class Task(_Traced, asyncio.Task[Any]):
    def __init__(self, coroutine: Any, **options: Any) -> None:
        self.place: tuple[int, ...] = ()
        self._started = itertools.count()
        if (creator := current_task()) and not current_attempt.get():
            self.lineage, self.place = creator.lineage, creator.next_place()
        super().__init__(coroutine, **options)

    def next_place(self) -> tuple[int, ...]:
        """Sorts branches, and the steps in them, in the order that the code started them."""
        return (*self.place, next(self._started))


def current_task() -> Task | None:
    task = asyncio.current_task()
    return task if isinstance(task, Task) else None


def _heed(futures: Iterable[Any]) -> None:
    for future in futures:
        unheeded.pop(future, None)


def _lineage_of(futures: Iterable[asyncio.Future[Any]]) -> Lineage:
    lineage = Lineage()
    for future in futures:
        if isinstance(future, _Traced) and future.done() and not future.cancelled():
            lineage = lineage.joined(future.lineage)
    return lineage


def _inherit(futures: Iterable[asyncio.Future[Any]]) -> None:
    if task := current_task():
        task.lineage = task.lineage.joined(_lineage_of(futures))


def _raised(futures: Iterable[asyncio.Future[Any]]) -> list[asyncio.Future[Any]]:
    return [future for future in futures if future.done() and not future.cancelled() and future.exception()]


class _Join(_Traced):
    """Stands for asyncio's own future over some branches. If that fails, only the failed branch was awaited."""

    def __init__(self, inner: asyncio.Future[Any], branches: list[asyncio.Future[Any]]) -> None:
        super().__init__()
        self._inner, self._branches = inner, branches
        self.made_at = place_of(traceback.walk_stack(sys._getframe()))
        _heed(branches)
        inner.add_done_callback(self._finish)

    def cancel(self, msg: Any = None) -> bool:
        _heed([self])
        return not self.done() and (self._inner.cancel(msg) or super().cancel(msg))

    def _finish(self, inner: asyncio.Future[Any]) -> None:
        if inner.cancelled():
            super().cancel()
        elif (error := inner.exception()) and not self.done():
            self.lineage = _lineage_of(branch for branch in _raised(self._branches) if branch.exception() is error)
            self.set_exception(error)
        elif not self.done():
            self.lineage = _lineage_of(self._branches)
            self.set_result(inner.result())


def gather(*awaitables: Any, return_exceptions: bool = False) -> asyncio.Future[Any]:
    futures = {awaitable: asyncio.ensure_future(awaitable) for awaitable in dict.fromkeys(awaitables)}
    inner = _gather(*(futures[awaitable] for awaitable in awaitables), return_exceptions=return_exceptions)
    return _Join(inner, list(futures.values()))


def shield(awaitable: Any) -> asyncio.Future[Any]:
    branch = asyncio.ensure_future(awaitable)
    return branch if branch.done() else _Join(_shield(branch), [branch])


async def wait(futures: Any, **options: Any) -> Any:
    futures = list(futures)
    _heed(futures)
    done, pending = await _wait(futures, **options)
    _inherit(done)
    return done, pending


class TaskGroup(asyncio.TaskGroup):
    def __init__(self) -> None:
        super().__init__()
        self._branches: list[asyncio.Future[Any]] = []

    def create_task(self, coroutine: Any, **options: Any) -> asyncio.Task[Any]:  # type: ignore[override]
        task = super().create_task(coroutine, **options)
        self._branches.append(task)
        return task

    async def __aexit__(self, *exception: Any) -> None:
        try:
            await super().__aexit__(*exception)
        except BaseException:
            _inherit(_raised(self._branches))
            raise
        _inherit(self._branches)


def begin() -> None:
    """Numbers a workflow's tasks from the start, since their numbers decide the order of sets of them."""
    _Traced._outside = itertools.count()


def install() -> None:
    vars(asyncio).update(gather=gather, shield=shield, wait=wait, TaskGroup=TaskGroup)
