"""Callers other than the admin token."""

import uuid

import httpx

from ci_service.ci.repos.tables import repos


class Client:
    """Keeps cookies as a browser does that reaches the service by its public URL."""

    def __init__(self, service, token=None, name=None):
        self.service, self.token, self.name, self.cookies = service, token, name, {}
        self.origin = service.settings.public_url or str(service.http.base_url).rstrip("/")

    def build(self, method, path, headers=None, **options):
        own = {"Authorization": f"Bearer {self.token}" if self.token else "", "Origin": self.origin}
        own["Cookie"] = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        return self.service.http.build_request(method, path, headers=own | (headers or {}), **options)

    def request(self, method, path, **options):
        response = self.service.http.send(self.build(method, path, **options))
        self.service.http.cookies.clear()
        for header in response.headers.get_list("set-cookie"):
            name, _, value = header.partition(";")[0].partition("=")
            self.cookies[name] = value.strip('"')
        return response

    def get(self, path, **params):
        return self.request("GET", path, params=params or None)

    def post(self, path, **body):
        return self.request("POST", path, json=body)

    def items(self, path, **params):
        return self.get(path, **params).raise_for_status().json()["items"]

    def in_a_browser(self):
        opener, browser = Client(self.service, self.token), Client(self.service, name=self.name)
        opener.post("/api/v1/sessions").raise_for_status()
        browser.cookies = opener.cookies
        return browser

    def go_to_github(self, person, **params):
        """Returns the callback's path and query."""
        url = self.get("/login/github", **params).headers["location"]
        back = self.service.github.people.authorize(url, person)
        assert str(back).startswith(f"{self.origin}/login/github/callback?")
        return back.raw_path.decode()


def token(service, role, projects=None, name=None, **more):
    body = {"name": name or f"{role}-{uuid.uuid4().hex[:8]}", "role": role, **more}
    if projects is not None:
        body["repos"] = [project.name for project in projects]
    return Client(
        service, service.http.post("/api/v1/tokens", json=body).raise_for_status().json()["token"], body["name"]
    )


def signed_in(service, person):
    browser = Client(service, name=f"@{person.login}")
    response = browser.get(browser.go_to_github(person))
    assert response.status_code == httpx.codes.SEE_OTHER, response.text
    return browser


def change_repo(project, **columns):
    update = repos.update().where(repos.c.name == project.name).values(**columns)
    project.service.call(lambda: project.service.parts.engine.database.write(lambda tx: tx.execute(update).rowcount))


def on_github(project):
    """As if the App's installation had registered it."""
    change_repo(project, forge_id=project.service.github.repo_id(project.name), id_confirmed=True)
    return project
