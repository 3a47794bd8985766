"""A run's feed as it happens: a line for each step that ends, logs, and on a terminal a spinner for each under way."""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, Self

from rich.console import Console, Group
from rich.live import Live
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.text import Text

from ci_service.cli.output import Record, coloured, duration, has_colour
from ci_service.cli.text import Lines, indented, one_line, plain

_KEPT_LINES, _MOST_SPINNERS = 100, 12
_ENDED = ("complete", "errored", "terminated")


class StepsView:
    """Give `show` each event of the feed, inside a `with`.

    With `logs="all"`, each line is shown as it comes, after its step's name. With `"failed"`, the end of a step's log
    is shown if it fails. With `step`, only the log of the steps with that name is shown, bare.
    """

    def __init__(
        self, logs: Literal["all", "failed"] = "failed", step: str | None = None, spinners: bool = True
    ) -> None:
        self._logs, self._only = logs, step
        self._console = Console()
        self._is_live = spinners and sys.stdout.isatty() and not self._console.is_dumb_terminal and step is None
        self._live: Live | None = None
        self._lines: dict[int | None, Lines] = defaultdict(lambda: Lines(has_colour(sys.stdout)))
        self._kept: dict[int | None, deque[str]] = defaultdict(lambda: deque(maxlen=_KEPT_LINES + 1))
        self._names: dict[int | None, str] = {None: "workflow"}
        self._spinners: dict[int, Spinner] = {}
        self._last: dict[int | None, str] = {}
        self._width = 10
        self._held: list[str] | None = None
        self.status: str | None = None
        """The run's, as last told."""

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        for number in list(self._lines):
            self._finish_log(number)
        self._stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the terminal to a prompt. What happens meanwhile is shown afterwards."""
        self._stop()
        held: list[str] = []
        self._held = held
        try:
            yield
        finally:
            self._held = None
            self._print(held)
            self._start()

    def show(self, kind: str, data: Record) -> None:
        if kind == "run":
            self._run(data)
        elif kind in ("step", "log") and self._only in (None, data["name"]):
            if data["number"] not in self._names:
                self._names[data["number"]] = name = one_line(data["name"] or "")
                self._width = max(self._width, min(len(name), 30))
            if kind == "step":
                self._step(data)
            else:
                last = 0 if self._shows_all(data["number"]) else _KEPT_LINES + 1
                self._log(data["number"], self._lines[data["number"]].add(data["text"], last))

    def say(self, text: str) -> None:
        """A line of the command's own, above the spinners."""
        self._print([plain(text)])

    def _run(self, run: Record) -> None:
        self.status = run["status"]
        if self._only is None and run["status"] in (*_ENDED, "paused"):
            self._finish_log(None)
            self._print([f"The run is {coloured(run['status'])}.", *self._untold(None, run["error"])])

    def _step(self, step: Record) -> None:
        number, status = step["number"], step["status"]
        self._finish_log(number)
        if self._only is not None:
            return
        self._spinners.pop(number, None)
        label = f"{self._names[number]:<{self._width}}"
        attempt = f"attempt {step['attempts']}" if step["attempts"] > 1 else ""
        if status in ("queued", "running"):
            self._spinners[number] = Spinner("dots", Text(f"{label} {status:<10} {attempt}"))
        else:
            word = "cached" if step.get("cached") and status == "complete" else status
            allowed = "allowed failure" if step.get("allowed_failure") else ""
            took = "" if step.get("duration") is None else f"{duration(step['duration']):>8}"
            details = "  ".join(filter(None, (took, attempt, allowed)))
            self._print([f"  {label} {coloured(f'{word:<10}' if details else word)} {details}".rstrip()])
        if status in _ENDED:
            kept = list(self._kept.pop(number, ()))
            if status == "errored":
                if len(kept) > _KEPT_LINES:
                    kept[0] = f"[only the last {_KEPT_LINES} lines are shown]"
                self._print([*self._labelled(number, kept), *self._untold(number, step["error"])[:1]])

    def _untold(self, number: int | None, error: str | None) -> list[str]:
        """An error is often the last line of its log."""
        return [] if self._last.get(number) == f"dynwf: {error}" else indented(error)

    def _finish_log(self, number: int | None) -> None:
        if lines := self._lines.pop(number, None):
            self._log(number, lines.finish())

    def _log(self, number: int | None, lines: list[str]) -> None:
        if lines:
            self._last[number] = lines[-1]
        if self._shows_all(number):
            self._print(self._labelled(number, lines) if self._only is None else lines)
        else:
            self._kept[number].extend(lines)

    def _shows_all(self, number: int | None) -> bool:
        return self._only is not None or self._logs == "all" or number is None

    def _labelled(self, number: int | None, lines: list[str]) -> list[str]:
        label = f"  {self._names[number]:<{self._width}} | "
        return [label + line for line in lines]

    def _print(self, lines: list[str]) -> None:
        if self._held is not None:
            return self._held.extend(lines)
        if not lines:
            return
        text = "\n".join(lines) + "\n"
        if self._live:
            # As a ready segment, which Rich neither parses nor wraps.
            self._console.print(Segments([Segment(text)]), crop=False, end="")
        else:
            print(text, end="", flush=True)

    def _under_way(self) -> Group:
        spinners = list(self._spinners.values())
        more = len(spinners) - _MOST_SPINNERS
        return Group(*spinners[:_MOST_SPINNERS], *([Text(f"  and {more} more")] if more > 0 else []))

    def _start(self) -> None:
        if self._is_live:
            self._live = Live(
                console=self._console, get_renderable=self._under_way, transient=True, refresh_per_second=10
            )
            self._live.start()

    def _stop(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None
