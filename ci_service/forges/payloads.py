"""The payloads that Gitea and Forgejo share with GitHub: pushes and pull requests."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct, field

from ci_service.forges.events import Build, Event, Ignore, Withdrawn
from dynwf import Change, PullRequest

Id = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Sha = Annotated[str, Meta(pattern=r"^[0-9a-f]{40}\Z")]
Ref = Annotated[str, Meta(pattern=r"^[^\x00-\x20\x7f]{1,1024}\Z")]
Word = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]{0,255}\Z")]
Moment = Id | Word | None

_NO_COMMIT = "0" * 40
_QUEUE = "refs/heads/gh-readonly-queue/"
_BRINGS_CODE = ("opened", "reopened", "synchronize", "synchronized", "ready_for_review")


def seconds(moment: Moment) -> float | None:
    if isinstance(moment, int):
        return float(moment)
    try:
        parsed = datetime.fromisoformat(moment or "")
    except ValueError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


class User(Struct):
    login: str = ""


class Named(Struct, kw_only=True):
    full_name: Word
    id: Id | None = None


class Repository(Named, kw_only=True):
    default_branch: Ref
    pushed_at: Moment = None
    updated_at: Moment = None


class Numbered(Struct):
    id: Id


class Envelope(Struct, kw_only=True):
    """What any payload may hold."""

    action: Word = ""
    repository: Named | None = None
    installation: Numbered | None = None
    sender: User | None = None

    @property
    def actor(self) -> str:
        return self.sender.login if self.sender else ""

    def former_name(self) -> str | None:
        """Of the repo, if this is the news of its rename."""
        return None

    def read(self, repo: str) -> Event:
        return Ignore("it starts no run")


class _Commit(Struct):
    id: Sha


class Push(Envelope, kw_only=True):
    ref: Ref
    after: Sha
    repository: Repository
    before: Sha | None = None
    head_commit: _Commit | None = None

    def read(self, repo: str) -> Event:
        if not self.ref.startswith(("refs/heads/", "refs/tags/")):
            return Ignore(f"{self.ref} is neither a branch nor a tag")
        if self.ref.startswith(_QUEUE):
            return Ignore("a merge queue's branch is built as a merge group")
        happened_at = seconds(self.repository.pushed_at)
        if self.after == _NO_COMMIT:
            return Withdrawn(self.ref, merged=False, happened_at=happened_at)
        name, is_tag = self.ref.split("/", 2)[2], self.ref.startswith("refs/tags/")
        change = Change(
            trigger="tag" if is_tag else "push",
            repo=repo,
            # For an annotated tag, `after` is the tag object.
            sha=self.head_commit.id if is_tag and self.head_commit else self.after,
            ref=self.ref,
            default_branch=self.repository.default_branch,
            actor=self.actor,
            branch=None if is_tag else name,
            tag=name if is_tag else None,
        )
        # A ref can make the same move twice. Gitea gives no time of the push, but that of the repo's last change.
        stamp = self.repository.pushed_at or self.repository.updated_at
        return Build(
            change,
            f"push {self.ref} {self.before} {self.after} {stamp}",
            sha_is_commit=not is_tag or self.head_commit is not None,
            before=None if self.before == _NO_COMMIT else self.before,
            happened_at=happened_at,
        )


class _SideRepo(Struct):
    id: int | None = None
    full_name: str | None = None


class _Side(Struct):
    ref: Ref
    sha: Sha
    repo: _SideRepo | None = None


class _Label(Struct):
    name: str


class _PullRequest(Struct):
    number: Annotated[int, Meta(gt=0, lt=2**31)]
    head: _Side
    base: _Side
    title: str = ""
    user: User | None = None
    draft: bool = False
    merged: bool | None = None
    labels: list[_Label] | None = None
    updated_at: Moment = None

    @property
    def from_fork(self) -> bool:
        head, base = self.head.repo, self.base.repo
        if head is None or base is None or head == _SideRepo():
            return True
        return head != base if head.id is None else head.id != base.id


class Was(Struct):
    value: Word = field(name="from", default="")


class _BaseChange(Struct):
    ref: Was | None = None


class _Changes(_BaseChange):
    """GitHub has `base.ref` where Gitea has `ref`."""

    base: _BaseChange | None = None


class PullRequestEvent(Envelope, kw_only=True):
    pull_request: _PullRequest
    repository: Repository
    changes: _Changes | None = None
    before: Sha | None = None

    def read(self, repo: str) -> Event:
        pull = self.pull_request
        ref, happened_at = f"refs/pull/{pull.number}/head", seconds(pull.updated_at)
        if self.action == "closed":
            return Withdrawn(ref, bool(pull.merged), happened_at)
        retargeted = self.action == "edited" and self.changes and (self.changes.base or self.changes.ref)
        if not retargeted and self.action not in _BRINGS_CODE:
            return Ignore(f"the pull request action {self.action!r} brings no new code")
        change = Change(
            trigger="pull_request",
            repo=repo,
            sha=pull.head.sha,
            ref=ref,
            default_branch=self.repository.default_branch,
            actor=self.actor,
            pr=PullRequest(
                number=pull.number,
                title=pull.title,
                author=pull.user.login if pull.user else "",
                draft=pull.draft,
                labels=[label.name for label in pull.labels or ()],
                from_fork=pull.from_fork,
                head_branch=pull.head.ref,
                base_branch=pull.base.ref,
                base_sha=pull.base.sha,
            ),
        )
        key = f"pull_request {pull.number} {self.action} {pull.head.sha} {pull.base.ref} {pull.updated_at}"
        return Build(change, key, before=self.before, happened_at=happened_at, base_sha=pull.base.sha)
