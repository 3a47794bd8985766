"""The geometry of a step's bar chart: one place for each run, the oldest at the left."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ci_service.ci.reports.branch_history import StepTimes, Timing

_HEIGHT, _LEAST_HEIGHT = 40, 1.5


@dataclass(frozen=True)
class Bar:
    place: int
    height: float
    run: sa.Row[Any]
    timing: Timing


@dataclass(frozen=True)
class Chart:
    name: str
    median: float
    longest: float
    bars: list[Bar]

    @classmethod
    def of(cls, times: StepTimes, newest_first: Sequence[sa.Row[Any]], places: int) -> "Chart":
        longest = max(timing.seconds for timing in times.by_run.values())
        scale = _HEIGHT / longest if longest else 0
        bars = [
            Bar(places - 1 - age, round(max(timing.seconds * scale, _LEAST_HEIGHT), 1), run, timing)
            for age, run in enumerate(newest_first)
            if (timing := times.by_run.get(run.run_id))
        ]
        return cls(times.name, times.median, longest, bars)
