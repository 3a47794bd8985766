"""Copies a few new commits from an origin on this machine. A fetch would read every tree of the commit before them."""

from collections.abc import Iterable

import pygit2

_FEW_OBJECTS = 200


def copy_new(origin: pygit2.Repository, mirror: pygit2.Repository, tips: Iterable[pygit2.Oid]) -> bool:
    """All that the tips need and the mirror lacks, as one pack, or nothing, and False, if that is much. It blocks."""
    new: set[pygit2.Oid] = set()
    pending = list(tips)
    while pending:
        if (id := pending.pop()) in new or id in mirror.odb:
            continue
        new.add(id)
        if len(new) > _FEW_OBJECTS:
            return False
        if origin.odb.read_header(id)[0] == pygit2.enums.ObjectType.BLOB:
            continue
        match found := origin[id]:
            case pygit2.Commit():
                pending += [found.tree_id, *found.parent_ids]
            case pygit2.Tree():
                pending += [entry.id for entry in found if not isinstance(entry, pygit2.Commit)]
            case pygit2.Tag():
                pending.append(found.target)
    if new:
        pack = pygit2.PackBuilder(origin)
        for id in new:
            pack.add(id)
        pack.write(f"{mirror.path}objects/pack")
    return True
