"""Which paths differ between two trees. libgit2's diff would read both whole, and let no other thread run meanwhile."""

import os

import pygit2


def paths_that_differ(old: pygit2.Tree, new: pygit2.Tree) -> list[str]:
    """Files, links and submodules. It blocks."""
    paths: set[bytes] = set()
    pending: list[tuple[bytes, list[pygit2.Object], list[pygit2.Object]]] = [(b"", list(old), list(new))]
    while pending:
        prefix, *sides = pending.pop()
        olds, news = ({entry.raw_name or b"": entry for entry in side} for side in sides)
        for name in olds.keys() | news.keys():
            before, after = olds.get(name), news.get(name)
            if before is not None and after is not None and (before.id, before.filemode) == (after.id, after.filemode):
                continue
            if any(entry is not None and not isinstance(entry, pygit2.Tree) for entry in (before, after)):
                paths.add(prefix + name)
            pending.append((prefix + name + b"/", _inside(before), _inside(after)))
    return sorted(map(os.fsdecode, paths))


def _inside(entry: pygit2.Object | None) -> list[pygit2.Object]:
    return list(entry) if isinstance(entry, pygit2.Tree) else []
