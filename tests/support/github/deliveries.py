"""The App's creation and installations, hooks, and the deliveries that GitHub remembers."""

import uuid
from datetime import UTC, datetime

from tests.support.github.core import WEB, answer, refusal

HOOK = "/repos/{owner}/{repo}/hooks"


def install(github):
    github.app_owner, github.manifest_codes = "team", set()
    installations = github.installations = {}
    """By id: `account`, `repos` (names) and perhaps `suspended_at`."""
    hooks = github.hooks = {}
    """By repo: the URL of each of its hooks, whose id is its place in the list."""
    attempts = []

    def attempt(event, payload, hook=None, status=502, guid=None, ago=0):
        """`hook` is a repo and a hook's id, or None for the App's."""
        at = datetime.fromtimestamp(github.clock.now() - ago, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        listed = {"id": next(github.ids), "guid": guid or str(uuid.uuid4()), "event": event}
        attempts.append((hook, listed | {"delivered_at": at, "status_code": status}, payload))
        return listed["guid"]

    github.attempt = attempt

    def profile():
        return {
            "id": github.app.id,
            "slug": "dynwf",
            "owner": {"login": github.app_owner},
            "html_url": f"{WEB}/github-apps/dynwf",
            "client_id": github.app.client_id,
        }

    @github.route("GET", "/app", callers=["app"])
    def describe(call):
        return answer(profile())

    @github.route("POST", "/app-manifests/{code}/conversions", callers=["nobody"])
    def convert(call):
        if call.path["code"] not in github.manifest_codes:
            return refusal(404, "Not Found")
        github.manifest_codes.remove(call.path["code"])
        keys = github.app.credentials
        return answer(
            profile()
            | {"pem": keys.private_key, "webhook_secret": keys.webhook_secret, "client_secret": keys.client_secret},
            201,
        )

    @github.route("GET", "/app/installations", callers=["app"])
    def list_installations(call):
        return call.page(
            [each | {"id": id, "account": {"login": each["account"]}} for id, each in installations.items()]
        )

    @github.route("GET", "/installation/repositories", callers=["installation"])
    def list_repos(call):
        names = installations[call.caller.id]["repos"]
        return call.page([{"id": github.repo_id(name), "full_name": name} for name in names], "repositories")

    @github.route("GET", HOOK, callers=["token"])
    def list_hooks(call):
        if call.repo not in hooks:
            return refusal(404, "Not Found")
        return call.page([{"id": id, "config": {"url": url}} for id, url in enumerate(hooks[call.repo])])

    def of_hook(call):
        wanted = (call.repo, int(call.path["hook"])) if "hook" in call.path else None
        return [(listed, payload) for hook, listed, payload in attempts if hook == wanted]

    def list_attempts(call):
        found = [listed for listed, _ in of_hook(call)]
        return call.page(sorted(found, key=lambda each: (each["delivered_at"], each["id"]), reverse=True), by="cursor")

    def get_attempt(call):
        [(listed, payload)] = [each for each in of_hook(call) if each[0]["id"] == int(call.path["id"])]
        return answer(listed | {"request": {"headers": {}, "payload": payload}})

    for path, caller in (("/app/hook/deliveries", "app"), (HOOK + "/{hook}/deliveries", "token")):
        github.route("GET", path, callers=[caller])(list_attempts)
        github.route("GET", path + "/{id}", callers=[caller])(get_attempt)
