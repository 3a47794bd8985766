"""A run's steps as they change: a line for each that ends, and on a terminal a spinner for those under way."""

from datetime import datetime
from typing import Any, Self

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

_COLOURS = {"complete": "green", "errored": "red", "waiting": "yellow"}


class StepsView:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, transient=True, refresh_per_second=10)
        self._shown: dict[int, str] = {}
        self._spinners: dict[int, Spinner] = {}

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def show(self, steps: list[dict[str, Any]]) -> None:
        for step in steps:
            number, status = step["number"], step["status"]
            if self._shown.get(number) == status:
                continue
            self._shown[number] = status
            self._spinners.pop(number, None)
            line = Text.assemble(f"{step['name']:<10} ", (f"{status:<9}", _COLOURS.get(status, "")), _duration(step))
            if status in ("queued", "running") and self._console.is_terminal:
                self._spinners[number] = Spinner("dots", line)
            else:
                self._console.print(Text.assemble("  ", line))
        self._live.update(Group(*self._spinners.values()))


def _duration(step: dict[str, Any]) -> str:
    if not step["finished_at"]:
        return ""
    took = datetime.fromisoformat(step["finished_at"]) - datetime.fromisoformat(step["started_at"])
    return f"{took.total_seconds():6.2f} s"
