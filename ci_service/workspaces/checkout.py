"""A workspace's first layer: the part of `.git` that belongs to one run rather than to the commit."""

from pathlib import Path

from ci_service.workspaces.disk import Owner, all_paths, flush

# The index's stat data comes from the base, and an overlay shows other inodes and change times.
_CONFIG = """\
[core]
	repositoryformatversion = 0
	checkStat = minimal
	trustctime = false
[gc]
	auto = 0
[remote "origin"]
	url = "{url}"
	fetch = +refs/heads/*:refs/remotes/origin/*
"""


def write_checkout(
    layer: Path, owner: Owner, *, sha: str, branch: str | None, refs: dict[str, str], url: str, objects: str
) -> None:
    """`objects` is where a command sees the mirror's."""
    shown = {
        name.replace("refs/heads/", "refs/remotes/origin/", name.startswith("refs/heads/")): at
        for name, at in refs.items()
    }
    if branch:
        shown[f"refs/heads/{branch}"] = sha
    files = {
        "HEAD": f"ref: refs/heads/{branch}\n" if branch else f"{sha}\n",
        "config": _CONFIG.format(url=url.replace("\\", "\\\\").replace('"', '\\"')),
        "packed-refs": "".join(f"{at} {name}\n" for name, at in sorted(shown.items())),
        "objects/info/alternates": f"{objects}\n",
    }
    git = layer / "workspace/.git"
    (git / "objects/info").mkdir(parents=True)
    for name, text in files.items():
        (git / name).write_text(text, encoding="utf-8", errors="surrogateescape")
    owner.give_tree(layer)
    flush([*layer.parents[:3], *all_paths(layer)])
