"""A run's artifacts and test results."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ci_service.cli.output import Columns, Json, note, print_json, print_table, report, say
from ci_service.cli.remote.arguments import Limit, RunId, Step, group, run_id, segment
from ci_service.cli.remote.files import replacing
from ci_service.cli.remote.logins import connect
from ci_service.cli.text import one_line
from ci_service.errors import NotFound

commands = typer.Typer()
artifacts = group("List and download a run's artifacts.")

Verdict = Literal["passed", "failed", "errored", "skipped", "flaky"]


@artifacts.command("list")
def list_artifacts(run: RunId, step: Step = None, as_json: Json = False) -> None:
    """List a run's artifacts."""
    client = connect()
    found = client.items(f"/runs/{run_id(client, run)}/artifacts", step=step)
    print_table(found, {"step": "step", "bytes": "size", "path": "path"}, as_json, "The run has no artifacts.")


@artifacts.command()
def get(
    run: RunId,
    path: Annotated[str | None, typer.Argument(help="One artifact. By default all, in a folder for each step.")] = None,
    folder: Annotated[Path, typer.Option("--to", metavar="FOLDER", help="Where to write.")] = Path("artifacts"),
    step: Step = None,
    as_json: Json = False,
) -> None:
    """Download a run's artifacts into a folder."""
    from ci_service.cli.remote.unpacking import unpack

    client = connect()
    route = f"/runs/{run_id(client, run)}/artifacts"
    if path is None:
        with client.open(route, step=step, format="tar") as body:
            written = unpack(body, folder)
    else:
        route, written = "/".join([route, *map(segment, path.split("/"))]), [folder / path.rpartition("/")[2]]
        with client.open(route, step=step) as body:
            mode = int(body.headers.get("Dynwf-Mode", "666"), 8) & 0o777 | 0o600
            with replacing(written[0], mode) as file:
                file.writelines(body)
    if not written:
        raise NotFound("the run has no artifacts")
    report(list(map(str, written)), as_json, "\n".join(one_line(str(each)) for each in written))


@commands.command()
def tests(
    run: RunId,
    status: Annotated[Verdict | None, typer.Option("--status", "-s", help="By default, failed and errored.")] = None,
    step: Step = None,
    limit: Limit = 100,
    as_json: Json = False,
) -> None:
    """Count a run's test results, and list the failures."""
    client = connect()
    route = f"/runs/{run_id(client, run)}/tests"
    counts = client.get(route, step=step, limit=1)["counts"]
    wanted = [each for each in ([status] if status else ["failed", "errored"]) if counts.get(each)]
    found = [test for each in wanted for test in client.items(route, limit, step=step, status=each)][:limit]
    if as_json:
        return print_json({"counts": counts, "items": found})
    if not any(counts.values()):
        return note("The run has no test results. A step keeps them with junit=.")
    columns: Columns = {
        "status": "status",
        "step": "step",
        "test": lambda test: ".".join(filter(None, (test["classname"], test["name"]))) + " (flaky)" * test["flaky"],
        "message": lambda test: (test["message"] or "").partition("\n")[0][:200],
    }
    if found:
        print_table(found, columns)
    say(", ".join(f"{count} {name}" for name, count in counts.items() if count))
