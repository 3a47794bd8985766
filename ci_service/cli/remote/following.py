"""Following a run, and printing its log."""

import codecs
import sys
from typing import TYPE_CHECKING, Literal

from ci_service.cli.exits import exit_with_run
from ci_service.cli.output import Record, has_colour, print_json, report
from ci_service.cli.text import Lines
from ci_service.errors import NotFound, Unavailable

if TYPE_CHECKING:
    from ci_service.cli.remote.client import Client


def follow(
    client: "Client",
    id: str,
    as_json: bool,
    logs: Literal["all", "failed"] = "failed",
    step: str | None = None,
    latest: bool = False,
) -> str | None:
    """Returns the status with which the run ended. `latest` leaves out what came before a retry or a restart."""
    from ci_service.cli.steps_view import StepsView

    status, has_step, has_ended, told = None, False, False, set()
    waiting: set[int] = set()
    with StepsView(logs, step, spinners=not as_json) as view:
        for number, kind, data in client.follow(id, latest):
            has_step |= data.get("name") == step
            status = data["status"] if kind == "run" else status
            if as_json:
                if step in (None, data.get("name")):
                    print_json({"id": number, "event": kind, **data})
                continue
            view.show(kind, data)
            if kind == "step":
                (waiting.add if data["status"] == "waiting" else waiting.discard)(data["number"])
            # Asking reads every step, so not at each sleep. A run that waits with no step may be a fork's.
            may_ask = data["status"] == "waiting" and not waiting if kind == "run" else data.get("may_ask")
            if may_ask and step is None and not has_ended:
                has_ended, requests = _awaiting(client, id)
                for request in requests:
                    if request["ticket"] not in told:
                        told.add(request["ticket"])
                        view.say(f"{request['step']!r} awaits approval: dynwf approve {id}")
    if step is not None and not has_step:
        raise NotFound(f"the run has no step {step!r}")
    return status


def _awaiting(client: "Client", id: str) -> tuple[bool, list[Record]]:
    """Whether the run has ended by now, and its open requests. A hint is not worth losing the stream for."""
    try:
        run = client.get(f"/runs/{id}")
    except Unavailable:
        return False, []
    return bool(run["finished_at"]), run["awaiting"]


def report_run(client: "Client", id: str, answer: Record, text: str, as_json: bool, watch: bool) -> None:
    """Says what was done to a run, and with `watch` goes on to exit with it."""
    report(answer, as_json, text)
    if watch:
        raise exit_with_run(follow(client, id, as_json, latest=True))


def print_log(client: "Client", id: str, step: str | None, as_json: bool) -> None:
    lines = Lines(has_colour(sys.stdout) and not as_json)

    def put(whole: list[str]) -> None:
        if as_json:
            for line in whole:
                print_json({"text": line + "\n"})
        elif whole:
            print("\n".join(whole))

    with client.open(f"/runs/{id}/logs", step=step) as body:
        for piece in codecs.iterdecode(body, "utf-8", "replace"):
            put(lines.add(piece))
    put(lines.finish())
