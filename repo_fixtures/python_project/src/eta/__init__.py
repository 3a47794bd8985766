"""Say how long a download will take."""

import math

import humanize


def seconds_needed(size: int, *, rate: float) -> int:
    """The seconds that `size` bytes take at `rate` bytes a second, rounded up."""
    if size < 0:
        raise ValueError(f"size must not be negative, got {size}")
    if rate <= 0:
        raise ValueError(f"rate must be positive, got {rate}")
    return math.ceil(size / rate)


def describe(size: int, *, rate: float) -> str:
    """The same estimate in words, such as "90.0 MB in 3 minutes"."""
    return f"{humanize.naturalsize(size)} in {humanize.naturaldelta(seconds_needed(size, rate=rate))}"
