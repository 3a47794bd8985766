"""Figures, and the table that shows them."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich import box
from rich.table import Table


@dataclass(frozen=True)
class Timing:
    label: str
    seconds: Mapping[str, Sequence[float]]
    """The samples of each system that took part."""


@dataclass(frozen=True)
class Rate:
    label: str
    per_second: Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Size:
    label: str
    bytes: Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Change:
    """One of dynwf's quantities, before and after some work."""

    label: str
    before: float
    after: float


@dataclass(frozen=True)
class Count:
    label: str
    count: float


@dataclass(frozen=True)
class Cost:
    """Of one piece of work, in seconds. Its table has no other kind of row."""

    label: str
    wall: float
    cpu: float
    stall: float


Row = Timing | Rate | Size | Change | Count | Cost


def p90(samples: Sequence[float]) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(samples)[math.ceil(len(samples) * 9 / 10) - 1]


def table(rows: Sequence[Row], caption: str) -> Table:
    systems = {
        name: None for row in rows for field in vars(row).values() if isinstance(field, Mapping) for name in field
    }
    peers = [name for name in systems if name != "dynwf"]
    result = Table("", box=box.SIMPLE_HEAD, caption=caption, caption_justify="left")
    headings = ["dynwf\nmedian", "dynwf\np90"]
    if isinstance(rows[0], Cost):
        headings = ["wall", "the service's\nown CPU", "longest\nstall"]
    for peer in peers:
        headings += [f"{peer}\nmedian", f"{peer}\np90", f"{peer}\nratio"]
    for heading in headings:
        result.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        result.add_row(row.label, *_cells(row, peers))
    return result


def _cells(row: Row, peers: Sequence[str]) -> list[str]:
    if isinstance(row, Change):
        return [f"{row.before} → {row.after}"]
    if isinstance(row, Count):
        return [str(row.count)]
    if isinstance(row, Cost):
        return [_milliseconds(seconds) for seconds in (row.wall, row.cpu, row.stall)]
    if isinstance(row, Rate):
        # As seconds for each, so that the p90 and the ratio mean the same in every row.
        costs: Mapping[str, Sequence[float]] = {
            name: [1 / rate for rate in rates] for name, rates in row.per_second.items()
        }
        show = _per_second
    elif isinstance(row, Size):
        costs, show = row.bytes, _mebibytes
    else:
        costs, show = row.seconds, _milliseconds
    ours = costs["dynwf"]
    cells = [show(statistics.median(ours)), show(p90(ours))]
    for peer in peers:
        if theirs := costs.get(peer):
            median = statistics.median(theirs)
            cells += [show(median), show(p90(theirs)), f"{median / statistics.median(ours):.2f}x"]
        else:
            cells += ["", "", ""]
    return cells


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.{2 if seconds < 0.01 else 1}f} ms"


def _mebibytes(size: float) -> str:
    return f"{size / 2**20:.1f} MiB"


def _per_second(seconds: float) -> str:
    return f"{1 / seconds:.0f}/s"
