"""Generated git repositories: the same files and commits every time."""

import os
import random
import string
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

REF = "refs/heads/main"
MARKER = "MARKER"
"""A file that every commit changes, so that a command can show which commit it was given."""

Commands = Mapping[str, list[str]]
"""A sequential pipeline: each step's name and argv."""


@dataclass(frozen=True)
class Push:
    repo: str
    before: str
    after: str
    paths: list[str]
    marker: str
    ref: str


class Repo:
    """A bare origin of source-like files, with a median size near 4 KB and a long tail, up to five folders deep."""

    def __init__(
        self, root: Path, name: str, *, files: int, pipeline: str, project: Path | None = None, longest: int = 10_000
    ) -> None:
        """`project` is a folder whose files it holds too. No source has more lines than `longest`."""
        self._longest = longest
        self.name = f"benchmark/{name}"
        self.path = root / f"{name}.git"
        self._head = "0" * 40
        self._commits = 0
        self._random = rng = random.Random(name)
        words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 10))) for _ in range(2000)]
        self._lines = [
            "    " * rng.randint(0, 3) + " ".join(rng.choices(words, k=rng.randint(1, 9))) + "\n" for _ in range(50_000)
        ]
        folders = [Path("src"), Path("tests"), Path("docs")]
        while len(folders) < files // 8:
            if len((parent := rng.choice(folders)).parts) < 5:
                folders.append(parent / rng.choice(words))
        # The pipeline and the marker make up the count.
        self._sources = [f"{rng.choice(folders)}/{rng.choice(words)}_{n}.py" for n in range(files - 2)]

        self.path.mkdir(parents=True)
        self._git("init", "--bare", "--initial-branch=main")
        found = sorted(project.rglob("*")) if project else []
        given = {os.path.relpath(path, project): path.read_bytes() for path in found if path.is_file()}
        self._commit(
            given | {".dynwf/ci.py": pipeline.encode()} | {path: self._source() for path in self._sources}, REF
        )

    def push(self, ref: str = REF) -> Push:
        """Add a commit that rewrites three source files and the marker."""
        changed = self._random.sample(self._sources, min(3, len(self._sources)))
        return self._commit({path: self._source() for path in changed}, ref)

    def add(self, files: dict[str, bytes], ref: str = REF) -> Push:
        return self._commit(files, ref)

    def grow(self, *, commits: int, refs: int) -> None:
        """Add a long history to the main branch, with as many branches as tags along it."""
        stream = []
        for n in range(1, commits + 1):
            stream += [f"commit {REF}\nmark :{n}\n{_committer(self._commits + n)}data 0\n"]
            stream += [f"from {self._head}\n" * (n == 1), f"M 100644 inline log/{n % 97}\ndata {len(str(n))}\n{n}\n"]
        for n in range(refs):
            at = n * commits // refs + 1
            stream += [
                f"reset refs/heads/topic/{n}\nfrom :{at}\n",
                f"tag v{n}\nfrom :{at}\n{_committer(n, 'tagger')}data 0\n",
            ]
        self._git("fast-import", "--quiet", stdin="".join(stream).encode())
        self._git("pack-refs", "--all")
        self._commits, self._head = self._commits + commits, self._git("rev-parse", REF)

    def _source(self) -> bytes:
        length = min(int(self._random.lognormvariate(4.5, 1.2)) + 1, self._longest)
        return "".join(self._random.choices(self._lines, k=length)).encode()

    def _commit(self, files: dict[str, bytes], ref: str) -> Push:
        self._commits += 1
        marker = f"commit-{self._commits}"
        files = files | {MARKER: f"{marker}\n".encode()}
        head = [
            f"commit {ref}\n{_committer(self._commits)}",
            f"data {len(marker)}\n{marker}\n",
            f"from {self._head}\n" if self._commits > 1 else "",
        ]
        changes = (
            b"M 100644 inline %b\ndata %d\n%b\n" % (path.encode(), len(data), data) for path, data in files.items()
        )
        self._git("fast-import", "--quiet", stdin="".join(head).encode() + b"".join(changes))
        before, self._head = self._head, self._git("rev-parse", ref)
        return Push(self.name, before, self._head, list(files), marker, ref)

    def _git(self, *args: str, stdin: bytes = b"") -> str:
        env = {"PATH": os.environ["PATH"], "GIT_DIR": str(self.path), "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(["git", *args], input=stdin, stdout=subprocess.PIPE, env=env, check=True)
        return done.stdout.decode().strip()


def _committer(number: int, role: str = "committer") -> str:
    return f"{role} benchmark <benchmark@example.invalid> {1_700_000_000 + number} +0000\n"
