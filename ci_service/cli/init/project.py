"""Reads a project's files, and says what is wrong with them."""

import json
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pygit2

from ci_service.errors import Invalid


@dataclass(frozen=True)
class Step:
    name: str
    command: str
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    kind: str
    setup: list[Step]
    """They run in turn."""
    checks: list[Step]
    """They run at once, after the set-up."""
    width: int = 120
    """Of the pipeline's lines. A Python project's linter reads them too."""


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        found = pygit2.discover_repository(str(folder))
        try:
            self._repo = pygit2.Repository(found) if found else None
        except pygit2.GitError:
            self._repo = None

    def present(self, *patterns: str) -> list[str]:
        """Those that match a file which a commit would have."""
        return [pattern for pattern in patterns if any(map(self._is_kept, self.folder.glob(pattern)))]

    def matches(self, *patterns: str) -> list[str]:
        paths = (path for pattern in patterns for path in self.folder.glob(pattern) if self._is_kept(path))
        return [str(path.relative_to(self.folder)) for path in paths]

    def text(self, name: str) -> str:
        """Empty if there is no such file."""
        try:
            data = (self.folder / name).read_bytes() if (self.folder / name).is_file() else b""
            return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise Invalid(f"cannot read {name}: {error}") from None

    def toml(self, name: str) -> "Table":
        return self._parsed(name, tomllib.loads)

    def json(self, name: str) -> "Table":
        return self._parsed(name, json.loads)

    def _parsed(self, name: str, parse: Callable[[str], Any]) -> "Table":
        try:
            return Table(name, parse(self.text(name)))
        except ValueError as error:
            raise Invalid(f"{name} is broken: {error}") from None

    def _is_kept(self, path: Path) -> bool:
        if not path.is_file() or {"node_modules", ".venv", ".dynwf"} & set(path.relative_to(self.folder).parts):
            return False
        if not (self._repo and self._repo.workdir):
            return True
        inside = str(path.relative_to(Path(self._repo.workdir).resolve()))
        return inside in self._repo.index or not self._repo.path_is_ignored(inside)


class Table(dict[str, Any]):
    def __init__(self, where: str, value: object) -> None:
        if not isinstance(value, dict):
            raise Invalid(f"{where} is broken: it must hold names and values, not a {type(value).__name__}")
        super().__init__(value)
        self._where = where

    def table(self, key: str) -> "Table":
        return Table(f"`{key}` in {self._where}", self.get(key, {}))

    def texts(self, key: str) -> list[str]:
        if not isinstance(items := self.get(key, []), list):
            raise Invalid(f"`{key}` in {self._where} is broken: it must be a list")
        return [item for item in items if isinstance(item, str)]
