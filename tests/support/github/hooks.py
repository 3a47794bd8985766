"""Creating and deleting a repo's hooks."""

import httpx

from tests.support.github.core import answer, refusal
from tests.support.github.deliveries import HOOK


def install(github):
    github.created_hooks = {}
    """By repo: the body that created its latest hook."""

    @github.route("POST", HOOK, callers=["token"])
    def create(call):
        urls, url = github.hooks[call.repo], call.body["config"]["url"]
        if url in urls:
            return refusal(422, "Validation Failed")
        urls.append(url)
        github.created_hooks[call.repo] = call.body
        return answer({"id": len(urls) - 1}, 201)

    @github.route("DELETE", HOOK + "/{hook}", callers=["token"])
    def delete(call):
        del github.hooks[call.repo][int(call.path["hook"])]
        return httpx.Response(204)
