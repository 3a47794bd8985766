"""Catches the loop-variable trap: a step's function that reads a variable which has since moved on."""

import dis
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import CellType, CodeType, FunctionType
from typing import Any

from dynwf._isolate.modules import is_tenant_code
from dynwf.errors import NonRetryableError


class Captured:
    """The variables that `fn`, and the local functions that it calls, read from around them."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        cells: dict[int, tuple[str, CellType, object]] = {}
        assigned: set[int] = set()
        functions = [fn]
        while functions:
            function = functions.pop()
            if not (isinstance(function, FunctionType) and is_tenant_code(function.__globals__)):
                continue
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                if name in _assigned_by(function.__code__):
                    assigned.add(id(cell))
                if id(cell) not in cells:
                    with suppress(ValueError):  # Not bound yet.
                        cells[id(cell)] = (name, cell, cell.cell_contents)
                        functions.append(cell.cell_contents)
        self._watched = [entry for key, entry in cells.items() if key not in assigned]

    def check(self) -> None:
        for name, cell, value in self._watched:
            if cell.cell_contents is not value:
                raise NonRetryableError(
                    f"the step's function reads `{name}`, which has changed since step.do was called; "
                    f"bind its value with a default argument, as in `lambda {name}={name}: ...`"
                )


@cache
def _assigned_by(code: CodeType) -> frozenset[str]:
    own = frozenset(op.argval for op in dis.get_instructions(code) if op.opname in ("STORE_DEREF", "DELETE_DEREF"))
    return own.union(*(_assigned_by(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
