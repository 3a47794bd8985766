"""A generated npm project whose packages are tarballs beside it, so that no install waits for a network."""

import io
import json
import random
import tarfile
from pathlib import Path

from benchmarks.peers.by_hand import timed

FILES_EACH = 100
QUIETLY = "--offline --no-audit --no-fund --no-update-notifier"


def npm_project(folder: Path, files: int) -> Path:
    (folder / "vendor").mkdir(parents=True)
    rng, names = random.Random(files), [f"package-{n}" for n in range(files // FILES_EACH)]
    for name in names:
        texts = {f"lib/{n % 10}/module-{n}.js": _module(rng) for n in range(FILES_EACH - 1)}
        texts["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
        with tarfile.open(folder / f"vendor/{name}.tgz", "w:gz", compresslevel=1) as tar:
            for path, text in texts.items():
                member = tarfile.TarInfo(f"package/{path}")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
    dependencies = {name: f"file:vendor/{name}.tgz" for name in names}
    (folder / "package.json").write_text(json.dumps({"name": "app", "private": True, "dependencies": dependencies}))
    timed(folder, f"npm install --package-lock-only {QUIETLY} --cache ../npm-cache")
    return folder


def _module(rng: random.Random) -> str:
    """The median is near 1 KB."""
    lines = min(int(rng.lognormvariate(3.3, 1)) + 1, 2000)
    return "".join(f"exports.value{n} = 0x{rng.getrandbits(64):016x};\n" for n in range(lines))
