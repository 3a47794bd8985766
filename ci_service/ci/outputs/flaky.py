"""The tests that have been flaky in some runs."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ci_service.ci.outputs.results import FLAKY
from ci_service.ci.outputs.tables import HAS_FAILED
from ci_service.ci.outputs.tables import test_reports as reports
from ci_service.ci.outputs.tables import test_results as results
from ci_service.database import Transaction

_MOST_FAILURES = 2000

# The ids alone, which the index of failures covers. Asked for more, SQLite may read every test that passed.
_IDS = (
    sa.select(results.c.id)
    .join_from(reports, results)
    .where(reports.c.run_id.in_(sa.bindparam("runs", expanding=True)), reports.c.complete, HAS_FAILED)
    .order_by(reports.c.run_id.desc())
    .limit(_MOST_FAILURES)
    .correlate(None)
)
_FAILURES = (
    sa.select(reports.c.run_id, *results.c["suite", "classname", "name"], FLAKY.label("flaky"))
    .join_from(reports, results)
    .where(results.c.id.in_(_IDS))
    .subquery()
)
_TEST, _RUNS = _FAILURES.c["suite", "classname", "name"], sa.func.count(_FAILURES.c.run_id.distinct()).label("runs")
_FLAKIEST = (
    sa.select(*_TEST, _RUNS, sa.func.max(_FAILURES.c.run_id).label("last_run"))
    .where(_FAILURES.c.flaky)
    .group_by(*_TEST)
    .order_by(_RUNS.desc(), *_TEST)
)


def flaky_tests(tx: Transaction, run_ids: Sequence[str], limit: int) -> list[sa.Row[Any]]:
    """Each with the number of these runs in which it failed, though it also passed on their commit."""
    return list(tx.execute(_FLAKIEST.limit(limit), {"runs": list(run_ids)}))
