"""Talks to an origin's git server.

libgit2 starts no process, so it serves where nothing is at stake. The rest goes through `git`: libgit2 can neither hold
a token to one port across redirects, nor check a host key against one repo's list, nor connect to a checked address.
"""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from subprocess import CalledProcessError
from typing import NoReturn, TypeVar

import pygit2
from pygit2.enums import FetchPrune, RepositoryOpenFlag

from ci_service.errors import Invalid
from ci_service.threads import in_thread
from ci_service.workspaces.git import programs
from ci_service.workspaces.git.addresses import Address
from ci_service.workspaces.git.local_origin import copy_new
from ci_service.workspaces.git.origin import Origin
from ci_service.workspaces.git.web import open_web
from dynwf.errors import PassingFault

T = TypeVar("T")

_FETCH = (
    "fetch",
    "--quiet",
    "--prune",
    "--no-tags",
    "--no-write-fetch-head",
    "--no-auto-gc",
    "--no-recurse-submodules",
)
_CONFIG = {
    "http.followRedirects": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
    "fetch.unpackLimit": "1",  # A pack appears whole, so a commit that is there has all its files.
    "core.fsync": "all",
}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_REDIRECTED = re.compile(r"returned error: 30[12378]")
_REFUSED = re.compile(r"could not read Username|Authentication failed|returned error: 40[13]")
_NO_ACCESS = "the server refused access; a private repo needs credentials that can read it"


@dataclass(frozen=True)
class Advertised:
    refs: dict[str, str]
    default_branch: str | None


class _Anonymous(pygit2.RemoteCallbacks):
    def credentials(self, url: str, username_from_url: str | None, allowed_types: object) -> NoReturn:
        raise Invalid(_NO_ACCESS)


@dataclass(frozen=True)
class Remote:
    """Its methods raise `PassingFault` if another try may help, and `Invalid` if not."""

    origin: Origin
    repo: pygit2.Repository
    threads: Executor

    async def fetch(self, refspecs: list[str]) -> None:
        """Only one may run in a repo at a time."""
        if self._suits_libgit2:
            await self._in_process(lambda: self._fetch_in_process(refspecs))
            return
        try:
            await self._git(_FETCH, refspecs)
        except PassingFault:
            await in_thread(self._remove_leftovers)
            raise

    async def advertised(self) -> Advertised:
        if self._suits_libgit2:
            heads = await self._in_process(self._heads)
            target = next((head.symref_target for head in heads if head.name == "HEAD"), None)
            refs = {head.name: str(head.oid) for head in heads if head.name}
        else:
            listing = await self._git(("ls-remote", "--symref"), ("HEAD", "refs/heads/*", "refs/tags/*"))
            lines = [line.partition("\t") for line in listing.split("\n")]
            target = next((at[5:] for at, _, name in lines if name == "HEAD" and at.startswith("ref: ")), None)
            refs = {name: at for at, _, name in lines if name and not at.startswith("ref: ")}
        return Advertised(refs, target and target.removeprefix("refs/heads/"))

    @property
    def _suits_libgit2(self) -> bool:
        origin, address = self.origin, self.origin.address
        at_stake = address.scheme == "ssh" or origin.named_by_commit or origin.authorization(address.site)
        return address.scheme == "file" or not at_stake

    async def _in_process(self, work: Callable[[], T]) -> T:
        try:
            return await in_thread(work, self.threads)
        except (pygit2.GitError, OSError, LookupError, ValueError) as error:
            raise PassingFault(self.origin.quote(str(error))) from None

    def _remote(self) -> pygit2.Remote:
        address = self.origin.address
        # libgit2 takes a path with a colon for an SSH address.
        url = Path(address.path).as_uri() if address.scheme == "file" else str(address)
        return self.repo.remotes.create_anonymous(url)

    def _heads(self) -> list[pygit2.remotes.RemoteHead]:
        return self._remote().list_heads(_Anonymous(), proxy=True)

    def _fetch_in_process(self, refspecs: list[str]) -> None:
        if self.origin.address.scheme == "file":
            self._copy_new(refspecs)
        try:
            self._remote().fetch(refspecs, callbacks=_Anonymous(), prune=FetchPrune.PRUNE, proxy=True)
        except OSError:
            # libgit2 prunes last, so a deleted branch `a` blocks a new `a/b`.
            self._remove_leftovers()
            current = {head.name for head in self._heads()}
            for name in set(self.repo.references) - current:
                if name.startswith(("refs/heads/", "refs/tags/")):
                    self.repo.references.delete(name)
            self._remote().fetch(refspecs, callbacks=_Anonymous(), proxy=True)

    def _copy_new(self, refspecs: list[str]) -> None:
        """The fetch then has only refs to update. It also reports whatever went wrong here."""
        with suppress(pygit2.GitError, OSError, LookupError, ValueError, CalledProcessError):
            origin = pygit2.Repository(self.origin.address.path, RepositoryOpenFlag.NO_SEARCH)
            patterns = [refspec.removeprefix("+").partition(":")[0] for refspec in refspecs]
            refs = (ref for ref in origin.references.iterator() if any(fnmatchcase(ref.name, p) for p in patterns))
            tips = [ref.target for ref in refs if isinstance(ref.target, pygit2.Oid)]
            if not copy_new(origin, self.repo, tips) and not self.origin.named_by_commit:
                # libgit2 would work out every delta again, which takes minutes for a long history.
                options = [part for name, value in _CONFIG.items() for part in ("-c", f"{name}={value}")]
                programs.git(Path(self.repo.path), *options, *_FETCH, "--", Path(origin.path).as_uri(), *refspecs)

    def _remove_leftovers(self) -> None:
        """Of a fetch that was cut off."""
        for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*", "objects/pack/pack_git2_*"):
            for path in Path(self.repo.path).glob(pattern):
                path.unlink(missing_ok=True)

    async def _git(self, command: Sequence[str], arguments: Sequence[str]) -> str:
        origin = self.origin
        code, output, errors = await self._run(origin, command, arguments)
        if code and origin.address.is_web and _REDIRECTED.search(errors):
            origin = replace(origin, address=await _moved_to(origin))
            code, output, errors = await self._run(origin, command, arguments)
        if not code:
            return output
        programs.check_ssh_errors(origin, errors)
        if _REFUSED.search(errors):
            at_home = origin.rights.is_home(origin.address.site)
            raise Invalid(
                _NO_ACCESS if at_home else f"{origin.address} wants credentials, and none are for that server"
            )
        raise PassingFault(origin.quote(errors))

    async def _run(self, origin: Origin, command: Sequence[str], arguments: Sequence[str]) -> tuple[int, str, str]:
        address, config = origin.address, dict(_CONFIG)
        env = {"GIT_ALLOW_PROTOCOL": address.scheme}
        if certificates := os.environ.get("SSL_CERT_FILE"):
            config["http.sslCAInfo"] = certificates
        for name, value in origin.authorization(address.site).items():
            config["http.extraHeader"] = f"{name}: {value}"
        if (checked := await origin.checked_address(address.site)) is None:
            env |= {name: value for name, value in os.environ.items() if name.lower() in _PROXY_VARIABLES}
        elif address.is_web:
            config["http.curloptResolve"] = f"{address.host}:{address.site[2]}:{checked}"
        else:
            address = replace(address, host=checked)
        # Not as arguments, which every user of the machine can read.
        env["GIT_CONFIG_COUNT"] = str(len(config))
        for number, (name, value) in enumerate(config.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        with ExitStack() as stack:
            if address.scheme == "ssh":
                ssh = stack.enter_context(programs.ssh_command(origin))
                env |= {"GIT_SSH_COMMAND": shlex.join(ssh), "GIT_SSH_VARIANT": "ssh"}
            argv = ["git", f"--git-dir={self.repo.path}", *command, "--", str(address), *arguments]
            return await programs.run(argv, env)


async def _moved_to(origin: Origin) -> Address:
    """git would take the token along, so the redirects are followed here."""
    url = f"{str(origin.address).rstrip('/')}/info/refs?service=git-upload-pack"
    async with open_web() as web, web.request(origin, url, {}) as (_, found):
        if not found.path.endswith("/info/refs"):
            raise Invalid("the server redirects to a page that is not a git repo, such as one to sign in")
        return Address.parse(str(found.copy_with(query=None)).removesuffix("/info/refs"), "the redirect")
