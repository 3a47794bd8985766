"""What a check run shows: a row for each step, failed tests beside their code, and buttons."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from ci_service.ci.environments.approvals import Request
from ci_service.ci.environments.deployments import approval_times, approved_at
from ci_service.ci.outputs.results import read_results
from ci_service.ci.outputs.tables import Verdict
from ci_service.ci.reports.standing import Phase, Standing
from ci_service.database import Transaction
from ci_service.engine.tables import Status, steps
from ci_service.forges.texts import one_line, within_bytes
from ci_service.sandboxes.backend import WORKSPACE
from dynwf.commands import as_text, fenced

_MOST_STEPS, _MOST_ANNOTATIONS = 200, 50
_SUMMARY_BYTES, _MESSAGE_BYTES, _TITLE_LIMIT = 65535, 8000, 255
_PIPELINE = ".dynwf/ci.py"

_RESULTS = {Status.COMPLETE: "✅ passed", Status.ERRORED: "❌ failed", Status.TERMINATED: "⏹ cancelled"}
_CONCLUSIONS = {
    Phase.ASKING: "action_required",
    Phase.PASSED: "success",
    Phase.SKIPPED: "skipped",
    Phase.FAILED: "failure",
    Phase.BROKEN: "failure",
    Phase.CANCELLED: "cancelled",
}


@dataclass(frozen=True)
class Details:
    generation: int | None = None
    """None if the run has been deleted."""
    steps: Sequence[sa.Row[Any]] = ()
    step_count: int = 0
    failures: Sequence[sa.Row[Any]] = ()
    failure_count: int = 0
    requests: Sequence[Request] = ()
    approvals: list[tuple[str, float]] = field(default_factory=list)


def read_details(tx: Transaction, run: sa.Row[Any], standing: Standing, requests: Sequence[Request]) -> Details:
    shown = steps.c["number", "name", "status", "cached", "allowed_failure", "environment", "started_at", "finished_at"]
    query = sa.select(*shown, sa.func.count().over().label("total")).where(steps.c.run_id == run.id, ~steps.c.discarded)
    # Where there are too many, those that passed are the ones to leave out.
    rows = tx.execute(query.order_by(steps.c.status == Status.COMPLETE, steps.c.number).limit(_MOST_STEPS)).all()
    failures, count = [], 0
    for verdict in (Verdict.FAILED, Verdict.ERRORED) if standing.is_final else ():
        page = read_results(tx, run.id, verdict, None, 0, _MOST_ANNOTATIONS)
        failures += page.rows
        count += page.counts[verdict]
    in_order, total = sorted(rows, key=lambda row: row.number), rows[0].total if rows else 0
    asked = requests if standing.phase == Phase.ASKING else ()
    return Details(
        run.generation, in_order, total, failures[:_MOST_ANNOTATIONS], count, asked, approval_times(tx, run.id)
    )


def check_fields(standing: Standing, details: Details) -> dict[str, Any]:
    """The same for creating a check run and for updating one."""
    output: dict[str, Any] = {"title": one_line(standing.text, _TITLE_LIMIT), "summary": _summary(standing, details)}
    if standing.phase == Phase.RUNNING:
        return {"status": "in_progress", "output": output}
    if details.failures:
        level = "warning" if standing.phase == Phase.PASSED else "failure"
        output["annotations"] = [_annotation(test, level) for test in details.failures]
    buttons = [
        dict(zip(("label", "description", "identifier"), each, strict=True)) for each in _buttons(standing, details)
    ]
    return {"status": "completed", "conclusion": _CONCLUSIONS[standing.phase], "output": output, "actions": buttons}


def _buttons(standing: Standing, details: Details) -> list[tuple[str, str, str]]:
    if details.requests:  # GitHub has room for three, so requests are answered in turn.
        request = details.requests[0]
        return [
            (
                verb.title(),
                one_line(f"{verb.title()} {request.environment or request.step}", 40),
                f"{verb} {request.ticket}",
            )
            for verb in ("approve", "reject")
        ]
    if standing.phase in (Phase.FAILED, Phase.BROKEN, Phase.CANCELLED) and details.generation is not None:
        return [("Retry", "Run again from what did not pass", "retry")]
    return []


def _summary(standing: Standing, details: Details) -> str:
    parts = [fenced(standing.text) if standing.phase in (Phase.FAILED, Phase.BROKEN) else as_text(standing.text)]
    parts += map(_request, details.requests)
    if details.steps:
        rows = (_row(step, approved_at(step, details.approvals) or step.started_at) for step in details.steps)
        parts.append("\n".join(["| step | result | time |", "| --- | --- | --- |", *rows]))
    if more := details.step_count - len(details.steps):
        parts.append(f"{more} more steps are not shown.")
    if details.failure_count:
        parts.append(f"Failed tests: {details.failure_count}, of which {len(details.failures)} are annotated.")
    if standing.phase == Phase.RUNNING:
        parts.append("This is updated only now and then; the run itself may be further on.")
    # A plan is the pipeline's own Markdown. It comes last, where it cannot swallow the rest.
    parts += [request.summary for request in details.requests[:1] if request.summary]
    return within_bytes("\n\n".join(parts), _SUMMARY_BYTES)


def _request(request: Request) -> str:
    if request.kind == "fork":
        return "This commit comes from a fork. Its pipeline runs once a maintainer approves."
    where = f" to deploy to {as_text(request.environment)}" if request.environment else ""
    who = f" from {as_text(', '.join(request.approvers))}" if request.approvers else ""
    count = f"{request.required_approvals} approvals" if request.required_approvals > 1 else "approval"
    return f"The step {as_text(request.step)} needs {count}{who}{where}."


def _row(step: sa.Row[Any], began: float) -> str:
    result = "⚠️ failed, which is allowed" if step.allowed_failure else _RESULTS.get(step.status, f"⏳ {step.status}")
    took = "" if step.finished_at is None else f"{step.finished_at - began:.1f} s"
    return f"| {as_text(step.name)} | {result} | {'cached' if step.cached else took} |"


def _annotation(test: sa.Row[Any], level: str) -> dict[str, Any]:
    """A test whose report names no file in the repo is shown at the top of the pipeline."""
    path = posixpath.normpath(posixpath.join(WORKSPACE, test.file or "."))
    in_repo = path.startswith(f"{WORKSPACE}/")
    line = max(test.line or 1, 1) if in_repo else 1
    return {
        "path": path.removeprefix(f"{WORKSPACE}/") if in_repo else _PIPELINE,
        "start_line": line,
        "end_line": line,
        "annotation_level": level,
        "title": one_line(f"{test.step}: {'.'.join(filter(None, (test.classname, test.name)))}", _TITLE_LIMIT),
        "message": within_bytes((test.message or "").strip() or f"The test {test.status}.", _MESSAGE_BYTES),
    }
