"""Times a repo's page and its badge over a long history."""

import time

import sqlalchemy as sa

from benchmarks.bench import Bench
from benchmarks.measuring.table import Row, Timing
from ci_service.ci.outputs.tables import test_reports, test_results
from ci_service.ci.tables import builds
from ci_service.database import Transaction
from ci_service.engine.tables import runs, steps
from tests.support.services import InThread

RUNS, RECENT, STEPS, TESTS, WARM_UPS = 100_000, 100, 12, 2000, 3
PIPELINE = f"""
    await step.run("test", ws, "cp given.xml report.xml", junit="report.xml")
    for number in range({STEPS - 2}):
        await step.do(f"step {{number}}", lambda: None)
"""
CASES = (f'<testcase name="t{n}">{"<flakyFailure/>" * (n < 5)}</testcase>' for n in range(TESTS))
REPORT = f"<testsuite>{''.join(CASES)}</testsuite>"


def copy_the_run(tx: Transaction) -> None:
    """The newest copies also get its steps and its tests."""
    ids = [f"{number:024x}" for number in range(RUNS - 1)]
    [run], [build], its_steps, [report], results = (
        [row._asdict() for row in tx.execute(sa.select(table))]
        for table in (runs, builds, steps, test_reports, test_results)
    )
    tx.execute(runs.insert(), [run | {"id": id} for id in ids])
    tx.execute(builds.insert(), [build | {"run_id": id, "event_key": None} for id in ids])
    for number, id in enumerate(ids[-RECENT:], report["id"] + 1):
        tx.execute(steps.insert(), [step | {"run_id": id} for step in its_steps])
        tx.execute(test_reports.insert(), report | {"id": number, "run_id": id})
        other_commit = [
            row | {"id": None, "report_id": number, "identity": id.encode() + row["identity"]} for row in results
        ]
        tx.execute(test_results.insert(), other_commit)


def repo_page(bench: Bench) -> list[Row]:
    """With 100,000 runs of the repo stored, of which the last 100 have 12 steps and 2,000 tests each."""
    with InThread(bench.home) as service:
        project = service.project(PIPELINE, {"given.xml": REPORT})
        project.push().output()
        service.call(lambda: service.parts.engine.database.write(copy_the_run))

        def timed(path: str) -> float:
            began = time.perf_counter()
            service.http.get(path).raise_for_status()
            return time.perf_counter() - began

        badge = service.http.get(f"{project.api}/badge").json()["path"]
        paths = {"A repo's page": f"/repos/{project.name}", "The list of repos": "/repos", "A badge": badge}
        bench.machine.settle()
        return [
            Timing(
                f"{label}, {RUNS:,} runs", {"dynwf": [timed(path) for _ in range(WARM_UPS + bench.rounds)][WARM_UPS:]}
            )
            for label, path in paths.items()
        ]
