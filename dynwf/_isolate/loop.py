"""An event loop with no I/O, so the order of its callbacks depends only on the outcomes that it is given."""

import asyncio
import heapq
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextvars import Context
from time import monotonic
from typing import Any, NoReturn

from dynwf._isolate.lineage import Task
from dynwf.bindings import Caller, current_attempt

TIMER_OUTSIDE_STEP = "a clock timer outside a step would not survive a wake; use `await step.sleep(name, duration)`"


class Loop:
    """Has the part of asyncio's loop interface that futures, tasks, locks and timeouts use."""

    def __init__(self) -> None:
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: list[asyncio.TimerHandle] = []
        self._self: Any = self
        # asyncio holds tasks weakly, and a collection must not decide whether one goes on.
        self.tasks: defaultdict[Caller | None, set[Task]] = defaultdict(set)

    def run_until_idle(self) -> float | None:
        """Returns how long it is until the next timer of a step's function."""
        ready, timers = self._ready, self._timers
        while True:
            while timers and (timers[0].cancelled() or timers[0].when() <= monotonic()):
                ready.append(heapq.heappop(timers))
            if not ready:
                return max(timers[0].when() - monotonic(), 0) if timers else None
            for _ in range(len(ready)):
                handle = ready.popleft()
                if not handle.cancelled():
                    try:  # noqa: SIM105
                        handle._run()
                    except (SystemExit, KeyboardInterrupt):
                        pass  # The task that raised it hands it to whoever awaits that task.

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self._self, context)
        self._ready.append(handle)
        return handle

    def call_later(
        self, delay: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_at(monotonic() + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        if current_attempt.get() is None:
            raise RuntimeError(TIMER_OUTSIDE_STEP)
        handle = asyncio.TimerHandle(when, callback, args, self._self, context)
        heapq.heappush(self._timers, handle)
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self._self)

    def create_task(self, coroutine: Any, **options: Any) -> Task:
        options.pop("eager_start", None)
        task = Task(coroutine, loop=self._self, **options)
        siblings = self.tasks[current_attempt.get()]
        siblings.add(task)
        task.add_done_callback(siblings.discard)
        return task

    def time(self) -> float:
        return time.monotonic()  # Looked up at each call, so it is the journal's clock outside steps.

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        print(f"{context['message']}: {context.get('exception')!r}", file=sys.stderr)

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        """Cancelled timers leave the heap when they reach its top."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a workflow has no threads, sockets or processes ({name}); use `step` and `self.env`")
