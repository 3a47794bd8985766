"""Where a kept symlink points. No link is ever made or followed on the service's machine."""

import posixpath


def destination(source: str, target: str) -> str | None:
    """Both `source` and the result are paths from /ci. None if it leaves the workspace and the home folder."""
    whole = posixpath.normpath(posixpath.join("/ci", posixpath.dirname(source), target))
    return whole.removeprefix("/ci/") if f"{whole}/".startswith(("/ci/workspace/", "/ci/home/")) else None
