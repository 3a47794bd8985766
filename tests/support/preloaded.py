"""What the fork server imports for the commands that it forks."""

from importlib import import_module

from ci_service.cli.importing import quick_imports

with quick_imports():
    for name in (
        "ci_service.cli.serve",
        "ci_service.cli.local.run",
        "alembic.command",
        "sqlalchemy.dialects.sqlite",
        "ci_service.cluster.member",
        "sqlalchemy.dialects.postgresql",
    ):
        import_module(name)
