"""One engine on a thread of its own, which any number of tests use in turn."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self, TypeVar

from anyio.from_thread import start_blocking_portal

from ci_service.testing.parts import open_parts

T = TypeVar("T")

_MEMORY = "/dev/shm"


class Rig:
    def __init__(self, patience: float = 60) -> None:
        """`patience` is how many real seconds one call may take."""
        self._patience = patience
        self.in_use = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Each step is flushed, which costs nothing there.
            parent = _MEMORY if os.access(_MEMORY, os.W_OK) else None
            data = stack.enter_context(tempfile.TemporaryDirectory(prefix="dynwf-test-", dir=parent))
            self._portal = stack.enter_context(start_blocking_portal())
            self.parts = stack.enter_context(self._portal.wrap_async_context_manager(open_parts(Path(data).resolve())))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        async def patiently() -> T:
            try:
                async with asyncio.timeout(self._patience):
                    return await work()
            except TimeoutError:
                raise TimeoutError(
                    f"the pipeline was still busy after {self._patience:g} real seconds. It may loop, or sleep inside "
                    "a step's function, where time is not virtual"
                ) from None

        return self._portal.call(patiently)

    def act(self, work: Callable[[], Awaitable[T]]) -> T:
        """Returns when every run has ended or can only wait."""
        result = self.call(work)
        self.call(self.parts.timeline.settle)
        return result
