"""All of these commands, for `dynwf` to take in."""

import typer

from ci_service.cli.remote import (
    access,
    approvals,
    control,
    environments,
    outputs,
    repos,
    runs,
    secrets,
    tenants,
    workers,
)

commands = typer.Typer()
for each in (runs.commands, approvals.commands, control.commands, outputs.commands, access.commands, workers.commands):
    commands.add_typer(each)
commands.add_typer(outputs.artifacts, name="artifacts")
commands.add_typer(repos.commands, name="repo")
commands.add_typer(secrets.commands, name="secret")
commands.add_typer(environments.commands, name="env")
commands.add_typer(access.tokens, name="token")
commands.add_typer(tenants.commands, name="tenant")
commands.add_typer(workers.labels, name="label")
commands.add_typer(access.github_app, name="app")
