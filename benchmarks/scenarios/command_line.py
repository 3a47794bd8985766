"""How long the `dynwf` command takes, from its start to its exit."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping

from benchmarks.bench import Bench
from benchmarks.measuring.table import Row, Timing
from tests.support.services import DYNWF, TOKEN, InThread


def _time(argv: list[str], env: Mapping[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(argv, env=env, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def commands(bench: Bench) -> list[Row]:
    """Whole commands, the interpreter's start included, against a service on this machine."""
    with InThread(bench.home) as service:
        run = service.run('await step.run("a", ws, "seq 100")')
        run.output()
        env = {**os.environ, "DYNWF_URL": f"http://127.0.0.1:{service.port}", "DYNWF_TOKEN": TOKEN}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # The first round, which is dropped, compiles as an installer does.
        timed = {"python -c pass": [sys.executable, "-c", "pass"]} | {
            f"dynwf {line}": [str(DYNWF), *line.replace("RUN", run.id).split()]
            for line in ("--help", "whoami", "runs --all", "logs RUN", "watch RUN")
        }
        return [
            Timing(label, {"dynwf": [_time(argv, env) for _ in range(bench.rounds + 1)][1:]})
            for label, argv in timed.items()
        ]
