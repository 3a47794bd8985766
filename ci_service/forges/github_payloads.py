"""The payloads that only GitHub sends."""

from typing import Literal

from msgspec import Struct, field

from ci_service.forges.events import Build, Event, ForgeRepo, Ignore, Installation, Press, Withdrawn
from ci_service.forges.payloads import Envelope, Id, Moment, Named, Numbered, Ref, Repository, Sha, Was, Word, seconds
from dynwf import Change

RERUN = "rerun"
"""Stands for GitHub's own re-run button among the identifiers of ours."""

_STATES: dict[str, Literal["active", "suspended", "deleted"]] = {
    "created": "active",
    "unsuspend": "active",
    "suspend": "suspended",
    "deleted": "deleted",
}


class Ping(Envelope):
    def read(self, repo: str) -> Event:
        return Ignore("pong")


class _GroupCommit(Struct):
    timestamp: Moment = None


class _Group(Struct):
    head_sha: Sha
    head_ref: Ref
    base_sha: Sha
    head_commit: _GroupCommit | None = None


class MergeGroup(Envelope, kw_only=True):
    merge_group: _Group
    repository: Repository
    reason: str | None = None

    def read(self, repo: str) -> Event:
        group = self.merge_group
        if self.action == "destroyed":
            return Withdrawn(group.head_ref, merged=self.reason == "merged")
        if self.action != "checks_requested":
            return Ignore(f"the merge group action {self.action!r} brings no new code")
        change = Change(
            trigger="merge_group",
            repo=repo,
            sha=group.head_sha,
            ref=group.head_ref,
            default_branch=self.repository.default_branch,
            actor=self.actor,
        )
        # GitHub makes the commit when it makes the group.
        happened_at = seconds(group.head_commit.timestamp if group.head_commit else None)
        key = f"merge_group {group.head_ref} {group.head_sha}"
        return Build(change, key, happened_at=happened_at, base_sha=group.base_sha)


class _Check(Struct):
    head_sha: Sha
    id: Id | None = None
    external_id: Word | None = None
    completed_at: Moment = None
    updated_at: Moment = None

    def press(self, identifier: str, login: str, run_id: str | None) -> Press:
        stamp = self.completed_at or self.updated_at
        return Press(identifier, login, self.head_sha, run_id, f"{self.id} {stamp}" if stamp else None)


class _Button(Struct):
    identifier: Word


class CheckRun(Envelope, kw_only=True):
    check_run: _Check
    requested_action: _Button | None = None

    def read(self, repo: str) -> Event:
        if self.action == "rerequested":
            identifier = RERUN
        elif self.action == "requested_action" and self.requested_action:
            identifier = self.requested_action.identifier
        else:
            return Ignore(f"the check run action {self.action!r} asks for nothing")
        return self.check_run.press(identifier, self.actor, self.check_run.external_id or "")


class CheckSuite(Envelope, kw_only=True):
    check_suite: _Check

    def read(self, repo: str) -> Event:
        if self.action != "rerequested":
            return Ignore(f"the check suite action {self.action!r} asks for nothing")
        return self.check_suite.press(RERUN, self.actor, None)


class _Account(Struct):
    login: Word = ""


class _FormerOwner(Struct):
    user: _Account | None = None
    organization: _Account | None = None


class _OwnerChange(Struct):
    former: _FormerOwner = field(name="from")


class _NameChange(Struct):
    name: Was | None = None


class _Move(Struct):
    repository: _NameChange | None = None
    owner: _OwnerChange | None = None


class RepositoryEvent(Envelope, kw_only=True):
    repository: Named
    changes: _Move | None = None

    def former_name(self) -> str | None:
        owner, _, name = self.repository.full_name.partition("/")
        match self.changes:
            case _Move(repository=_NameChange(name=Was(value=former))):
                return f"{owner}/{former}"
            case _Move(owner=_OwnerChange(former=was)) if account := was.user or was.organization:
                return f"{account.login}/{name}"
        return None

    def read(self, repo: str) -> Event:
        return Ignore(f"the repository action {self.action!r} starts no run")


class _Installed(Numbered):
    account: _Account | None = None


class InstallationEvent(Envelope, kw_only=True):
    """Also `installation_repositories`, and `installation_target`, which has the account's new name at the top."""

    installation: _Installed
    account: _Account | None = None
    repositories: list[Named] | None = None
    repositories_added: tuple[Named, ...] = ()
    repositories_removed: tuple[Named, ...] = ()

    def read(self, repo: str) -> Event:
        account = self.account or self.installation.account or _Account()
        added = (self.repositories or []) if self.action == "created" else self.repositories_added
        return Installation(
            self.installation.id,
            account.login,
            _STATES.get(self.action),
            [ForgeRepo(repo.id, repo.full_name) for repo in added],
            [ForgeRepo(repo.id, repo.full_name) for repo in self.repositories_removed],
        )
