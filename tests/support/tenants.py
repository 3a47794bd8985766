import textwrap
import uuid

from tests.support.projects import Run

_HEAD = """\
import asyncio
from dynwf import *
class TenantWorkflow(WorkflowEntrypoint):
    async def run(self, event, step):
        params, env = event.payload, self.env
"""


def source(body, more=""):
    """`body` starts on line 6. `more` follows the class."""
    return _HEAD + textwrap.indent(textwrap.dedent(body).strip("\n"), " " * 8) + "\n" + textwrap.dedent(more)


class Tenant:
    def __init__(self, service, body, more):
        self.service, self.id = service, uuid.uuid4().hex[:8]
        self.api = f"/api/v1/tenants/{self.id}"
        self.upload(body or "pass", more)

    def upload(self, body, more=""):
        response = self.service.http.put(self.api, json={"source": source(body, more)})
        assert response.status_code == 200, response.text

    def start(self, params=None, **options):
        response = self.service.http.post(f"{self.api}/runs", json={"params": params, **options})
        assert response.status_code == 201, response.text
        return Run(self.service, response.json()["id"])

    def fetch(self, path="", method="GET", **options):
        return self.service.http.request(method, f"{self.api}/fetch{path}", **options)

    def runs(self, **query):
        return self.service.http.get("/api/v1/runs", params={"tenant": self.id, **query}).json()["items"]
