"""Which of the machine's files a jail holds."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec


@dataclass
class Layout:
    uid: int
    work: str | None = None
    binds: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)

    def show(self, paths: Iterable[Path]) -> None:
        """Each at its own place, read-only. A link brings its target along."""
        wanted = {form for path in paths if path.exists() for form in (path, path.resolve())}
        for path in sorted(wanted):
            if any(above in self.binds or above in self.links for above in map(str, (path, *path.parents))):
                continue
            if path.is_symlink():
                self.links[str(path)] = str(path.resolve())
            else:
                self.binds[str(path)] = str(path)

    def hide(self, folder: Path) -> None:
        """Covers a folder wherever something shown contains it."""
        real = folder.resolve()
        for target, source in self.binds.items():
            if real.is_dir() and real.is_relative_to(os.path.realpath(source)):
                self.hidden.append(str(target / real.relative_to(os.path.realpath(source))))

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()
