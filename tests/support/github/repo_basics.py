"""A repo's identity, collaborators, statuses and comments."""

from tests.support.github.core import answer, refusal

REPO = "/repos/{owner}/{repo}"


def install(github):
    statuses, comments = github.statuses, github.comments = [], []
    github.permissions = {}
    """By repo and login."""
    github.statuses_of = lambda repo: [status for status in statuses if status["repo"] == repo]
    github.comments_of = lambda repo: [comment for comment in comments if comment["repo"] == repo]

    def plant_comment(repo, pr, body):
        comments.append({"id": next(github.ids), "repo": repo, "pr": pr, "body": body})
        return comments[-1]

    github.plant_comment = plant_comment

    @github.route("GET", REPO)
    def identify(call):
        clone_url = str(call.request.url.join(f"/{call.repo}.git"))
        return answer({"id": github.repo_id(call.repo), "full_name": call.repo, "clone_url": clone_url})

    @github.route("GET", REPO + "/collaborators/{username}/permission")
    def permission(call):
        role = github.permissions.get((call.repo, call.path["username"]))
        level = {"maintain": "write", "triage": "read"}.get(role, role)
        return answer({"permission": level, "role_name": role}) if role else refusal(404, "Not Found")

    @github.route("POST", REPO + "/statuses/{sha}", needs="statuses=write")
    def set_status(call):
        statuses.append({**call.body, "repo": call.repo, "sha": call.path["sha"]})
        return answer(call.body, 201)

    @github.route("GET", REPO + "/issues/{number}/comments", needs="pull_requests=read")
    def list_comments(call):
        return call.page([each for each in github.comments_of(call.repo) if each["pr"] == int(call.path["number"])])

    @github.route("POST", REPO + "/issues/{number}/comments", needs="pull_requests=write")
    def add_comment(call):
        return answer(plant_comment(call.repo, int(call.path["number"]), call.body["body"]), 201)

    @github.route("PATCH", REPO + "/issues/comments/{id}", needs="pull_requests=write")
    def edit_comment(call):
        for comment in comments:
            if comment["id"] == int(call.path["id"]):
                comment["body"] = call.body["body"]
                return answer(comment)
        return refusal(404, "Not Found")
