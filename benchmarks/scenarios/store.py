"""Moving a layer through the store."""

import asyncio
import os
import random
import time
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measuring.table import Row, Size, Timing
from ci_service.blobs import keys
from ci_service.blobs.bucket import Bucket
from ci_service.settings import Settings
from ci_service.workspaces.sharing.packing import pack
from ci_service.workspaces.sharing.stored_copies import StoredCopies

LAYERS = {"5 files": 5, "20,000 files": 20_000}
_FILE_BYTES = 4000


def store(bench: Bench) -> list[Row]:
    """A layer of 4 kB files, through the store at BENCHMARK_BLOB_URL, or else a folder."""
    (bench.home / "store").mkdir()
    return asyncio.run(_measure(bench, Bucket(os.environ.get("BENCHMARK_BLOB_URL") or (bench.home / "store").as_uri())))


async def _measure(bench: Bench, bucket: Bucket) -> list[Row]:
    rows: list[Row] = []
    archive, key = bench.home / "archive", "benchmark"
    if bucket.is_folder:
        await bucket.put(keys.OWNER, b"")
    async with aclosing(StoredCopies(bucket, Settings.model_construct(data=bench.home))) as copies:
        for label, count in LAYERS.items():
            layer, seconds = _layer(bench.home / label, count), dict[str, list[float]]()
            for round in range(bench.rounds):
                with _timed(seconds, "pack"):
                    pack(layer, archive)
                with _timed(seconds, "upload"):
                    await bucket.put(key, archive)
                os.sync()
                with _timed(seconds, "fetch, unpack and flush"):
                    await copies.get(None, key, bench.home / f"{label} {round}")
            rows += [Timing(f"{label}: {what}", {"dynwf": samples}) for what, samples in seconds.items()]
            rows.append(Size(f"{label}: packed", {"dynwf": [archive.stat().st_size]}))
    await bucket.delete([key])
    return rows


def _layer(folder: Path, count: int) -> Path:
    chance = random.Random(0)
    for number in range(count):
        path = folder / f"package{number // 20}/{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(chance.randbytes(_FILE_BYTES // 2).hex())
    return folder


@contextmanager
def _timed(seconds: dict[str, list[float]], what: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds.setdefault(what, []).append(time.perf_counter() - started)
