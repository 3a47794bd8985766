"""A burst of webhooks."""

import asyncio
import json
import statistics
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import Dynwf, pipeline, start_dynwf
from benchmarks.driving.server import HOST, checked
from benchmarks.inputs.repos import Repo
from benchmarks.measuring.table import Row, Timing
from benchmarks.measuring.waiting import BenchmarkError
from ci_service.forges.deliveries import sign

SECRET, COUNT, SENDERS = "benchmark", 1000, 20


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


async def send_all(port: int, made: list[bytes], senders: int) -> list[tuple[float, str]]:
    pending = iter(made)
    return [each for sent in await asyncio.gather(*(send(port, pending) for _ in range(senders))) for each in sent]


def stored_runs(service: Dynwf, repo: Repo) -> list[str]:
    ids, cursor = [], ""
    while cursor is not None:
        query = {"repo": repo.name, "limit": 1000, "cursor": cursor}
        page = checked(service.http.get("/api/v1/runs", params=query)).json()
        ids, cursor = ids + [run["id"] for run in page["items"]], page["next"]
    return ids


def burst(bench: Bench) -> list[Row]:
    """Acknowledgements while the runs start. Then all are delivered again, and none may be lost or doubled."""
    rounds = [_one_burst(bench, bench.home / str(number)) for number in range(bench.rounds)]
    p99s = [statistics.quantiles(times, n=100, method="inclusive")[-1] for times in rounds]
    label = f"{COUNT:,} webhooks from {SENDERS} senders"
    return [
        Timing(f"{label}: each", {"dynwf": [seconds for times in rounds for seconds in times]}),
        Timing(f"{label}: a burst's p99", {"dynwf": p99s}),
    ]


def _one_burst(bench: Bench, home: Path) -> list[float]:
    with start_dynwf(home) as service:
        repo = Repo(home, "burst", files=20, pipeline=pipeline({"test": ["true"]}))
        body = {"name": repo.name, "clone_url": str(repo.path), "webhook_secret": SECRET}
        checked(service.http.post("/api/v1/repos", json=body))
        made, port = requests(repo, COUNT), service.http.base_url.port or 80
        bench.machine.settle()
        first, again = (asyncio.run(send_all(port, made, SENDERS)) for _ in range(2))
        named = [sorted(run for _, run in answers) for answers in (first, again)]
        if not named[0] == named[1] == sorted(stored_runs(service, repo)):
            raise BenchmarkError("A webhook was lost or doubled.")
    return [seconds for seconds, _ in first]
