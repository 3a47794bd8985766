"""What a test scripts, and what it finds recorded."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dynwf import Duration
from dynwf.durations import to_seconds


@dataclass(frozen=True)
class Result:
    """How a command or an image build ends."""

    exit_code: int = 0
    stdout: str = ""
    stderr: str = ""
    duration: Duration = 0
    """In virtual time."""
    files: Mapping[str, str] = field(default_factory=dict)
    """What it writes, for `read_file` in the steps that await it."""

    def __post_init__(self) -> None:
        if type(self.exit_code) is not int:
            raise TypeError(f"an exit code is a whole number, not {self.exit_code!r}")
        to_seconds(self.duration)


@dataclass(frozen=True)
class RanCommand:
    step: str
    attempt: int
    argv: list[str] | str
    """As the pipeline gave it."""
    env: dict[str, str]
    secrets: list[str]
    """Their names."""
    environment: str | None
    cwd: str
    image: str | None
    tools: dict[str, str]


@dataclass(frozen=True)
class BuiltImage:
    step: str
    tag: str
    dockerfile: str
    context: str
    build_args: dict[str, str]
    push: bool


@dataclass(frozen=True)
class Comment:
    pr: int
    key: str
    body: str


@dataclass
class Effects:
    """One run's, in order."""

    commands: list[RanCommand] = field(default_factory=list)
    images: list[BuiltImage] = field(default_factory=list)
    comments: list[Comment] = field(default_factory=list)
