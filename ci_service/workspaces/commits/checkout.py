"""A workspace's first layer: the part of `.git` that belongs to one run rather than to the commit."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from ci_service.workspaces.disk import Owner, publish

# The index's stat data comes from the base, and an overlay shows other inodes and change times.
# `fork.config` is there only if the checkout step has added submodules or LFS files.
_CONFIG = """\
[core]
	repositoryformatversion = 0
	checkStat = minimal
	trustctime = false
[include]
	path = fork.config
[gc]
	auto = 0
[remote "origin"]
	url = {url}
	fetch = +refs/heads/*:refs/remotes/origin/*
"""


@dataclass(frozen=True)
class Checkout:
    """One workspace of one run."""

    repo_id: int
    run_id: str
    workspace: str
    sha: str
    branch: str | None
    url: str
    objects: str
    """Where a command sees the mirror's."""

    @property
    def folder(self) -> str:
        """Where its layers are, from the work folder."""
        return f"runs/{self.run_id}/{self.workspace}"

    def write(self, layer: Path, owner: Owner, refs: dict[str, str]) -> None:
        shown = {_as_remote(name): at for name, at in refs.items()}
        if self.branch:
            shown[f"refs/heads/{self.branch}"] = shown[f"refs/remotes/origin/{self.branch}"] = self.sha
        files = {
            "HEAD": f"ref: refs/heads/{self.branch}\n" if self.branch else f"{self.sha}\n",
            "config": _CONFIG.format(url=quoted(self.url)),
            "packed-refs": "".join(f"{at} {name}\n" for name, at in sorted(shown.items())),
            "objects/info/alternates": f"{self.objects}\n",
        }
        layer.parent.mkdir(parents=True, exist_ok=True)
        draft = f"{layer}-{secrets.token_hex(4)}"
        for folder in ("", "workspace", "workspace/.git", "workspace/.git/objects", "workspace/.git/objects/info"):
            owner.make_folder(f"{draft}/{folder}")
        for name, text in files.items():
            with open(f"{draft}/workspace/.git/{name}", "w", encoding="utf-8", errors="surrogateescape") as file:
                file.write(text)
            owner.give(file.name)
        publish(Path(draft), layer)


def quoted(text: str) -> str:
    """For a git configuration file."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _as_remote(ref: str) -> str:
    return f"refs/remotes/origin/{ref.removeprefix('refs/heads/')}" if ref.startswith("refs/heads/") else ref
