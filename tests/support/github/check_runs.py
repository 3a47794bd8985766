"""Check runs and deployments."""

from tests.support.github.core import answer, refusal
from tests.support.github.repo_basics import REPO


def install(github):
    checks, deployments = {}, {}
    github.checks_of = lambda run_id: [check for check in list(checks.values()) if check["external_id"] == run_id]
    github.deployments_of = lambda repo: [each for each in list(deployments.values()) if each["repo"] == repo]

    def changed(check, body):
        annotations = check["annotations"] + body.get("output", {}).get("annotations", [])
        checks[check["id"]] = check | body | {"annotations": annotations}
        return checks[check["id"]]

    @github.route("POST", REPO + "/check-runs", callers=["installation"], needs="checks=write")
    def create_check(call):
        return answer(changed({"id": next(github.ids), "repo": call.repo, "annotations": []}, call.body), 201)

    @github.route("PATCH", REPO + "/check-runs/{id}", callers=["installation"], needs="checks=write")
    def update_check(call):
        if not (check := checks.get(int(call.path["id"]))):
            return refusal(404, "Not Found")
        assert check["status"] != "completed", "a completed check was changed"
        return answer(changed(check, call.body))

    @github.route("GET", REPO + "/commits/{ref}/check-runs", needs="checks=read")
    def list_checks(call):
        wanted = call.repo, call.path["ref"], call.request.url.params["check_name"]
        found = [check for check in checks.values() if (check["repo"], check["head_sha"], check["name"]) == wanted]
        return call.page(found[::-1], "check_runs")

    @github.route("POST", REPO + "/deployments", needs="deployments=write")
    def create_deployment(call):
        id = next(github.ids)
        deployments[id] = {"id": id, "repo": call.repo, "states": [], **call.body}
        return answer(deployments[id], 201)

    @github.route("GET", REPO + "/deployments", needs="deployments=read")
    def list_deployments(call):
        return call.page(
            [each for each in github.deployments_of(call.repo) if each["ref"] == call.request.url.params["sha"]]
        )

    @github.route("POST", REPO + "/deployments/{id}/statuses", needs="deployments=write")
    def add_status(call):
        deployments[int(call.path["id"])]["states"].append(call.body["state"])
        return answer(call.body, 201)
