"""Commands import what they need when they run, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from ci_service.cli.exits import ExplainingGroup
from ci_service.cli.importing import quick_imports
from ci_service.cli.local import commands as local
from ci_service.cli.output import say
from ci_service.cli.remote.app import commands as remote_commands

app = typer.Typer(
    help="Self-hosted CI/CD whose pipelines are durable Python workflows.",
    no_args_is_help=True,
    cls=ExplainingGroup,
    rich_markup_mode=None,  # Rich's formatter would more than double the time of `--help`.
    pretty_exceptions_enable=False,
)

app.add_typer(local.app)
app.add_typer(remote_commands)

Labels = Annotated[list[str] | None, typer.Option(help="What `runs_on` calls this machine. It may be repeated.")]
Data = Annotated[Path | None, typer.Option(help="The folder that holds everything.", show_default="./dynwf-data")]


@app.command()
def serve(
    data: Data = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="The port, or 0 for any free one.", show_default="8080")] = None,
    worker: Annotated[
        bool | None, typer.Option(help="Run workflows too, or only the API.", show_default="worker")
    ] = None,
    label: Labels = None,
) -> None:
    """Run the service."""
    with quick_imports():
        from ci_service.cli.serve import run
        from ci_service.settings import load_settings

    run(load_settings(data=data, host=host, port=port, worker=worker, labels=label))


@app.command()
def worker(
    data: Data = None,
    label: Labels = None,
    port: Annotated[int | None, typer.Option(help="Answer /healthz, /readyz and /metrics on this port.")] = None,
) -> None:
    """Join a cluster, and run its workflows."""
    with quick_imports():
        from ci_service.cli.serve import run
        from ci_service.settings import load_settings

    run(load_settings(data=data, port=port, labels=label), with_api=False)


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A new file.")], data: Data = None) -> None:
    """Write the database and its files to one file.

    The service may be running. The file does not hold the secret key.
    """
    from ci_service.cli.backup import backup
    from ci_service.settings import load_settings

    backup(load_settings(data=data), file)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="What `dynwf backup` wrote.")],
    data: Data = None,
    key_file: Annotated[Path | None, typer.Option(help="The secret key, unless DYNWF_SECRET_KEY has it.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Pause no run, since the old service did nothing after the backup.")
    ] = False,
) -> None:
    """Fill an empty data folder, database and store from a backup."""
    from ci_service.cli.backup import restore
    from ci_service.settings import load_settings

    restore(load_settings(data=data), file, key_file, resume=resume)


@app.command()
def doctor(data: Data = None) -> None:
    """Check that this machine can run pipelines.

    It says how to fix what it cannot.
    """
    from ci_service.cli.doctor import run
    from ci_service.settings import load_settings

    raise typer.Exit(0 if run(load_settings(data=data)) else 1)


@app.command()
def demo() -> None:
    """Take a small project from a push to a deploy.

    It runs on a throwaway service.
    """
    from ci_service.cli.demo import run

    run()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The top of the repo.")] = Path(),
    language: Annotated[
        str | None, typer.Option(help="python, node, rust, go or cmake.", show_default="detected")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the pipeline if there is one.")] = False,
) -> None:
    """Write a first pipeline, .dynwf/ci.py, for a Python, Node, Rust or Go project."""
    from ci_service.cli.init.writing import write_pipeline

    say(write_pipeline(folder, language, force=force))
