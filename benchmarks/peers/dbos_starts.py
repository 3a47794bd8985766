"""Starts of a one-step workflow on DBOS, in the peer's environment: `dbos_starts.py URL RUNS SENDERS EXECUTING`."""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dbos import DBOS, DBOSClient

WARM_UP_RUNS = 100


@DBOS.step()
def only(n: int) -> int:
    return n


@DBOS.workflow()
def one_step(n: int) -> int:
    return only(n)


def burst(start: Callable[[int], Any], runs: int, senders: int, executing: bool) -> dict[str, float]:
    with ThreadPoolExecutor(senders) as pool:
        began = time.time()
        handles = list(pool.map(start, range(runs)))
        rates = {"accepted": runs / (time.time() - began)}
    if executing:
        if [handle.get_result() for handle in reversed(handles)] != list(reversed(range(runs))):
            sys.exit("A workflow gave the wrong result.")
        rates["completed"] = runs / (max(handle.get_status().updated_at for handle in handles) / 1000 - began)
    elif {handle.get_status().status for handle in handles} != {"ENQUEUED"}:
        sys.exit("A workflow did not stay in its queue.")
    return rates


def main(url: str, runs: int, senders: int, executing: bool) -> None:
    DBOS(config={"name": "benchmark", "enable_otlp": False, "log_level": "WARNING", "system_database_url": url})
    DBOS.launch()
    client = DBOSClient(system_database_url=url, system_database_pool_size=senders)

    def start(n: int) -> Any:
        if executing:
            return DBOS.start_workflow(one_step, n)  # Its fastest way: a queue would add its polling.
        return client.enqueue({"workflow_name": "one_step", "queue_name": "unserved"}, n)

    try:
        burst(start, WARM_UP_RUNS, senders, executing)
        print(json.dumps(burst(start, runs, senders, executing)))
    finally:
        client.destroy()
        DBOS.destroy()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "1")
