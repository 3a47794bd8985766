"""The layer that a checkout step adds above a commit's own files: its submodules and its LFS files."""

import asyncio
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import pygit2

from ci_service.errors import TooLarge
from ci_service.tasks import side_by_side
from ci_service.threads import in_thread
from ci_service.workspaces.commits.checkout import Checkout, quoted
from ci_service.workspaces.commits.worktree import RecentRepos, Worktree, file_paths
from ci_service.workspaces.disk import Owner, all_paths, flush, remove_tree, whole_or_not_at_all
from ci_service.workspaces.git.lfs import fetch_objects
from ci_service.workspaces.git.lfs_store import LfsStore
from ci_service.workspaces.git.links import Links, find_links
from ci_service.workspaces.git.mirror import Mirror, open_repository
from ci_service.workspaces.git.origin import Origin, explained
from ci_service.workspaces.git.pruning import LFS, MODULES, Needs, module_name

_MOST_SUBMODULES, _DEEPEST = 1000, 16
_AT_ONCE = 4

# With these, git in a command treats LFS files rightly where git-lfs is not installed. Where it is, it takes over.
_CLEAN = (
    'f=$(mktemp) && cat >"$f" && if [ ! -s "$f" ] || head -c 40 "$f" | grep -q "^version https://git-lfs"; '
    'then cat "$f"; else echo version https://git-lfs.github.com/spec/v1; '
    'echo oid sha256:$(sha256sum <"$f" | cut -c-64); echo size $(wc -c <"$f"); fi && rm "$f"'
)
_SMUDGE = (
    'f=$(mktemp) && cat >"$f" && if head -c 40 "$f" | grep -q "^version https://git-lfs"; '
    'then cat {store}/$(sed -n "s/^oid sha256:\\([0-9a-f]*\\).*/\\1/p" "$f"); else cat "$f"; fi && rm "$f"'
)


@dataclass
class _Part:
    """The repo itself, or a submodule at any depth."""

    mirror: Mirror
    origin: Origin
    sha: str
    path: PurePosixPath
    links: Links = field(default_factory=Links)
    inner: dict[str, "_Part"] = field(default_factory=dict)

    def walk(self) -> Iterator["_Part"]:
        yield self
        for part in self.inner.values():
            yield from part.walk()


class Fork:
    def __init__(self, mirror: Mirror, checkout: Checkout, owner: Owner, kept_with: str) -> None:
        """What it fetches stays for as long as the commit `kept_with` does."""
        self._mirror, self._checkout, self._owner, self._kept_with = mirror, checkout, owner, kept_with
        self._store = LfsStore(mirror.path / LFS, owner)
        self._fetches, self._count = asyncio.Semaphore(_AT_ONCE), 0

    async def make(self, origin: Origin, work: Path, *, submodules: bool) -> str | None:
        """The layer, on disk and relative to the work folder. None if the commit needs none."""
        checkout = self._checkout
        top = _Part(self._mirror, origin, checkout.sha, PurePosixPath())
        await self._fetch_links(top, 0, submodules)
        if not top.inner and not top.links.large_files:
            return None
        layer = f"{checkout.folder}/fork{secrets.token_hex(6)}"
        await in_thread(lambda: self._write(top, work / layer))
        return layer

    async def fetch_for(self, layer: Path, origin: Origin) -> None:
        """The objects that git in a command looks for, below a layer that another machine has made."""
        submodules = b"[submodule " in (layer / "workspace/.git/fork.config").read_bytes()
        await self._fetch_links(_Part(self._mirror, origin, self._checkout.sha, PurePosixPath()), 0, submodules)

    async def _fetch_links(self, part: _Part, depth: int, submodules: bool) -> None:
        def find() -> Links:
            repo = open_repository(part.mirror.path)
            return find_links(repo, part.sha, file_paths(repo[part.sha].peel(pygit2.Tree)), submodules=submodules)

        if await part.mirror.is_plain(part.sha):
            return
        links = part.links = await in_thread(find)
        self._count += len(links.submodules)
        if self._count > _MOST_SUBMODULES or depth > _DEEPEST:
            raise TooLarge(f"the commit has over {_MOST_SUBMODULES} submodules, or nests them over {_DEEPEST} deep")
        needs = Needs(large_files={file.pointer.oid for file in links.large_files})
        for module in links.submodules:
            with explained(f"submodule {module.path!r}"):
                origin = part.origin.named(module.url)
            # A fork must not find there what another run fetched with the repo's credentials.
            name = module_name(f"fork {origin.address}" if origin.from_fork else str(origin.address))
            needs.modules.setdefault(name, set()).add(module.sha)
            part.inner[module.name] = _Part(self._mirror.module(name), origin, module.sha, part.path / module.path)
        await self._mirror.keep_with(self._kept_with, needs)
        if await in_thread(lambda: not all(self._store.has(file.pointer) for file in links.large_files)):
            async with self._mirror.fetching_lfs:
                await fetch_objects(part.origin, links.lfs_url, links.large_files, self._store)
        await side_by_side(
            self._fetch_module(part.inner[module.name], module.path, depth + 1) for module in links.submodules
        )

    async def _fetch_module(self, part: _Part, path: str, depth: int) -> None:
        with explained(f"submodule {path!r}"):
            async with self._fetches:
                part.sha = (await part.mirror.commit(part.origin, part.sha)).sha
            await self._fetch_links(part, depth, submodules=True)

    def _write(self, top: _Part, layer: Path) -> None:
        with whole_or_not_at_all(layer):
            (layer / "workspace/.git").mkdir(parents=True)
            for part in top.walk():
                folder = layer / "workspace" / part.path
                if part is not top:
                    self._check_out(part, folder, layer / "draft")
                (folder / ".git/fork.config").write_text(self._config(part), "utf-8", "surrogateescape")
                for file in part.links.large_files:
                    (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
                    self._store.place(file.pointer, folder / file.path, executable=file.executable)
            self._owner.give_tree(layer)
            flush([*all_paths(layer), *layer.parents[:3]])

    def _check_out(self, part: _Part, folder: Path, draft: Path) -> None:
        """As a repo of its own, whose objects a command finds below those of the mirror."""
        Worktree(draft, part.mirror.path, self._owner, RecentRepos()).create(part.sha)
        objects = f"{self._checkout.objects}/{PurePosixPath(MODULES).name}/{part.mirror.path.name}/objects"
        checkout = replace(self._checkout, sha=part.sha, branch=None, url=str(part.origin.address), objects=objects)
        checkout.write(draft / "git", self._owner, part.mirror.refs())
        for path in (draft / "git").rglob("*"):
            if path.is_file():
                path.rename(draft / path.relative_to(draft / "git"))
        folder.parent.mkdir(parents=True, exist_ok=True)
        (draft / "workspace").rename(folder)
        remove_tree(draft)

    def _config(self, part: _Part) -> str:
        sections = [
            f"[submodule {quoted(name)}]\n\tactive = true\n\turl = {quoted(str(inner.origin.address))}\n"
            for name, inner in part.inner.items()
        ]
        if part.links.large_files:
            smudge = _SMUDGE.format(store=f"{self._checkout.objects}/{PurePosixPath(LFS).name}")
            sections.append(
                f'[filter "lfs"]\n\tclean = {quoted(_CLEAN)}\n\tsmudge = {quoted(smudge)}\n\trequired = true\n'
            )
        return "".join(sections)
