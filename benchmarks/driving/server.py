"""A server as a child process, listening on loopback."""

import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.measuring.waiting import BenchmarkError, wait_for

HOST = "127.0.0.1"
START_POLL_SECONDS = 0.02  # short, because start-up is one of the figures


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def connect(port: int, headers: Mapping[str, str] | None = None) -> httpx.Client:
    return httpx.Client(base_url=f"http://{HOST}:{port}", headers=headers, timeout=60, trust_env=False)


def checked(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        request = response.request
        raise BenchmarkError(f"{request.method} {request.url} answered {response.status_code}: {response.text[:500]}")
    return response


@contextmanager
def serve(
    argv: Sequence[str | Path], *, log: Path, http: httpx.Client, health: str, env: Mapping[str, str] | None = None
) -> Iterator[int]:
    """Yield the process id once `health` answers 200. Any error on the way out carries the end of the server's log."""
    name = Path(argv[0]).name
    with log.open("ab") as output:
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env)

    def healthy() -> bool:
        if process.poll() is not None:
            raise BenchmarkError(f"{name} exited with status {process.returncode} before it was ready.")
        try:
            return http.get(health).status_code == 200
        except httpx.TransportError:
            return False

    try:
        wait_for(f"{name} to start", healthy, timeout=90, poll=START_POLL_SECONDS)
        yield process.pid
    except Exception as error:
        error.add_note(f"The end of {name}'s log:\n{log.read_text(errors='replace')[-2000:]}")
        raise
    finally:
        process.terminate()
        try:
            process.wait(timeout=30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
