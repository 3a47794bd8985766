"""Real things for generated requests to name, so that they get past 404."""

import itertools

from tests.support.tenants import source

_PIPELINE = """
    report = "<testsuite><testcase name='a'><failure>no</failure></testcase></testsuite>"
    await step.run("build", ws, f'echo "{report}" | tee report.xml', artifacts=["report.xml"], junit="report.xml")
    await step.do("deploy", lambda: None, environment="production")
"""
_WAITING = 'while True: await step.wait_for_event("build", type="approval")'
_FETCH = "async def fetch(request, env): return Response(request.body)"
_RULES = {
    "secrets": {"value": "a value"},
    "environments": {},
    "registries": {"username": "pusher", "password": "a password"},
    "github-token-rules": {"permissions": {"contents": "write"}},
}


class Resources:
    def __init__(self, service):
        self._service, self._http, self._numbers = service, service.http, itertools.count()
        self._project = service.project(_PIPELINE)
        self._project.environment()
        self._built = self._project.push().parked().approve()
        self._built.output()
        self._tenant = service.tenant(_WAITING, _FETCH)

    def for_path(self, path, method="GET"):
        """Values by the name of the parameter or the field that they fit. A write gets things that it may spoil."""
        project, writes = self._project, method != "GET"
        owner, name = project.name.split("/")
        real = {"owner": owner, "name": name, "repo": project.name, "repos": [project.name], "id": self._built.id}
        real |= {"step": "build", "from_step": "build", "path": "report.xml", "text": "test", "tenant": self._tenant.id}
        real |= {"ref": "main", "branch": "main", "refs": ["refs/heads/*"], "environment": "production"}
        real |= dict.fromkeys(("secret", "host", "rule", "notification", "label"), "localhost")
        real |= {"clone_url": str(project.path), "url": "http://localhost:9/", "cursor": "1"}
        kind = path.removeprefix("/api/v1").split("/")[1]
        if kind == "runs" and writes:
            real["id"] = self._run_for(path.rpartition("/")[2]).id
        elif kind in ("tenants", "playground"):
            spare = method in ("PUT", "DELETE") and "/fetch" not in path
            real["id"] = (self._service.tenant() if spare else self._tenant).id
            real["source"] = source("return params")
        elif kind == "repos":
            real |= self._of_repo(path, method)
        elif kind == "tokens":
            real["name"] = f"token-{next(self._numbers)}"
            if method != "POST":
                self._http.post("/api/v1/tokens", json={"name": real["name"], "role": "viewer"}).raise_for_status()
        elif kind == "notifications":
            self._http.put("/api/v1/notifications/localhost", json={"url": real["url"]}).raise_for_status()
        elif kind == "labels":
            project.environment()
            self._http.put(
                "/api/v1/labels/localhost", json={"repo": project.name, "environment": "production"}
            ).raise_for_status()
        elif kind == "sessions":
            self._http.post("/api/v1/sessions").raise_for_status()
            real["id"] = self._http.get("/api/v1/sessions").json()["items"][0]["id"]
        elif kind == "badges":
            real["key"] = self._http.get(f"{project.api}/badge").json()["path"].split("/")[2].partition(".svg")[0]
        elif kind == "runs" and not path.startswith("/api/"):
            real["step"] = "1"
        elif kind == "static":
            real["name"] = "site.css"
        return real

    def keep_to_own_folders(self, body):
        """A network namespace does not hide the machine's folders."""
        url = body.get("clone_url") if isinstance(body, dict) else None
        if isinstance(url, str) and url.startswith(("/", "file:")):
            body["clone_url"] = str(self._project.path)

    def _run_for(self, action):
        run = self._tenant.start().parked()
        before = {"resume": "pause", "retry": "terminate", "{id}": "terminate"}.get(action)
        return run.do(before) if before else run

    def _of_repo(self, path, method):
        rest = path.split("/")[6:]
        if method != "GET" and rest in ([], ["credentials"]):
            name = f"spare-{next(self._numbers)}"
            if method == "POST":
                return {"name": f"team/{name}"}
            repo = {"name": f"team/{name}", "clone_url": f"http://localhost:9/{name}"}
            self._http.post("/api/v1/repos", json=repo).raise_for_status()
            return {"name": name, "token": "a-token", "ssh_key": None, "known_hosts": None}
        if rest[1:] and rest[0] in _RULES and path.startswith("/api/"):
            name = "production" if rest[0] == "environments" else "localhost"
            self._http.put(f"{self._project.api}/{rest[0]}/{name}", json=_RULES[rest[0]]).raise_for_status()
        return {}
