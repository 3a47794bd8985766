"""Patterns on names with slashes, in time that no pattern can blow up."""

from fnmatch import fnmatchcase


def matches(name: str, pattern: str) -> bool:
    """`*`, `?` and `[ab]` stay within one part of the name. A part that is `**` stands for any number of parts."""
    parts = name.split("/")
    reached = {0}
    for piece in pattern.split("/"):
        if piece == "**":
            reached = set(range(min(reached), len(parts) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], piece)}):
            return False
    return len(parts) in reached
