"""What this process has counted since it started. No label takes a value that a user chose."""

from collections.abc import Awaitable, Callable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from ci_service.database import Transaction
from ci_service.engine.lifecycle import Transition
from ci_service.engine.tables import ENDED
from ci_service.errors import Refusal, Unauthorized
from ci_service.intake.delivery_log import Receipt
from ci_service.observer import Observer
from ci_service.operations.run_log import RunLog

_QUICK = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_SLOW = (0.005, 0.025, 0.1, 0.25, 1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600)
_WEBHOOK_OUTCOMES = ("run", "ignored", "unauthorized", "refused", "failed")


class Metrics(Observer):
    def __init__(self) -> None:
        self.registry, self.run_log = CollectorRegistry(), RunLog()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="dynwf", registry=self.registry)
        seconds = partial(Histogram, namespace="dynwf", unit="seconds", registry=self.registry, buckets=_SLOW)
        self._ended = counter("runs_ended", "Runs that ended.", ["result"])
        self._webhooks = counter("webhooks", "Deliveries that were answered.", ["outcome"])
        self._cache = counter("cache_lookups", "Look-ups for `inputs=` and `caches=`.", ["result"])
        self._starts = seconds("start_delay", "From a run's creation or wake until a worker has it.", ["cause"])
        self._steps = seconds("step_duration", "From a step's call to its end, with its waits.", ["kind", "result"])
        self._commands = seconds("command_duration", "How long a command ran.", ["sandbox", "result"])
        self._commits = seconds("database_write", "A transaction that writes, with its commit.", buckets=_QUICK)
        # A series that first appears at 1 shows no increase.
        for metric, values in (
            (self._ended, ENDED),
            (self._webhooks, _WEBHOOK_OUTCOMES),
            (self._cache, ("hit", "miss")),
        ):
            for value in values:
                metric.labels(value)

    def committed(self, seconds: float) -> None:
        self._commits.observe(seconds)

    def stretch_began(self, run_id: str, scope: str, waited: float | None, *, is_first: bool) -> None:
        if waited is not None:
            self._starts.labels("new" if is_first else "wake").observe(max(waited, 0))
        if is_first:
            self.run_log.add("run started", run_id, scope)

    def step_ended(self, kind: str, status: str, seconds: float) -> None:
        self._steps.labels(kind, status).observe(max(seconds, 0))

    def command_ended(self, seconds: float, *, ok: bool, in_docker: bool) -> None:
        self._commands.labels("docker" if in_docker else "subprocess", "ok" if ok else "failed").observe(seconds)

    def cache_asked(self, *, hit: bool) -> None:
        self._cache.labels("hit" if hit else "miss").inc()

    async def count_webhook(self, receive: Callable[[], Awaitable[Receipt]]) -> Receipt:
        outcome = "failed"
        try:
            receipt = await receive()
            outcome = "run" if receipt.run_id else "ignored"
            return receipt
        except Refusal as refusal:
            outcome = "unauthorized" if isinstance(refusal, Unauthorized) else "refused"
            raise
        finally:
            self._webhooks.labels(outcome).inc()

    def on_transition(self, tx: Transaction, transition: Transition) -> None:
        if transition.status in ENDED:
            tx.on_commit(partial(self._run_ended, transition))

    def _run_ended(self, ended: Transition) -> None:
        self._ended.labels(ended.status).inc()
        # Not its error, which the pipeline wrote.
        self.run_log.add("run ended", ended.run_id, ended.scope, status=ended.status, failed_step=ended.failed_step)
