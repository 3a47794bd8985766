"""How a run stands, in the words that its commit shows."""

from dataclasses import dataclass
from enum import StrEnum

from ci_service.ci.builds import BuildRecord
from ci_service.engine.tables import Status


class Phase(StrEnum):
    RUNNING = "running"
    ASKING = "asking"
    PASSED = "passed"
    SKIPPED = "skipped"
    FAILED = "failed"
    BROKEN = "broken"
    """It failed outside any step, as when its code does not load."""
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Standing:
    phase: Phase
    text: str

    @property
    def is_final(self) -> bool:
        return self.phase not in (Phase.RUNNING, Phase.ASKING)


def check_name(build: BuildRecord) -> str:
    """Branch protection requires `dynwf`, so a push's result must not be able to stand in for it."""
    return "dynwf" if build.trigger in ("pull_request", "merge_group") else f"dynwf/{build.trigger}"


def standing_of(
    build: BuildRecord, status: str, error: str | None, failed_step: str | None, *, asking: bool = False
) -> Standing:
    match status:
        case Status.COMPLETE if build.skip_reason:
            return Standing(Phase.SKIPPED, f"Skipped: {build.skip_reason}")
        case Status.COMPLETE:
            return Standing(Phase.PASSED, "Passed")
        case Status.ERRORED:
            return Standing(Phase.FAILED if failed_step else Phase.BROKEN, (error or "").strip()[:4000] or "Failed")
        case Status.TERMINATED:
            return Standing(Phase.CANCELLED, build.end_reason or "Terminated")
        case Status.PAUSED:
            return Standing(Phase.RUNNING, "Paused")
        case _:
            return Standing(Phase.ASKING, "Waiting for approval") if asking else Standing(Phase.RUNNING, "Running")
