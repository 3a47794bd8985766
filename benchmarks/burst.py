"""A burst of webhooks: `python -m benchmarks.burst [--count N] [--senders N]`."""

import asyncio
import json
import statistics
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.dynwf_service import Dynwf, pipeline, start_dynwf
from benchmarks.repos import Repo
from benchmarks.server import HOST, checked
from benchmarks.waiting import BenchmarkError
from ci_service.forges.deliveries import sign

SECRET = "benchmark"


def requests(repo: Repo, count: int) -> list[bytes]:
    """Pushes to different branches, each about as large as GitHub's."""
    push = repo.push()
    links = {f"link_{n}": f"https://example.invalid/{repo.name}/{n:040}" for n in range(75)}
    repository = {"id": 1, "full_name": repo.name, "default_branch": "main", "pushed_at": 1, **links}
    made = []
    for n in range(count):
        payload = {"ref": f"refs/heads/burst-{n}", "before": "0" * 40, "after": push.after, "repository": repository}
        body = json.dumps(payload).encode()
        head = (
            f"POST /webhooks/github HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n"
            f"X-GitHub-Event: push\r\nX-GitHub-Delivery: {uuid.uuid4()}\r\n"
            f"X-Hub-Signature-256: {sign(SECRET, body)}\r\n\r\n"
        )
        made.append(head.encode() + body)
    return made


async def send(port: int, pending: Iterator[bytes]) -> list[tuple[float, str]]:
    """Over a bare socket, since an HTTP library would take more of the machine than the service does."""
    reader, writer = await asyncio.open_connection(HOST, port)
    answers = []
    for request in pending:
        sent = time.perf_counter()
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
        if not head.startswith(b"HTTP/1.1 202"):
            raise BenchmarkError(f"A webhook was refused: {body!r}")
        answers.append((time.perf_counter() - sent, json.loads(body)["run_id"]))
    writer.close()
    return answers


async def burst(port: int, made: list[bytes], senders: int) -> list[tuple[float, str]]:
    pending = iter(made)
    return [each for sent in await asyncio.gather(*(send(port, pending) for _ in range(senders))) for each in sent]


def stored_runs(service: Dynwf, repo: Repo) -> list[str]:
    ids, cursor = [], ""
    while cursor is not None:
        query = {"repo": repo.name, "limit": 1000, "cursor": cursor}
        page = checked(service.http.get("/api/v1/runs", params=query)).json()
        ids, cursor = ids + [run["id"] for run in page["items"]], page["next"]
    return ids


def main(
    count: Annotated[int, typer.Option(min=2, help="Webhooks in the burst.")] = 1000,
    senders: Annotated[int, typer.Option(min=1, help="Connections, each sending as fast as it is answered.")] = 20,
) -> None:
    """Time the acknowledgements while the runs start, then redeliver everything and count the runs."""
    with tempfile.TemporaryDirectory(prefix="dynwf-bench-") as home, start_dynwf(Path(home)) as service:
        repo = Repo(Path(home), "burst", files=20, pipeline=pipeline({"test": ["true"]}))
        body = {"name": repo.name, "clone_url": str(repo.path), "webhook_secret": SECRET}
        checked(service.http.post("/api/v1/repos", json=body))
        made, port = requests(repo, count), service.http.base_url.port or 80
        first, again = (asyncio.run(burst(port, made, senders)) for _ in range(2))
        named = [sorted(run for _, run in answers) for answers in (first, again)]
        if not named[0] == named[1] == sorted(stored_runs(service, repo)):
            raise BenchmarkError("A webhook was lost or doubled.")
    times = [seconds * 1000 for seconds, _ in first]
    p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
    typer.echo(
        f"{count} webhooks from {senders} senders: median {statistics.median(times):.1f} ms, "
        f"p99 {p99:.1f} ms, slowest {max(times):.1f} ms; none lost or doubled."
    )


if __name__ == "__main__":
    typer.run(main)
