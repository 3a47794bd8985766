"""What started a CI run: `event.payload` in `.dynwf/ci.py`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from dynwf.globs import matches

Trigger = Literal["push", "tag", "pull_request", "merge_group", "schedule", "manual"]


@dataclass(frozen=True)
class PullRequest:
    number: int
    title: str
    author: str
    draft: bool
    labels: list[str]
    from_fork: bool
    head_branch: str
    base_branch: str
    base_sha: str


@dataclass(frozen=True)
class Change:
    trigger: Trigger
    repo: str
    sha: str
    ref: str
    default_branch: str
    actor: str
    message: str = ""
    branch: str | None = None
    tag: str | None = None
    pr: PullRequest | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    schedule: str | None = None
    _changed: list[str] | None = field(default=None, repr=False)

    def changed(self, *globs: str, ignore: str | Iterable[str] = ()) -> bool:
        """Whether a changed path matches a glob, or lies in a folder that does. True when that is unknown."""
        ignored = [ignore] if isinstance(ignore, str) else list(ignore)
        for pattern in (*globs, *ignored):
            if not isinstance(pattern, str):
                raise TypeError(f"changed() takes each glob as text, not a {type(pattern).__name__}; put * in front")
        return self._changed is None or any(
            _is_under(path, globs or ["**"]) and not _is_under(path, ignored) for path in self._changed
        )


def _is_under(path: str, patterns: Iterable[str]) -> bool:
    folders = ([part for part in pattern.split("/") if part not in ("", ".")] for pattern in patterns)
    return any(matches(path, "/".join([*parts, "**"])) for parts in folders)
