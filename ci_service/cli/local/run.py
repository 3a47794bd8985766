"""`dynwf run`, from the snapshot on."""

import asyncio
import json
import signal
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ci_service.audit import Actor
from ci_service.ci.builds import summary
from ci_service.ci.environments.approvals import Request
from ci_service.cli.local.terminal import read_line
from ci_service.cli.output import note, print_json
from ci_service.cli.steps_view import StepsView
from ci_service.dynamic import Platform
from ci_service.engine.tables import ENDED, Status, Verdict
from ci_service.errors import Conflict
from ci_service.local.runner import LocalRunner, open_runner
from ci_service.local.snapshot import Snapshot

_INTERRUPTED = 130
_Waits = defaultdict[str, asyncio.Event]


@dataclass(frozen=True)
class Wishes:
    event: str
    inputs: dict[str, str]
    approve: bool
    events: Sequence[tuple[str, Any]]
    all_logs: bool
    as_json: bool


async def run_locally(platform: Platform, snapshot: Snapshot, secrets: Mapping[str, str], wishes: Wishes) -> int:
    interrupted = asyncio.Event()
    async with open_runner(platform, secrets) as runner:

        def interrupt() -> None:
            if interrupted.is_set():
                runner.hurry.set()
            else:
                note("Stopping. Press Ctrl-C again to kill the commands.")
                interrupted.set()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, interrupt)
        run_id = await runner.start(snapshot, wishes.event, wishes.inputs)
        for type, payload in wishes.events:
            await runner.ci.engine.events.send(run_id, type, payload, snapshot.actor)
        with ExitStack() as stack:
            view = StepsView("all" if wishes.all_logs else "failed")
            if not wishes.as_json:
                stack.enter_context(view)
            shown_waiting: _Waits = defaultdict(asyncio.Event)
            showing = _show(runner, run_id, view, shown_waiting, wishes)
            answering = _answer(runner, run_id, view, shown_waiting, Actor(snapshot.actor), wishes)
            tasks = list(map(asyncio.ensure_future, (showing, answering, interrupted.wait())))
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
            await asyncio.wait(pending or done)
            done.pop().result()
        if interrupted.is_set():
            return _INTERRUPTED
        return await _conclude(runner, run_id)


async def _show(runner: LocalRunner, run_id: str, view: StepsView, shown_waiting: _Waits, wishes: Wishes) -> None:
    async for page in runner.ci.engine.feed.follow(run_id):
        for happening in page.happenings:
            data = json.loads(happening.json)
            if wishes.as_json:
                print_json({"event": happening.kind, **data})
            elif view.status not in ENDED:  # After that, the log only has the status that no forge was sent.
                view.show(happening.kind, data)
            if happening.kind == "step" and data["status"] == Status.WAITING:
                shown_waiting[data["name"]].set()


async def _answer(
    runner: LocalRunner, shown_run: str, view: StepsView, shown_waiting: _Waits, actor: Actor, wishes: Wishes
) -> None:
    while True:
        run_id, request = await runner.next_request()
        if wishes.approve:
            verdict, comment = Verdict.APPROVED, "--approve"
        else:
            if run_id == shown_run:  # The logs that lead up to a question belong above it.
                await shown_waiting[request.step].wait()
            with ExitStack() as stack:
                if not wishes.as_json:
                    stack.enter_context(view.paused())
                verdict, comment = await _ask(request)
        try:
            await runner.ci.approvals.answer(run_id, verdict, actor, ticket=request.ticket, comment=comment or None)
        except Conflict as error:  # It ran out while the question was open.
            note(str(error))


async def _ask(request: Request) -> tuple[Verdict, str]:
    if request.summary:
        note(f"\n{request.summary}\n")
    where = f" in {request.environment}" if request.environment else ""
    print(f"Approve {request.step!r}{where}? It really runs. [y/N] ", end="", file=sys.stderr, flush=True)
    answer = await read_line()
    if not sys.stdin.isatty() or not answer:
        note("")
    if answer.strip().lower() in ("y", "yes"):
        return Verdict.APPROVED, ""
    return Verdict.REJECTED, "" if answer else "there is nobody to ask; pass --approve"


async def _conclude(runner: LocalRunner, run_id: str) -> int:
    engine = runner.ci.engine
    run, steps = await engine.database.read(lambda tx: (summary(tx, run_id), engine.runs.steps(tx, run_id)))
    if run.skip_reason:
        note(f"It was skipped: {run.skip_reason}. --event and --branch choose what to build it as.")
    if run.status != Status.COMPLETE and any(step.command and step.status == Status.ERRORED for step in steps):
        note("`dynwf shell` opens the files that the failed step left.")
    return int(run.status != Status.COMPLETE)
