"""Cloudflare's local Workflows engine, with persistence on, behind the routes in `cloudflare/worker.mjs`."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.driving.server import HOST, connect, free_port, serve
from benchmarks.driving.tenants import Tenants
from benchmarks.peers import node

PROJECT = Path(__file__).resolve().with_name("cloudflare")


@contextmanager
def start_miniflare(home: Path, *, deployed: str | None = None) -> Iterator[Tenants]:
    """With `deployed`, every run is of that source, as an ordinary workflow that pays for no dispatch to a tenant."""
    program, packages = node.install("miniflare", PROJECT)
    port = free_port()
    home.mkdir(parents=True)
    settings = home / "settings.json"
    settings.write_text(
        json.dumps({"host": HOST, "port": port, "home": str(home), "packages": str(packages), "deployed": deployed})
    )
    # None of the caller's Cloudflare settings or accounts reach it.
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home)}
    with (
        connect(port) as http,
        serve(
            [program, PROJECT / "serve.mjs", settings], log=home / "output.log", http=http, health="/healthz", env=env
        ),
    ):
        yield Tenants("miniflare", http)
