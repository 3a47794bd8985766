"""What is read at each scrape: this process's load, and the whole service's state from its database."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ci_service.ci.reports.tables import letters
from ci_service.cluster.workers import IS_ALIVE, workers
from ci_service.database import Transaction
from ci_service.engine.slots import FairSlots
from ci_service.engine.tables import Status, runs

_RUNS = sa.select(runs.c.status, sa.func.count().label("runs")).group_by(runs.c.status)
_WAS_TRIED = letters.c.faults + letters.c.refusals > 0
# A running check's letter stays in the outbox until its next refresh, and is not late before then.
_OUTBOX = sa.select(
    sa.func.count().label("depth"),
    sa.func.min(sa.case((_WAS_TRIED, letters.c.changed_at), else_=letters.c.due_at)).label("oldest"),
).where(letters.c.due_at.is_not(None), _WAS_TRIED | (letters.c.due_at <= sa.bindparam("now")))
_WORKERS = sa.select(IS_ALIVE.label("is_alive"), *workers.c["draining", "slots", "runs"])


@dataclass(frozen=True, eq=False)
class Gauges(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"dynwf_{name}", meaning, value)


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"dynwf_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def of_process(commands: FairSlots, isolates: FairSlots, data: Path) -> list[Metric]:
    return [
        *_of_slots("slots", "commands", commands),
        *_of_slots("isolates", "active runs", isolates),
        gauge("disk_free_bytes", "On the data folder's disk.", shutil.disk_usage(data).free),
    ]


def _of_slots(name: str, what: str, slots: FairSlots) -> list[Metric]:
    return [
        gauge(f"{name}_limit", f"How many {what} this process may have at once.", slots.size),
        gauge(f"{name}_in_use", f"How many {what} it has.", slots.in_use),
        gauge(f"{name}_queued", f"How many {what} wait here for room.", slots.queued),
    ]


def of_database(now: float, tx: Transaction, *, is_cluster: bool) -> list[Metric]:
    counts = dict.fromkeys(map(str, Status), 0) | {row.status: row.runs for row in tx.execute(_RUNS)}
    outbox = tx.execute(_OUTBOX, {"now": now}).one()
    return [
        _by("status", "runs", "The runs that are kept.", counts),
        gauge(
            "outbox_depth",
            "Reports and notifications that are due, or have failed and will be tried again.",
            outbox.depth,
        ),
        gauge("outbox_age_seconds", "How long the oldest has waited.", max(now - (outbox.oldest or now), 0)),
        *(_of_workers(tx) if is_cluster else ()),
    ]


def _of_workers(tx: Transaction) -> list[Metric]:
    rows = tx.execute(_WORKERS).all()
    states = ["lost" if not row.is_alive else "draining" if row.draining else "ready" for row in rows]
    alive = [row for row in rows if row.is_alive]
    return [
        _by("state", "workers", "The cluster's.", {each: states.count(each) for each in ("ready", "draining", "lost")}),
        gauge("workers_slots", "Of the workers that take work.", sum(row.slots for row in alive if not row.draining)),
        gauge("workers_runs", "The runs that live workers have in hand.", sum(row.runs for row in alive)),
    ]
