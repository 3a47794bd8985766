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
class Change:
    """One of dynwf's quantities, before and after some work."""

    label: str
    before: int
    after: int


Row = Timing | Change


def p90(samples: Sequence[float]) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(samples)[math.ceil(len(samples) * 9 / 10) - 1]


def table(sections: Sequence[Sequence[Row]], *, peer: str, caption: str) -> Table:
    result = Table("", box=box.SIMPLE_HEAD, caption=caption, caption_justify="left")
    for heading in ("dynwf\nmedian", "dynwf\np90", f"{peer}\nmedian", f"{peer}\np90", f"{peer}\n/ dynwf"):
        result.add_column(heading, justify="right", no_wrap=True)
    for rows in sections:
        for row in rows:
            result.add_row(row.label, *_cells(row, peer), end_section=row is rows[-1])
    return result


def _cells(row: Row, peer: str) -> list[str]:
    if isinstance(row, Change):
        return [f"{row.before} → {row.after}"]
    ours, theirs = row.seconds["dynwf"], row.seconds.get(peer)
    if theirs is None:
        return _summary(ours)
    return [*_summary(ours), *_summary(theirs), f"{statistics.median(theirs) / statistics.median(ours):.2f}x"]


def _summary(samples: Sequence[float]) -> list[str]:
    return [f"{seconds * 1000:.1f} ms" for seconds in (statistics.median(samples), p90(samples))]
