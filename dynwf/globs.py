"""Patterns on names with slashes, in time that no pattern can blow up."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_MOST_ALTERNATIVES, _LONGEST = 100, 1000


def matches(name: str, pattern: str) -> bool:
    """`*`, `?` and `[ab]` stay within one part of the name. A part that is `**` stands for any number of parts."""
    return any(_matches(name.split("/"), pieces) for pieces in alternatives(pattern))


@lru_cache(256)
def alternatives(pattern: str) -> list[list[str]]:
    """Each spelling of its `{a,b}`, in parts. `**.js` reaches into folders too."""
    if len(pattern) > _LONGEST:
        raise ValueError(f"the glob {pattern!r:.80} is over {_LONGEST} characters")
    pending, spelled = [pattern], []
    while pending:
        if braces := _BRACES.search(text := pending.pop()):
            pending += [text[: braces.start()] + choice + text[braces.end() :] for choice in braces[1].split(",")]
        else:
            spelled.append(re.sub(r"(^|/)\*\*(?=[^/])", r"\1**/*", text).split("/"))
        if len(pending) + len(spelled) > _MOST_ALTERNATIVES:
            raise ValueError(f"the braces in {pattern!r:.80} make over {_MOST_ALTERNATIVES} globs")
    return spelled


def _matches(parts: list[str], pieces: list[str]) -> bool:
    reached = {0}
    for piece in pieces:
        if piece == "**":
            reached = set(range(min(reached), len(parts) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], piece)}):
            return False
    return len(parts) in reached
