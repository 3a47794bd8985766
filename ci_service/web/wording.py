"""Times, refs and states as a page words them."""

import re
from datetime import UTC, datetime

STATUS_WORDS = {
    "queued": "Queued",
    "running": "Running",
    "waiting": "Waiting",
    "paused": "Paused",
    "complete": "Passed",
    "errored": "Failed",
    "terminated": "Cancelled",
    "skipped": "Skipped",
}


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 10:
        return f"{seconds:.1f}s"
    whole = int(seconds)
    for size, unit, smaller, part in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if whole >= size:
            return f"{whole // size}{unit} {whole % size // smaller}{part}"
    return f"{whole}s"


def relative(time: float, now: float) -> str:
    for size, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if abs(now - time) >= size:
            count = round(abs(now - time) / size)
            amount = f"{count} {unit}{'s' * (count > 1)}"
            return f"in {amount}" if time > now else f"{amount} ago"
    return "in under a minute" if time > now else "just now"


def iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")


def commit_url(clone_url: str, sha: str) -> str | None:
    """Only an address for HTTP says where the forge's pages are."""
    found = re.fullmatch(r"(https?://)(?:[^/]*@)?([^/@?#]+/[^?#]+?)(?:\.git)?/?", clone_url)
    return f"{found[1]}{found[2]}/commit/{sha}" if found else None


def ref_name(ref: str) -> str:
    if pull := re.fullmatch(r"refs/pull/(\d+)/\w+", ref):
        return f"#{pull[1]}"
    return re.sub(r"^refs/(heads|tags)/", "", ref)
