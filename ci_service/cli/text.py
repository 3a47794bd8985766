"""Users' text, made fit for a terminal: it can neither move the cursor nor pass for the command's own words."""

import re

_SEQUENCE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_UNSAFE = re.compile(f"{_SEQUENCE}|{_CONTROL}")
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_RESET = "\x1b[0m"
_LONGEST_LINE = 64 * 1024


def plain(text: str) -> str:
    return _UNSAFE.sub("", text)


def one_line(text: str) -> str:
    return re.sub(r"[\t\n]+", " ", plain(text))


def indented(text: str | None) -> list[str]:
    return [f"    {line}" for line in plain(text or "").splitlines()]


def log_line(line: str, colour: bool) -> str:
    """Of a line that was drawn over, such as a progress bar, the last state. Its colour ends with it."""
    if line.isprintable():
        return line
    line = line.rstrip("\r").rpartition("\r")[2]
    if not colour:
        return plain(line)
    line = _UNSAFE.sub(lambda found: found[0] if _COLOUR.fullmatch(found[0]) else "", line)
    return line + _RESET if "\x1b" in line else line


class Lines:
    """Whole lines from pieces, which may end in the middle of an escape sequence."""

    def __init__(self, colour: bool) -> None:
        self._colour, self._rest = colour, ""

    def add(self, piece: str, last: int = 0) -> list[str]:
        """With `last`, earlier lines than so many are left out."""
        *lines, self._rest = (self._rest + piece).split("\n")
        whole = [log_line(line, self._colour) for line in lines[-last:]]
        return whole + self.finish() if len(self._rest) > _LONGEST_LINE else whole

    def finish(self) -> list[str]:
        rest, self._rest = self._rest, ""
        return [log_line(rest, self._colour)] if rest else []
