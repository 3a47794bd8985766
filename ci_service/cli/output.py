"""What every command prints with. It is loaded for `--help`, so it imports nothing slow."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TextIO

import typer

from ci_service.cli.text import one_line, plain

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

Record = Mapping[str, Any]
Columns = Mapping[str, str | Callable[[Any], object]]
"""Each heading, with the field that it shows or a function of the record."""

_COLOURS = {
    **dict.fromkeys(("complete", "cached", "passed"), "green"),
    **dict.fromkeys(("errored", "failed"), "red"),
    **dict.fromkeys(("waiting", "paused", "terminated"), "yellow"),
}


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def coloured(status: str) -> str:
    """It may be padded."""
    colour = _COLOURS.get(status.strip())
    return typer.style(status, fg=colour) if colour and has_colour(sys.stdout) else status


def say(text: str) -> None:
    print(plain(text), flush=True)


def note(text: str) -> None:
    """For the person, and not for a pipe."""
    print(plain(text), file=sys.stderr, flush=True)


def print_json(data: object) -> None:
    """On one line and in ASCII, so no control character gets through."""
    import json

    print(json.dumps(data), flush=True)


def report(data: object, as_json: bool, text: str) -> None:
    if as_json:
        print_json(data)
    else:
        say(text)


def print_table(records: Sequence[Record], columns: Columns, as_json: bool = False, empty: str = "None.") -> None:
    """Nothing is cut or wrapped, so an id can be copied and a line can be searched."""
    if as_json:
        return print_json(records)
    if not records:
        return note(empty)
    rows = [[heading.upper() for heading in columns], *(_cells(record, columns) for record in records)]
    widths = [*(max(len(row[index]) for row in rows) for index in range(len(columns) - 1)), 0]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print("  ".join(coloured(c) if name == "status" else c for name, c in zip(columns, cells, strict=True)))


def print_fields(record: Record, columns: Columns, as_json: bool = False) -> None:
    if as_json:
        return print_json(record)
    width = max(map(len, columns))
    for heading, cell in zip(columns, _cells(record, columns), strict=True):
        if cell != "-":
            print(f"{heading:<{width}}  {coloured(cell) if heading == 'status' else cell}")


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.2f} s"


def _cells(record: Record, columns: Columns) -> list[str]:
    return [_cell(record[field]) if isinstance(field, str) else _cell(field(record)) for field in columns.values()]


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return "-" if value is None or value == "" else one_line(str(value))
