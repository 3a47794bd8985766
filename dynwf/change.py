"""What started a CI run: `event.payload` in `.dynwf/ci.py`."""

from dataclasses import dataclass, field
from typing import Any, Literal

Trigger = Literal["push", "tag", "pull_request", "merge_group", "schedule", "manual"]


@dataclass(frozen=True)
class PullRequest:
    number: int
    title: str
    author: str
    draft: bool
    labels: list[str]
    from_fork: bool
    head_branch: str
    base_branch: str
    base_sha: str


@dataclass(frozen=True)
class Change:
    trigger: Trigger
    repo: str
    sha: str
    ref: str
    default_branch: str
    actor: str
    message: str = ""
    branch: str | None = None
    tag: str | None = None
    pr: PullRequest | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    schedule: str | None = None
