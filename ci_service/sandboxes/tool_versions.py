"""`tools=`: a choice among the versions of a program that the machine has, each in a folder named for it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_service.errors import Invalid

# As in 3.12.1, v22.3.0, node-v22.3.0-linux-x64 and go1.23.4; not 3.13.0t, which is another build.
_NAME = re.compile(r"(?P<label>\D*)(?P<number>\d+(?:\.\d+)*)(?:-.*)?", re.ASCII)


@dataclass(frozen=True)
class ToolVersions:
    places: Sequence[tuple[Path, str]]
    """Folders, each with a glob for the installations in it."""

    def folder_of(self, program: str, wanted: str) -> Path:
        """The `bin` of the installation with that name, or else of the newest whose version begins so."""
        found = {home: _version(home.name, program) for home in self._having(program)}
        fitting = [home for home in found if home.name == wanted] or [
            home for home, version in found.items() if version and f"{version}.".startswith(f"{wanted}.")
        ]
        if not fitting:
            known = ", ".join(sorted({version or home.name for home, version in found.items()})) or "none"
            raise Invalid(
                f"`tools` asks for {program} {wanted}, and the versions to choose from here are: {known}. "
                f"Install it in a folder named like {program}-{wanted}, and list that in DYNWF_TOOLCHAINS"
            )
        return max(fitting, key=lambda home: [int(part or 0) for part in found[home].split(".")]) / "bin"

    def _having(self, program: str) -> Iterator[Path]:
        for folder, pattern in self.places:
            yield from (home for home in sorted(folder.glob(pattern)) if os.access(home / "bin" / program, os.X_OK))


def _version(name: str, program: str) -> str:
    """Empty if the number is something else's, as in pypy-3.11 or miniconda3."""
    parts = _NAME.fullmatch(name)
    return parts["number"] if parts and (parts["label"] in ("", "v") or program in parts["label"]) else ""
