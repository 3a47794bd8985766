"""A forgotten `await` must not turn a run green."""

import inspect
import warnings
from collections.abc import Coroutine
from typing import Any

from dynwf._isolate import lineage
from dynwf._isolate.attempt import Attempt, never_started
from dynwf._isolate.modules import LoadError, is_tenant_code
from dynwf.bindings import Pending, current_attempt
from dynwf.errors import StepFailed


class Forgotten:
    def __init__(self) -> None:
        self.unstarted: dict[object, tuple[Pending[Any], str]] = {}
        """Steps that were called, each with where and which."""
        self._dropped: str | None = None

    def install(self) -> None:
        # The interpreter's hook for a coroutine that is freed before it has started.
        vars(warnings)["_warn_unawaited_coroutine"] = self._on_dropped

    def _on_dropped(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        frame = inspect.currentframe()
        caller, code = frame and frame.f_back, coroutine.cr_code  # type: ignore[attr-defined]
        if caller and is_tenant_code(caller.f_globals):
            message = (
                f"{caller.f_code.co_filename}:{caller.f_lineno}: {code.co_name}() was never awaited, so it did not run"
            )
            if isinstance(attempt := current_attempt.get(), Attempt):
                attempt.dropped = attempt.dropped or message
            else:
                self._dropped = self._dropped or message

    def check(self) -> None:
        if self._dropped:
            raise LoadError(self._dropped)

    def check_at_end(self, in_tasks: set[Any]) -> None:
        self.check()
        for coroutine, step in self.unstarted.values():
            if never_started(coroutine) and coroutine not in in_tasks:
                raise LoadError(f"{step} was never awaited, so it did not run")
        for future in list(lineage.unheeded):
            if future.made_at:
                raise LoadError(f"{future.made_at}: this gather was never awaited, so its steps' results were ignored")
            if future.done() and not future.cancelled() and isinstance(error := future.exception(), StepFailed):
                raise error
