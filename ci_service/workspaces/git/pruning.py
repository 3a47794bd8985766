"""What a mirror's kept commits need, and the removal of the rest. All of it blocks."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

import msgspec
import pygit2

from ci_service.workspaces.disk import flush, remove_tree
from ci_service.workspaces.git.programs import git

PINS = "refs/dynwf/"
# Below `objects`, because that is the folder that commands see.
MODULES, LFS = "objects/modules", "objects/lfs"

# Dropping objects rewrites every pack, so it waits until this share of them is waste.
_WORTH_REPACKING = 0.05


class Needs(msgspec.Struct):
    """What the runs of one commit have forked, besides that commit."""

    commits: set[str] = set()
    large_files: set[str] = set()
    modules: dict[str, set[str]] = {}
    """The commits of each submodule's mirror."""

    def add(self, other: "Needs") -> None:
        self.commits |= other.commits
        self.large_files |= other.large_files
        for name, commits in other.modules.items():
            self.modules.setdefault(name, set()).update(commits)


def module_name(url: str) -> str:
    return hashlib.sha256(os.fsencode(url)).hexdigest()[:24]


def record_needs(mirror: Path, sha: str, more: Needs) -> None:
    path = mirror / "needs" / sha
    before, needs = _read(path), _read(path)
    needs.add(more)
    if needs != before:
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(needs))
        flush([path.parent, draft])
        draft.rename(path)
        flush([path.parent, mirror])


def drop_unneeded(mirror: Path, kept: Collection[str]) -> Needs:
    """Removes the LFS objects and submodule mirrors that no kept commit needs, and returns what they do need."""
    needs = Needs()
    for path in mirror.glob("needs/*"):
        if path.name in kept:
            needs.add(_read(path))
        else:
            path.unlink()
    for path in mirror.glob(f"{LFS}/*"):
        if path.stem not in needs.large_files:
            path.unlink(missing_ok=True)
    for path in mirror.glob(f"{MODULES}/*"):
        if path.stem not in needs.modules:
            remove_tree(path.rename(path.with_name(f"gone-{path.name}")))  # Half a mirror must never pass for one.
    return needs


def drop_pins(repo: pygit2.Repository, kept: Collection[str]) -> bool:
    """Returns whether enough objects have become waste to call `drop_objects`."""
    mirror = Path(repo.path)
    # A base moves by its difference from the commit that it shows.
    kept = {*kept, *(head.read_text().strip() for head in mirror.parent.glob("base*/workspace/.git/HEAD"))}
    pins = {
        ref.name: str(ref.target) for ref in repo.references.iterator() if ref.name.startswith((PINS, "refs/pull/"))
    }
    dropped = {name: sha for name, sha in pins.items() if sha not in kept}
    if not dropped:
        return False
    # These may be here only by the grace of a pin that is about to go.
    unpinned = [sha for sha in kept if f"{PINS}{sha}" not in pins and len(sha) == 40 and sha in repo]
    changes = [f"update {PINS}{sha} {sha}\n" for sha in unpinned] + [f"delete {name}\n" for name in dropped]
    git(mirror, "update-ref", "--stdin", input="".join(changes))
    tips = "".join(f"{sha}\n" for sha in dropped.values())
    waste = int(git(mirror, "rev-list", "--disk-usage", "--objects", "--stdin", "--not", "--all", input=tips))
    with (mirror / "waste").open("a+") as tally:
        print(waste, file=tally)
        tally.seek(0)
        waste = sum(int(line) for line in tally.read().split() if line.isdigit())
    return waste > _WORTH_REPACKING * sum(pack.stat().st_size for pack in mirror.glob("objects/pack/*.pack"))


def drop_objects(mirror: Path) -> None:
    """Nothing may fetch or pin meanwhile. Whoever only reads finds the new pack."""
    git(mirror, "repack", "-a", "-d", "-n", "-q", "--no-write-bitmap-index")
    git(mirror, "prune", "--expire=now")
    (mirror / "waste").unlink(missing_ok=True)


def _read(path: Path) -> Needs:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Needs)
    except FileNotFoundError:
        return Needs()
