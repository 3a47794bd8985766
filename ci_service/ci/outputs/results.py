"""Stores the results of tests, and tells which of them are flaky."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import sqlalchemy as sa

from ci_service.ci.outputs.attempts import chosen_steps, columns_of, of_attempt, of_last_attempt
from ci_service.ci.outputs.junit import Case, read_cases
from ci_service.ci.outputs.tables import HAS_FAILED, Verdict
from ci_service.ci.outputs.tables import test_reports as reports
from ci_service.ci.outputs.tables import test_results as results
from ci_service.database import Transaction
from ci_service.engine.attempt import Attempt
from ci_service.engine.tables import steps
from ci_service.errors import Invalid
from ci_service.sandboxes.masking import Secrets
from ci_service.threads import in_thread
from ci_service.workspaces.layers.files import Entry, as_written

MOST_TESTS, LARGEST_REPORT = 250_000, 512 * 1024 * 1024
_BATCH = 2000

_FAILURES = (Verdict.FAILED, Verdict.ERRORED)
_INSERT = results.insert()


def _elsewhere(*statuses: Verdict) -> sa.Exists:
    other, its_report = results.alias(), reports.alias()
    same = other.c.identity == results.c.identity, other.c.status.in_(statuses)
    return sa.exists().where(*same, its_report.c.id == other.c.report_id, its_report.c.complete).correlate(results)


FLAKY = sa.or_(results.c.rerun, _elsewhere(*_FAILURES)) & _elsewhere(Verdict.PASSED)
_SHOWN = results.join(reports).join(steps, of_last_attempt(reports))


def _flaky_in(run_id: str) -> sa.ColumnElement[bool]:
    """As `FLAKY`, but it looks elsewhere only for the tests that have ever failed, which are few."""
    own = reports.alias()
    contexts = sa.select(own.c.context).where(own.c.run_id == run_id)
    alike = sa.select(reports.c.id).where(reports.c.context.in_(contexts)).correlate(None)
    # The ids alone, which the index of failures covers.
    ids = sa.select(results.c.id).where(results.c.report_id.in_(alike), HAS_FAILED).correlate(None)
    failed = sa.select(results.c.identity).where(results.c.id.in_(ids)).correlate(None)
    return sa.case((results.c.identity.in_(failed), FLAKY), else_=False)


@dataclass(frozen=True)
class ResultPage:
    rows: list[sa.Row[Any]]
    counts: dict[str, int]


def read_results(
    tx: Transaction, run_id: str, status: str | None, step: str | None, after: int, limit: int
) -> ResultPage:
    """`status` is a verdict or `flaky`. The counts are of all pages and all statuses."""
    query = sa.select().select_from(_SHOWN).where(reports.c.run_id == run_id, reports.c.complete)
    query, flaky = query.where(chosen_steps(tx, run_id, step)), _flaky_in(run_id)
    tallies = [sa.func.count().filter(results.c.status == verdict).label(verdict.value) for verdict in Verdict]
    counts = tx.execute(query.add_columns(*tallies, sa.func.count().filter(flaky).label("flaky"))).one()
    if status is not None:
        query = query.where(flaky if status == "flaky" else results.c.status == status)
    about = steps.c.name.label("step"), steps.c.number.label("step_number"), reports.c.path.label("report")
    # The ids first, or every result would be read whole and judged before they are sorted.
    ids = query.add_columns(results.c.id).where(results.c.id > after).order_by(results.c.id).limit(limit)
    page = sa.select(results, *about, FLAKY.label("flaky")).select_from(_SHOWN).order_by(results.c.id)
    return ResultPage(list(tx.execute(page.where(results.c.id.in_(ids.correlate(None))))), counts._asdict())


class Recorder:
    """Takes the reports of one command."""

    def __init__(self, attempt: Attempt, repo_id: int, sha: str, masked: Secrets) -> None:
        self._attempt, self._database, self._masked = attempt, attempt.engine.database, masked
        self._context = _key(repo_id, sha, attempt.step.name)
        self._seen = Counter[bytes]()
        self._total = 0

    async def record(self, report: Entry) -> None:
        """All of it or, with `Invalid`, none. It replaces what this attempt has stored of the very same report."""
        if report.status.st_size > LARGEST_REPORT:
            raise Invalid(f"it is over {LARGEST_REPORT // 2**20} MiB")
        digest = await in_thread(partial(_digest, report.sources[0]))
        about = {**columns_of(self._attempt), "path": as_written(report.path), "digest": digest, "complete": False}
        about["context"] = self._context
        insert = reports.insert().returning(reports.c.id)

        def begin(tx: Transaction) -> int:
            self._attempt.engine.runs.state(tx, self._attempt.run_id)
            return int(tx.execute(insert, about).scalar_one())

        def finish(tx: Transaction) -> None:
            same = of_attempt(reports, self._attempt), reports.c.path == about["path"], reports.c.digest == digest
            tx.execute(reports.delete().where(*same, reports.c.id < report_id))
            tx.execute(reports.update().where(reports.c.id == report_id), {"complete": True})

        report_id = await self._database.write(begin)
        cases = read_cases(report.sources[0], self._masked)
        try:
            while rows := await in_thread(lambda: [self._row(report_id, case) for case in islice(cases, _BATCH)]):
                await self._database.write(partial(_insert, rows))
        except (Invalid, OSError):
            await self._database.write(lambda tx: tx.execute(reports.delete().where(reports.c.id == report_id)))
            raise
        finally:
            cases.close()
        await self._database.write(finish)

    def _row(self, report_id: int, case: Case) -> dict[str, Any]:
        self._total += 1
        if self._total > MOST_TESTS:
            raise Invalid(f"a command may report {MOST_TESTS:,} tests")
        named = _key(case.suite, case.classname, case.name)
        # Two tests of one command may share a name. One failing and the other passing is not flakiness.
        self._seen[named] += 1
        # With the context first, a command's tests lie together in the index, and few of its pages are written.
        identity = self._context + named + self._seen[named].to_bytes(3)
        return {**vars(case), "report_id": report_id, "identity": identity}


def _key(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()[:10]


def _insert(rows: list[dict[str, Any]], tx: Transaction) -> None:
    tx.execute_hot(_INSERT, *rows)


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
