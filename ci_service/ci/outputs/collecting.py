"""Takes a command's artifacts and test reports from the files that it left."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice

from ci_service.ci.builds import BuildRecord
from ci_service.ci.outputs.links import destination
from ci_service.ci.outputs.results import Recorder
from ci_service.ci.outputs.store import MOST_ARTIFACTS, ArtifactStore
from ci_service.engine.attempt import Attempt
from ci_service.errors import Invalid, Refusal
from ci_service.sandboxes.masking import Masker, Secrets
from ci_service.threads import in_thread
from ci_service.workspaces.layers.files import Entry, Files, as_written
from dynwf import StepFailed

_MOST_NAMED = 5


class Outputs:
    def __init__(self, store: ArtifactStore) -> None:
        self._store = store

    async def collect(
        self,
        attempt: Attempt,
        build: BuildRecord,
        files: Files,
        *,
        sha: str,
        artifacts: Sequence[str],
        junit: str | Sequence[str],
        ok: bool,
        masked: Secrets,
    ) -> None:
        """Keeps all that it can, and may be repeated. What it cannot keep fails a command that was `ok`."""
        problems: list[str] = []
        await self._keep_artifacts(attempt, files, artifacts, problems, masked)
        reports: dict[str, Entry] = {}
        for pattern in [junit] if isinstance(junit, str) else junit:
            with _noting(problems, f"junit={pattern[:200]!r}"):
                reports |= await in_thread(partial(_reports, files, pattern))
        recorder = Recorder(attempt, build.repo.id, sha, masked)
        for report in reports.values():
            with _noting(problems, f"cannot read the test report {as_written(report.path)!r}"):
                await recorder.record(report)
        if problems and ok:
            raise StepFailed(_listed(problems, masked))
        if problems:  # The command's own failure is the cause to show.
            attempt.note(_listed(problems, masked))

    async def _keep_artifacts(
        self, attempt: Attempt, files: Files, patterns: Sequence[str], problems: list[str], masked: Secrets
    ) -> None:
        entries: dict[str, Entry] = {}
        for pattern in patterns:
            with _noting(problems, f"artifacts={pattern[:200]!r}"):
                entries |= await in_thread(partial(_artifacts, files, pattern))
        if not entries:
            return
        with _noting(problems, "cannot keep the artifacts"):
            await self._store.keep(attempt, list(entries.values()))
            if leaving := await in_thread(lambda: [repr(as_written(path)) for path in _links_out(entries)]):
                attempt.note(f"links that lead out of /ci are listed, but not downloaded: {_listed(leaving, masked)}")


@contextmanager
def _noting(problems: list[str], subject: str) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        problems.append(f"{subject}: {error}")
    except OSError as error:  # Without its path, which is the host's.
        problems.append(f"{subject}: {error.strerror}")


def _artifacts(files: Files, pattern: str) -> dict[str, Entry]:
    """Sockets and pipes are passed over."""
    wanted = (entry for entry in files.glob(pattern) if entry.is_file or entry.is_folder or entry.link)
    found = {
        entry.path: entry for entry in islice((entry for entry in wanted if "/" in entry.path), MOST_ARTIFACTS + 1)
    }
    if all(entry.is_folder for entry in found.values()):
        raise Invalid("no file matches")
    return found


def _links_out(entries: dict[str, Entry]) -> list[str]:
    return [path for path, entry in entries.items() if (link := entry.link) and destination(path, link) is None]


def _reports(files: Files, pattern: str) -> dict[str, Entry]:
    """Of a folder that matches, only the XML files: runners keep other things beside them."""
    found, folders = {}, set()
    for entry in files.glob(pattern):
        if entry.is_folder:
            folders.add(entry.path)
        elif entry.path.endswith(".xml") or entry.path.rpartition("/")[0] not in folders:
            report = files.find(entry.path) if entry.link else entry
            if report and report.is_file:
                found[report.path] = report
    if not found:
        raise Invalid("no report matches")
    return found


def _listed(texts: list[str], masked: Secrets) -> str:
    more = [f"and {len(texts) - _MOST_NAMED} more"] if len(texts) > _MOST_NAMED else []
    masker = Masker(masked)
    return (masker.feed("; ".join(texts[:_MOST_NAMED] + more).encode(errors="replace")) + masker.finish()).decode()
