"""Where each thing is in the store. Every blob but `OWNER` is one packed folder, and never changes.

    owner                           names the database whose files these are
    runs/RUN/WORKSPACE/LAYER        a layer
    runs/RUN/commits/SHA            a git bundle of a commit that the run has forked
    runs/RUN/images/ID              an image that the run has built
    cache/ENTRY                     a cache entry
    artifacts/RUN/BATCH             the artifacts of one command

A layer, an entry or a batch has the path that it has in the work folder, with `_` for `^`.
"""

OWNER = "owner"
RUNS, CACHE, ARTIFACTS = "runs", "cache", "artifacts"


def of_folder(path: str) -> str:
    """Clients and servers disagree on how to escape `^`."""
    return path.replace("^", "_")


def of_commit(run_id: str, sha: str) -> str:
    return f"{RUNS}/{run_id}/commits/{sha}"


def of_image(run_id: str, digits: str) -> str:
    return f"{RUNS}/{run_id}/images/{digits}"
