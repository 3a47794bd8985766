"""One test's stand-ins for the world: what commands do, and a record of what was asked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ci_service.testing.records import Effects, Result


@dataclass
class Rule:
    step: str | None
    command: str | None
    results: Sequence[Result]
    uses: int = 0

    def matches(self, step: str, command: str) -> bool:
        pairs = ((self.step, step), (self.command, command))
        return all(pattern in (None, text) or fnmatchcase(text, str(pattern)) for pattern, text in pairs)

    def __str__(self) -> str:
        parts = (("step", self.step), ("command", self.command))
        return " and ".join(f"{what} {pattern!r}" for what, pattern in parts if pattern is not None)


class Script:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rules: list[Rule] = []
        self.files: dict[str, str] = {}
        self.layers: dict[str, dict[str, str]] = {}
        """The files that each command wrote."""
        self.effects = defaultdict[str, Effects](Effects)
        """By run."""
        self._asked: dict[tuple[str, str], None] = {}

    def next_result(self, step: str, command: str) -> Result:
        """The newest rule that matches decides, and its last result repeats."""
        self._asked[step, command] = None
        if (rule := next((rule for rule in reversed(self.rules) if rule.matches(step, command)), None)) is None:
            return Result()
        rule.uses += 1
        return rule.results[min(rule.uses, len(rule.results)) - 1]

    def check(self) -> None:
        __tracebackhide__ = True
        if unused := [str(rule) for rule in self.rules if not any(rule.matches(*asked) for asked in self._asked)]:
            ran = "".join(f"\n  {step}: {command}" for step, command in self._asked) or " nothing"
            raise AssertionError(f"nothing matched the script for {'; '.join(unused)}. What ran:{ran}")
