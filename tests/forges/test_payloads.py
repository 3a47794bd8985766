"""What each kind of payload asks for."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_service.errors import Malformed
from ci_service.forges.deliveries import GiteaDelivery, GitHubDelivery
from ci_service.forges.events import Build, Event, Ignore, Withdrawn

A, B, C, ZEROS = "a" * 40, "b" * 40, "c" * 40, "0" * 40
REPO = {"id": 1, "full_name": "team/app", "default_branch": "main", "pushed_at": 1000}
PUSH = {"ref": "refs/heads/main", "before": A, "after": B, "head_commit": {"id": B}, "repository": REPO}
SIDES = {"head": {"ref": "fix", "sha": B, "repo": REPO}, "base": {"ref": "main", "sha": A, "repo": REPO}}
PULL = {
    "action": "opened",
    "pull_request": {"number": 3, "updated_at": "1970-01-01T01:00:50+01:00", **SIDES},
    "repository": REPO,
}
QUEUE = "refs/heads/gh-readonly-queue/main/pr-3-abc"
GROUP = {
    "action": "checks_requested",
    "merge_group": {"head_sha": C, "head_ref": QUEUE, "base_sha": A},
    "repository": REPO,
}
EXAMPLES = {
    "push": PUSH,
    "pull_request": PULL,
    "merge_group": GROUP,
    "check_run": {
        "action": "requested_action",
        "check_run": {"head_sha": A, "completed_at": 1},
        "requested_action": {"identifier": "retry"},
    },
    "installation": {
        "action": "created",
        "installation": {"id": 1, "account": {"login": "team"}},
        "repositories": [REPO],
    },
    "repository": {
        "action": "transferred",
        "repository": REPO,
        "changes": {"owner": {"from": {"user": {"login": "old"}}}},
    },
}


def read(event, payload, kind=GitHubDelivery):
    return kind(event, "", "", json.dumps(payload).encode()).read("team/app")


def test_a_branch_update_and_a_force_push_say_what_they_replace():
    update, back = read("push", PUSH), read("push", PUSH | {"before": B, "after": A, "forced": True})
    assert (update.change.sha, update.before, update.happened_at) == (B, A, 1000)
    assert (back.change.sha, back.before) == (A, B) and read("push", PUSH | {"before": ZEROS}).before is None
    assert read("push", PUSH | {"repository": REPO | {"pushed_at": 1001}}).key != update.key


@pytest.mark.parametrize(
    ("after", "commit", "sha", "known"), [(B, {"id": B}, B, True), (C, {"id": B}, B, True), (C, None, C, False)]
)
def test_a_tag_is_built_at_its_commit(after, commit, sha, known):
    build = read("push", PUSH | {"ref": "refs/tags/v1", "after": after, "head_commit": commit})
    assert (build.change.tag, build.change.branch, build.change.sha, build.sha_is_commit) == ("v1", None, sha, known)


def test_what_ends_is_withdrawn():
    assert read("push", PUSH | {"after": ZEROS, "head_commit": None}) == Withdrawn("refs/heads/main", False, 1000)
    for merged in (True, False):
        closed = PULL | {"action": "closed", "pull_request": PULL["pull_request"] | {"merged": merged}}
        assert read("pull_request", closed) == Withdrawn("refs/pull/3/head", merged, 50)
        assert read(
            "merge_group", GROUP | {"action": "destroyed", "reason": "merged" if merged else "dequeued"}
        ) == Withdrawn(QUEUE, merged)


def test_a_merge_group_has_a_base_and_no_branch():
    build = read("merge_group", GROUP)
    assert (build.change.trigger, build.change.sha, build.change.branch, build.base_sha) == ("merge_group", C, None, A)


@pytest.mark.parametrize(
    ("kind", "action", "changes", "asks"),
    [
        (GitHubDelivery, "ready_for_review", None, Build),
        (GitHubDelivery, "edited", {"base": {"ref": {"from": "next"}, "sha": {"from": C}}}, Build),
        (GitHubDelivery, "edited", {"body": {"from": ""}}, Ignore),
        (GiteaDelivery, "edited", {"ref": {"from": "next"}}, Build),
        (GiteaDelivery, "synchronized", None, Build),
        (GiteaDelivery, "label_updated", None, Ignore),
    ],
)
def test_pull_request_actions(kind, action, changes, asks):
    assert type(read("pull_request", PULL | {"action": action, "changes": changes}, kind)) is asks


@pytest.mark.parametrize("event", ["create", "delete", "issue_comment"])
def test_other_events_are_ignored(event):
    payload = {"ref": "fix", "ref_type": "branch", "issue": {"pull_request": {}}, "repository": REPO}
    assert read(event, payload) == Ignore(f"{event!r} events start no run")


def _places(node, path=()):
    yield path
    for key, child in node.items() if isinstance(node, dict) else ():
        yield from _places(child, (*path, key))


def _with(node, path, value):
    return node | {path[0]: _with(node[path[0]], path[1:], value)} if path else value


ODD = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.text("a0é/ \0\n🎉")
    | st.sampled_from([[], {}, [None], "0001-01-01T00:00:00+23:00", 10**400])
)


@given(st.sampled_from([(event, path) for event, payload in EXAMPLES.items() for path in _places(payload)]), ODD)
def test_any_value_in_any_field_is_read_or_refused(place, value):
    event, path = place
    try:
        assert isinstance(read(event, _with(EXAMPLES[event], path, value)), Event)
    except Malformed as refusal:
        assert f"not a {event} event" in str(refusal)
