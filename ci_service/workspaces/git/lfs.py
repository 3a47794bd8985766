"""Fetches LFS objects: through the batch API, or from the folder of an origin on this machine."""

import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import httpx
import msgspec

from ci_service.errors import Invalid
from ci_service.tasks import side_by_side
from ci_service.threads import in_thread
from ci_service.workspaces.git import programs
from ci_service.workspaces.git.lfs_store import LfsStore
from ci_service.workspaces.git.links import LargeFile
from ci_service.workspaces.git.origin import Origin, explained
from ci_service.workspaces.git.web import Web, open_web
from dynwf.errors import PassingFault

_BATCH, _AT_ONCE = 100, 8
_CHUNK = 1024 * 1024
_ANSWER_LIMIT = 8 * 1024 * 1024
_MEDIA_TYPE = "application/vnd.git-lfs+json"


class _Link(msgspec.Struct):
    href: str
    header: dict[str, str] | None = None


class _Problem(msgspec.Struct):
    message: str = ""


class _Object(msgspec.Struct):
    oid: str
    actions: dict[str, _Link] | None = None
    error: _Problem | None = None


class _Answer(msgspec.Struct):
    objects: list[_Object]


def _about(file: LargeFile, others: int = 0) -> AbstractContextManager[None]:
    return explained(f"could not fetch the LFS file {file.path!r}" + (f" and {others} more" if others else ""))


async def fetch_objects(origin: Origin, lfs_url: str | None, files: Sequence[LargeFile], store: LfsStore) -> None:
    missing = await in_thread(
        lambda: list({file.pointer: file for file in files if not store.has(file.pointer)}.values())
    )
    if origin.address.scheme == "file":
        missing = [file for file in missing if not await _copy(Path(origin.address.path), file, store)]
        if missing and not lfs_url:
            with _about(missing[0], len(missing) - 1):
                raise Invalid("the origin's lfs/objects folder does not have it")
    if not missing:
        return
    async with open_web() as web, origin.signed_in() as signed_in:
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            with _about(batch[0], len(missing) - start - 1):
                server, endpoint = await _endpoint(signed_in, lfs_url)  # Each time, since what SSH grants expires.
                objects = await _ask(web, server, endpoint, batch)
            await _download_all(web, server, batch, objects, store)


async def _copy(repo: Path, file: LargeFile, store: LfsStore) -> bool:
    async def chunks(source: BinaryIO) -> AsyncIterator[bytes]:
        while chunk := await in_thread(lambda: source.read(_CHUNK)):
            yield chunk

    oid = file.pointer.oid
    for git_folder in (repo / ".git", repo):
        if (path := git_folder / "lfs/objects" / oid[:2] / oid[2:4] / oid).is_file():
            with _about(file), path.open("rb") as source:
                await store.add(file.pointer, chunks(source))
            return True
    return False


async def _endpoint(origin: Origin, lfs_url: str | None) -> tuple[Origin, _Link]:
    origin = origin.named(lfs_url) if lfs_url else origin
    address = origin.address
    if address.scheme == "file":
        raise Invalid("the URL in .lfsconfig is a path on the service's machine")
    if address.scheme == "ssh" and (granted := await _authenticate(origin)):
        return replace(origin, named_by_commit=False), granted  # The repo's own server has named it.
    url = str(address.over_https()).rstrip("/")
    return origin, _Link(url if lfs_url and address.is_web else f"{url.removesuffix('.git')}.git/info/lfs")


async def _authenticate(origin: Origin) -> _Link | None:
    """None if the server has no such command."""
    address = origin.address
    command = f"git-lfs-authenticate {shlex.quote(address.path)} download"
    with programs.ssh_command(origin) as ssh:
        login = address.login.replace("[", "").replace("]", "")
        code, output, errors = await programs.run([*ssh, f"-p{address.site[2]}", "--", login, command], {})
    if code == 255:  # ssh's own.
        programs.check_ssh_errors(origin, errors)
        raise PassingFault(origin.quote(errors))
    try:
        return None if code else msgspec.json.decode(output, type=_Link)
    except msgspec.DecodeError:
        raise Invalid("the answer of git-lfs-authenticate cannot be read") from None


async def _ask(web: Web, origin: Origin, endpoint: _Link, files: Sequence[LargeFile]) -> dict[str, _Object]:
    question = {"operation": "download", "transfers": ["basic"], "objects": [file.pointer for file in files]}
    headers = {"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE, **(endpoint.header or {})}
    url, body = f"{endpoint.href.rstrip('/')}/objects/batch", b""
    async with web.request(origin, url, headers, msgspec.json.encode(question)) as (response, found):
        _check_status(response, found)
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) > _ANSWER_LIMIT:
                break
    try:
        objects = msgspec.json.decode(body, type=_Answer).objects
    except (msgspec.DecodeError, UnicodeError):
        raise Invalid(f"the answer of {found.host} is not that of an LFS server") from None
    granted = [word for value in (endpoint.header or {}).values() for word in value.split()[-1:]]
    for item in objects:
        item.error = item.error and _Problem(origin.quote(item.error.message, *granted))
    return {item.oid: item for item in objects}


async def _download_all(
    web: Web, origin: Origin, files: Sequence[LargeFile], objects: dict[str, _Object], store: LfsStore
) -> None:
    waiting = iter(files)

    async def work() -> None:
        for file in waiting:
            with _about(file):
                await _download(web, origin, file, objects.get(file.pointer.oid), store)

    await side_by_side(work() for _ in range(_AT_ONCE))


async def _download(web: Web, origin: Origin, file: LargeFile, item: _Object | None, store: LfsStore) -> None:
    if item and item.error:
        raise Invalid(f"the server says: {item.error.message}")
    if not item or not item.actions or not (link := item.actions.get("download")):
        raise Invalid("the server offers no download of it")
    async with web.request(origin, link.href, link.header or {}) as (response, found):
        _check_status(response, found)
        await store.add(file.pointer, response.aiter_bytes(_CHUNK))


def _check_status(response: httpx.Response, url: httpx.URL) -> None:
    """Names only the host, since a link may be signed."""
    status = response.status_code
    if status in (401, 403):
        raise Invalid(f"{url.host} refused access ({status}); the repo needs credentials that can read it")
    if status != 200:
        raise (PassingFault if status >= 500 or status in (408, 429) else Invalid)(f"{url.host} answered {status}")
