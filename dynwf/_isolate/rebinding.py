"""Catches the loop-variable trap: a step's function that reads a variable which has since moved on."""

import dis
import inspect
from collections.abc import Callable
from functools import cache
from types import CellType, CodeType, FunctionType
from typing import Any

from dynwf._isolate.modules import is_tenant_code
from dynwf.errors import NonRetryableError

_UNBOUND = object()


class Captured:
    """The variables that `fn`, and the local functions that it calls, read from around them."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        cells: dict[tuple[int, bool], tuple[str, CellType, object]] = {}
        assigned: set[int] = set()
        functions: list[tuple[object, bool]] = [(fn, False)]
        while functions:
            function, late = functions.pop()
            if not (isinstance(function, FunctionType) and is_tenant_code(function.__globals__)):
                continue
            late = late or bool(function.__code__.co_flags & inspect.CO_COROUTINE)
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                if name in _assigned_by(function.__code__):
                    assigned.add(id(cell))
                if (id(cell), late) not in cells and (value := _contents(cell)) is not _UNBOUND:
                    cells[id(cell), late] = (name, cell, value)
                    functions.append((value, late))
        self._watched = [(*entry, late) for (key, late), entry in cells.items() if key not in assigned]

    def check(self, *, begun: bool = False) -> None:
        """Once the function has begun, only what an `async def` reads still matters: the rest has been read."""
        for name, cell, value, late in self._watched:
            if (late or not begun) and _contents(cell) is not value:
                raise NonRetryableError(
                    f"the step's function reads `{name}`, which has changed since step.do was called; "
                    f"bind its value with a default argument, as in `lambda {name}={name}: ...`"
                )


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


@cache
def _assigned_by(code: CodeType) -> frozenset[str]:
    own = frozenset(op.argval for op in dis.get_instructions(code) if op.opname in ("STORE_DEREF", "DELETE_DEREF"))
    return own.union(*(_assigned_by(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
