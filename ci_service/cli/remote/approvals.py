"""`dynwf approve` and `dynwf reject`."""

from typing import Annotated

import typer

from ci_service.cli.exits import Misuse
from ci_service.cli.output import Json, Record, note
from ci_service.cli.remote.arguments import RunId, Watch, Yes, confirm, run_id
from ci_service.cli.remote.following import report_run
from ci_service.cli.remote.logins import connect
from ci_service.cli.text import indented, one_line
from ci_service.errors import Conflict

commands = typer.Typer()

Step = Annotated[str | None, typer.Option(metavar="NAME", help="The step or environment, if several wait.")]
Comment = Annotated[str | None, typer.Option("--comment", "-m", help="Kept with the answer.")]
Ticket = Annotated[str | None, typer.Option(help="Answer only this request, from `show --json`.")]


@commands.command()
def approve(
    run: RunId,
    step: Step = None,
    comment: Comment = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Allow a commit older than the deployed one.")] = False,
    ticket: Ticket = None,
    yes: Yes = False,
    watch: Watch = False,
    as_json: Json = False,
) -> None:
    """Show what a run waits for, and approve it."""
    _answer("approve", run, step, ticket, {"comment": comment, "rollback": rollback}, yes, as_json, watch)


@commands.command()
def reject(
    run: RunId,
    step: Step = None,
    comment: Comment = None,
    ticket: Ticket = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Show what a run waits for, and reject it."""
    _answer("reject", run, step, ticket, {"comment": comment}, yes, as_json, watch=False)


def _answer(
    verb: str, run: str, step: str | None, ticket: str | None, body: Record, yes: bool, as_json: bool, watch: bool
) -> None:
    client = connect()
    id = run_id(client, run)
    state = client.get(f"/runs/{id}")
    request = _chosen(state, step, ticket)
    note(_described(state, request))
    confirm(f"{verb.capitalize()}{' as a rollback' if body.get('rollback') else ''}?", yes)
    # With the ticket, the answer cannot land on a request that took this one's place while it was being read.
    answered = client.send("POST", f"/runs/{id}/{verb}", {**body, "ticket": request["ticket"]})
    text = f"{'Approved' if verb == 'approve' else 'Rejected'} {request['step']!r}."
    if verb == "approve" and (missing := request["required_approvals"] - len(request["approved_by"]) - 1) > 0:
        text += f" It takes {missing} more."
    report_run(client, id, answered, text, as_json, watch)


def _chosen(run: Record, step: str | None, ticket: str | None) -> Record:
    if not run["awaiting"]:
        raise Conflict(f"nothing in this run waits for approval; it is {run['status']}")
    found: list[Record] = [
        request
        for request in run["awaiting"]
        if step in (None, request["step"], request["environment"]) and ticket in (None, request["ticket"])
    ]
    waiting = ", ".join(f"{request['step']!r} (ticket {request['ticket']})" for request in run["awaiting"])
    if not found:
        raise Conflict(f"that does not wait for approval; these do: {waiting}")
    if len(found) > 1 and step is None:
        raise Misuse(f"several steps wait for approval: {waiting}; choose one with --step")
    return found[0]


def _described(run: Record, request: Record) -> str:
    wish = {
        "fork": "A fork's commit waits to be built",
        "environment": f"{request['step']!r} waits to deploy to {request['environment']}",
        "event": f"{request['step']!r} waits for approval",
    }[request["kind"]]
    source = f"{run['repo']} {run['ref']} at {run['sha'][:12]}, by {run['actor']}" if run["repo"] else run["tenant"]
    lines = [one_line(f"{wish}: {source or run['id']}")]
    if request["approved_by"]:
        lines.append(one_line(f"Approved so far by {', '.join(request['approved_by'])}"))
    return "\n".join([*lines, *indented(request["summary"])])
