"""The long form: `make chaos`."""

import argparse
import sys
import tempfile
import threading
import time
from contextlib import nullcontext
from pathlib import Path

from ci_service.workspaces.disk import remove_tree
from tests.faults.chaos.run import Chaos
from tests.support.docker import DockerEngine

_KILLS_PER_POINT = 5
"""With fewer, a point may go unreached by chance."""


def main():
    parser = argparse.ArgumentParser(description="Runs mixed pipelines while the service is killed again and again.")
    parser.add_argument("--seed", type=int, default=1, help="decides the jobs, the kills and the forge's errors")
    parser.add_argument("--pipelines", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--patience", type=float, default=180, help="seconds after which a wait is a failure")
    parser.add_argument("--no-docker", action="store_true")
    options, began = parser.parse_args(), time.monotonic()
    if options.pipelines < 1 or options.kills < 0:
        parser.error("it takes 1 or more pipelines, and 0 or more kills")
    folder = Path(tempfile.mkdtemp(prefix="dynwf-chaos-", dir="/var/tmp"))
    folder.chmod(0o755)
    print(f"The service's data and log are in {folder}, which stays if a check fails.", flush=True)
    with nullcontext() if options.no_docker else DockerEngine() as engine:
        chaos = Chaos(folder, options.seed, options.pipelines, options.kills, options.patience, engine)
        threading.Thread(target=_show_progress, args=[chaos], daemon=True).start()
        problems = chaos.run().problems
    if options.kills >= _KILLS_PER_POINT * len(chaos.points):
        problems += [f"no kill came at {name!r}" for name in chaos.points if not chaos.service.kills[name]]
    for name, figure in {**chaos.figures(), "seconds": round(time.monotonic() - began)}.items():
        print(f"{name:<45}{figure:>6}")
    print(*problems, f"seed {options.seed}: {len(problems)} problems", sep="\n")
    if problems:
        sys.exit(1)
    remove_tree(folder)


def _show_progress(chaos):
    while True:
        time.sleep(30)
        print(f"{chaos.progress():.0%} begun, {chaos.service.kills.total()} kills", flush=True)


main()
