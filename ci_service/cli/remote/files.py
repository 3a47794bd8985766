"""Writing on the user's machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ci_service.errors import Refusal


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def replacing(path: Path, mode: int) -> Iterator[BinaryIO]:
    """The file appears whole or not at all. A link in its place is replaced, not written through."""
    partial = path.parent / f".dynwf-{os.urandom(8).hex()}"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                yield file
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
