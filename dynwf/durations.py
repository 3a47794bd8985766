"""Lengths of time, as people write them."""

import math
import re
import sys
from datetime import timedelta

Duration = timedelta | float | str

_UNITS = {
    spelling: length
    for length, spellings in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "w week weeks",
        30 * 86400: "month months",
        365 * 86400: "y year years",
    }.items()
    for spelling in spellings.split()
}
_TERM = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*([a-z]+)[\s,]*")


def to_seconds(duration: Duration) -> float:
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        seconds = _parse(duration)
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        if isinstance(duration, int) and abs(duration) > sys.float_info.max:
            raise ValueError("a duration must be finite")
        seconds = float(duration)
    else:
        raise TypeError(f"a duration is a timedelta, a number of seconds or text, not {type(duration).__name__}")
    if not math.isfinite(seconds) or seconds < 0:
        raise ValueError(f"a duration must be finite and not negative, got {duration!r:.200}")
    return seconds


def _parse(text: str) -> float:
    lowered, seconds, position = text.lower(), 0.0, 0
    while term := _TERM.match(lowered, position):
        if term[2] not in _UNITS:
            raise ValueError(
                f"unknown unit {term[2]!r:.50} in the duration {text!r:.200}; "
                "use ms, seconds, minutes, hours, days, weeks, months or years"
            )
        seconds += float(term[1]) * _UNITS[term[2]]
        position = term.end()
    if position == 0 or position < len(lowered):
        raise ValueError(
            f"cannot read the duration {text!r:.200}; write numbers with units, like '90 seconds' or '1h30m'"
        )
    return seconds
