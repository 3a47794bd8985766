"""Against a real Gitea."""

import socket

from tests.support.command_line import CommandLine
from tests.support.gitea import OWNER, running_gitea
from tests.support.intake import build_of
from tests.support.projects import Run, pipeline
from tests.support.waiting import wait_for

REPO = f"{OWNER}/app"
PIPELINE = """
if change.pr:
    await step.do("comment", lambda: self.env.github.comment_on_pr(change.repo, change.pr, f"built {change.sha}"))
return change.trigger
"""


def test_pushes_and_pull_requests_are_built_and_reported(start, folder):
    with running_gitea() as gitea:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        url, api = f"http://127.0.0.1:{port}", f"/repos/{REPO}"
        service = start(gitea_url=gitea.url, gitea_token=gitea.token, public_url=url, port=port)
        id = gitea.call("POST", "/user/repos", name="app", private=True, auto_init=True, default_branch="main")["id"]
        stale = {"url": f"{url}/webhooks/gitea", "content_type": "json", "secret": "of an earlier time"}
        gitea.call("POST", f"{api}/hooks", type="gitea", active=True, events=["push"], config=stale)
        assert CommandLine(service, folder).json("repo", "add", REPO, f"{gitea.url}/{REPO}.git")["webhook"]["created"]
        assert len(gitea.call("GET", f"{api}/hooks")) == 1

        def run_of(sha, trigger):
            def find():
                runs = service.http.get("/api/v1/runs").json()["items"]
                return [run for run in runs if (run["sha"], run["trigger"]) == (sha, trigger)]

            [run] = wait_for(find, lambda: service.http.get(f"/api/v1{api}/deliveries").text)
            return Run(service, run["id"])

        def passes(sha, trigger, context):
            assert run_of(sha, trigger).output() == trigger
            wait_for(
                lambda: (
                    (context, "success")
                    in [(each["context"], each["status"]) for each in gitea.call("GET", f"{api}/statuses/{sha}")]
                )
            )

        def comments():
            return gitea.call("GET", f"{api}/issues/1/comments")

        passes(gitea.commit(REPO, ".dynwf/ci.py", pipeline(PIPELINE)), "push", "dynwf/push")
        assert [service.http.get(f"/api/v1{api}").json()[name] for name in ("forge", "forge_id")] == ["gitea", id]

        first = gitea.commit(REPO, "one", "1", new_branch="feature")
        gitea.call("POST", f"{api}/pulls", title="A change", head="feature", base="main")
        passes(first, "pull_request", "dynwf")
        [comment] = wait_for(comments)
        assert f"built {first}" in comment["body"]

        second = gitea.commit(REPO, "two", "2", branch="feature")
        passes(second, "pull_request", "dynwf")
        wait_for(lambda: f"built {second}" in comments()[0]["body"])
        assert [each["id"] for each in comments()] == [comment["id"]]

        gitea.call("POST", "/orgs", username="outside")
        gitea.call("POST", f"{api}/forks", organization="outside")
        forked = gitea.commit("outside/app", "three", "3")
        gitea.call("POST", f"{api}/pulls", title="From a fork", head="outside:main", base="main")
        assert build_of(run_of(forked, "pull_request")).from_fork
        assert not build_of(run_of(second, "pull_request")).from_fork

        gitea.call("PATCH", api, name="renamed")
        api = f"/repos/{OWNER}/renamed"
        passes(gitea.commit(f"{OWNER}/renamed", "four", "4"), "push", "dynwf/push")
        wait_for(
            lambda: service.http.get(f"/api/v1{api}").json().get("clone_url") == f"{gitea.url}/{OWNER}/renamed.git"
        )
