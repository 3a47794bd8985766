"""An agent writes its plan as a workflow, and hands it to a running service to carry out durably.

Run it with `DYNWF_URL=http://127.0.0.1:8080 DYNWF_TOKEN=... python examples/agent_plan.py`.
"""

import json
import os

import httpx

# A model would write this. It runs in an isolate, so it need not be trusted.
PLAN = """
import asyncio
from dynwf import WorkflowEntrypoint

class TenantWorkflow(WorkflowEntrypoint):
    async def run(self, event, step):
        documents = event.payload["documents"]
        counts = await asyncio.gather(
            *(step.do(f"read {name}", lambda text=text: len(text.split())) for name, text in documents.items())
        )
        draft = await step.do("draft", lambda: f"{len(counts)} documents, {sum(counts)} words")
        await step.wait_for_event("review", type="publish-approval", timeout="3 days")
        await step.do("publish", lambda: self.env.storage.put("report", draft))
        return draft
"""


def main(api: httpx.Client) -> None:
    upload = api.put("/tenants/research-agent", json={"source": PLAN})
    if upload.status_code == 422:  # The cause and its line, for the agent to correct its plan with.
        raise SystemExit(upload.json()["detail"])
    params = {"documents": {"notes": "steps survive crashes", "memo": "waiting costs nothing at all"}}
    run = api.post("/tenants/research-agent/runs", json={"params": params}).raise_for_status().json()["id"]

    with api.stream("GET", f"/runs/{run}/stream") as stream:
        for line in stream.iter_lines():
            update = json.loads(line.removeprefix("data: ")) if line.startswith("data: ") else {}
            if "name" in update and "status" in update:
                print(f"{update['name']}: {update['status']}")
                if (update["name"], update["status"]) == ("review", "waiting"):
                    api.post(f"/runs/{run}/approve").raise_for_status()  # A person would, whenever they get to it.
    print(api.get(f"/runs/{run}").json()["output"])


if __name__ == "__main__":
    headers = {"Authorization": f"Bearer {os.environ['DYNWF_TOKEN']}"}
    with httpx.Client(base_url=f"{os.environ['DYNWF_URL']}/api/v1", headers=headers, timeout=60) as client:
        main(client)
