"""The chain of no-op steps on DBOS. It runs in the peer's own environment: `python dbos_workflow.py STEPS URL`."""

import json
import sys
import time

import sqlalchemy as sa
from dbos import DBOS

FULL = 2  # SQLite's number for `synchronous=FULL`


@DBOS.step()
def clock() -> float:
    return time.time()


@DBOS.step()
def nothing() -> int:
    return 1


@DBOS.workflow()
def chain(steps: int) -> dict[str, float]:
    start = clock()
    total = sum(nothing() for _ in range(steps))
    return {"total": total, "seconds": clock() - start}


def main(steps: int, url: str) -> None:
    # With no database named, it makes a SQLite file in the working folder. It has no admin server, and without a
    # Conductor key it connects to nothing.
    dbos = DBOS(
        config={"name": "benchmark", "enable_otlp": False, "log_level": "WARNING", "system_database_url": url or None}
    )
    DBOS.launch()
    try:
        if not url:
            # DBOS leaves this to SQLite, whose default depends on how it was compiled.
            with dbos._sys_db.engine.connect() as connection:
                connection.execute(sa.text("PRAGMA journal_mode=WAL"))  # Faster than its default, and what dynwf uses.
                if connection.scalar(sa.text("PRAGMA synchronous")) < FULL:
                    sys.exit("This build of SQLite does not make fully synchronous commits by default.")
        chain(steps)  # a warm-up
        run = DBOS.start_workflow(chain, steps)
        output = run.get_result()
        print(json.dumps({"output": output, "steps": len(DBOS.list_workflow_steps(run.workflow_id))}))
    finally:
        DBOS.destroy()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
