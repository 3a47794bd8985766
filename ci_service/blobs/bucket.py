"""Lists, gets, puts and deletes raw blobs, in S3 or on a shared disk."""

import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from ci_service.blobs.keys import OWNER
from ci_service.errors import SetupError, StoreDown
from ci_service.threads import in_thread

_PART_BYTES, _PARTS_AT_ONCE = 8 * 1024 * 1024, 4
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_USAGE = "DYNWF_BLOB_URL must be s3://BUCKET, s3://BUCKET/PREFIX or file:///FOLDER; keys go in the AWS_* variables"


@dataclass(frozen=True)
class Blob:
    key: str
    size: int
    modified_at: float


class Bucket:
    """Whatever keeps the store from answering raises `StoreDown`."""

    def __init__(self, url: str) -> None:
        self._folder: Path | None = None
        self._store: LocalStore | S3Store
        try:
            parts = urlsplit(url)
        except ValueError:
            raise SetupError(_USAGE) from None
        if parts.query or parts.fragment:
            raise SetupError(_USAGE)
        if parts.scheme == "file" and not parts.netloc and parts.path.startswith("/"):
            self._folder = Path(unquote(parts.path))
            if not self._folder.is_dir():
                raise SetupError(f"DYNWF_BLOB_URL names {self._folder}, which is not a folder; make it or mount it")
            self._store = LocalStore(self._folder)
        elif parts.scheme == "s3" and re.fullmatch(r"[\w.-]+", parts.netloc):
            self._store = _open_s3(parts.netloc, unquote(parts.path).strip("/"))
        else:
            raise SetupError(_USAGE)

    async def list(self, prefix: str = "") -> AsyncIterator[Sequence[Blob]]:
        """In batches. The prefix is whole parts of a key, such as `runs/RUN`."""
        with _reaching():
            async for batch in self._store.list_async(prefix or None, chunk_size=500):
                yield [Blob(found["path"], found["size"], found["last_modified"].timestamp()) for found in batch]

    async def has(self, key: str) -> bool:
        with _reaching(), suppress(FileNotFoundError):
            await self._store.head_async(key)
            return True
        return False

    async def read(self, key: str) -> bytes | None:
        """For a small blob."""
        with _reaching(), suppress(FileNotFoundError):
            return bytes(await (await self._store.get_async(key)).bytes_async())
        return None

    async def get(self, key: str, target: Path) -> bool:
        """Writes it to a file. Returns whether the store has it."""
        with _reaching():
            try:
                chunks = (await self._store.get_async(key)).stream(1024 * 1024)
            except FileNotFoundError:
                return False
        with open(target, "wb") as file:
            while True:
                with _reaching():
                    chunk = await anext(chunks, None)
                if chunk is None:
                    return True
                await in_thread(partial(file.write, chunk))

    async def put(self, key: str, source: Path | bytes) -> None:
        """All of it or none, durably."""
        with _reaching():
            await self._store.put_async(key, source, chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)
            if self._folder:
                await in_thread(partial(_flush, self._folder, key))

    async def delete(self, keys: Sequence[str]) -> None:
        with _reaching():
            if self._folder:
                await in_thread(partial(_unlink, self._folder, keys))
            elif keys:
                await self._store.delete_async(keys)

    async def check_present(self) -> None:
        """A disk that is not mounted, or a bucket that is not back yet, would say that every blob is gone."""
        if not await self.has(OWNER):
            raise StoreDown(f"the store is out of reach: its `{OWNER}` blob is not there")

    @property
    def is_folder(self) -> bool:
        return self._folder is not None


def _open_s3(bucket: str, prefix: str) -> S3Store:
    endpoint = next(filter(None, map(os.environ.get, _ENDPOINTS)), "https://aws")
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w./-]*)?", endpoint, re.ASCII):
        raise SetupError("AWS_ENDPOINT_URL must be an http:// or https:// URL with no credentials in it")
    try:
        return S3Store(
            bucket,
            prefix=prefix or None,
            # The default limits a whole request to 30 seconds, however large the blob.
            client_options={"allow_http": endpoint.startswith("http://"), "timeout": "1d", "read_timeout": "60s"},
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
        )
    except (BaseError, ValueError):
        raise SetupError(
            "DYNWF_BLOB_URL or the AWS_* variables cannot be used; "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY go together"
        ) from None


@contextmanager
def _reaching() -> Iterator[None]:
    """Passes on only known parts of the error, since a server's refusal may quote keys and tokens."""
    try:
        yield
    except (BaseError, OSError) as error:
        text = str(error).partition("Debug source")[0]
        said = re.findall(r"status code: (\d+)", text)[:1] + re.findall(r"<Code>(\w+)</Code>", text)[:1]
        system = getattr(error, "strerror", None) or "".join(re.findall(r": ([\w /-]+) \(os error", text)[:1])
        cause = f"it answers {' '.join(said)}" if said else system or "it does not answer"
        raise StoreDown(f"the store is out of reach: {cause}") from None


def _flush(folder: Path, key: str) -> None:
    for path in (Path(key), *Path(key).parents):
        descriptor = os.open(folder / path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _unlink(folder: Path, keys: Sequence[str]) -> None:
    for key in keys:
        (folder / key).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in Path(key).parents[:-2]:
                (folder / parent).rmdir()
