"""The folders that the database names, which are what a store or a backup must hold."""

import sqlalchemy as sa

from ci_service.blobs import keys
from ci_service.ci.caches.store import entries
from ci_service.ci.outputs.store import batches_of
from ci_service.ci.outputs.tables import artifacts
from ci_service.database import Transaction
from ci_service.engine.tables import runs, steps
from ci_service.workspaces.sharing.copies import source_of

_OF_STEPS = sa.select(steps.c.layers, steps.c.failed_layers).join(runs).where(~runs.c.files_expired)


def named_layers(tx: Transaction) -> set[str]:
    """Without the marks of built images, which are journaled among them."""
    layers = (layer for row in tx.execute(_OF_STEPS) for some in row for layer in some or ())
    return {layer for layer in layers if layer.startswith(f"{keys.RUNS}/")}


def named_folders(tx: Transaction) -> set[str]:
    """From the work folder. `keys.of_folder` gives each one's key."""
    return {
        *map(source_of, named_layers(tx)),
        *(f"{keys.CACHE}/{name}" for name in tx.execute(sa.select(entries.c.name)).scalars()),
        *batches_of(tx.execute(sa.select(artifacts.c.run_id, artifacts.c.blob))),
    }
