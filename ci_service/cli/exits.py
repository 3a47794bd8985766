"""How a command ends. Any command may raise a `Refusal`: it becomes a message and an exit code here."""

from enum import IntEnum
from typing import Any

import typer
from typer.core import TyperGroup

from ci_service.cli.output import note
from ci_service.errors import Forbidden, Refusal, Unauthorized, Unavailable


class Code(IntEnum):
    SUCCESS = 0
    FAILED = 1
    USAGE = 2
    UNREACHABLE = 3
    DENIED = 4


class Misuse(Refusal):
    """The command line lacks something, or contradicts itself."""


_CODES = {Misuse: Code.USAGE, Unavailable: Code.UNREACHABLE, Unauthorized: Code.DENIED, Forbidden: Code.DENIED}


def exit_with_run(status: str | None) -> typer.Exit:
    return typer.Exit(Code.SUCCESS if status == "complete" else Code.FAILED)


class ExplainingGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as error:
            note(f"dynwf: {error}")
            raise typer.Exit(_CODES.get(type(error), Code.FAILED)) from None
