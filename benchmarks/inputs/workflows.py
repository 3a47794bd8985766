"""The workflows that are measured. Those that the peers also run are the same in each language."""

from string import Template

PYTHON = """\
import time

from dynwf import WorkflowEntrypoint


class TenantWorkflow(WorkflowEntrypoint):
    async def run(self, event, step):
"""

JAVASCRIPT = """\
import { WorkflowEntrypoint } from "cloudflare:workers";

export class TenantWorkflow extends WorkflowEntrypoint {
  async run(event, step) {
"""

# Its steps read the clock, so that the figure leaves out the run's start and end.
CHAIN = {
    "dynwf": PYTHON
    + """\
        start = await step.do("start", lambda: time.time())
        total = 0
        for n in range(event.payload["steps"]):
            total += await step.do(f"step-{n}", lambda: 1)
        end = await step.do("end", lambda: time.time())
        return {"total": total, "seconds": end - start}
""",
    "miniflare": JAVASCRIPT
    + """\
    const start = await step.do("start", async () => Date.now());
    let total = 0;
    for (let n = 0; n < event.payload.steps; n++) total += await step.do(`step-${n}`, async () => 1);
    const end = await step.do("end", async () => Date.now());
    return { total, seconds: (end - start) / 1000 };
  }
}
""",
}

PARKING = (
    PYTHON
    + """\
        total = 0
        for n in range(event.payload["steps"]):
            total += await step.do(f"step-{n}", lambda: 1)
        received = await step.wait_for_event("approval", type="wake")
        return [total, received.payload]
"""
)

_ONE_STEP = {
    "dynwf": PYTHON
    + """\
        return await step.do("only", lambda: ["$marker", event.payload["n"]])
""",
    "miniflare": JAVASCRIPT
    + """\
    return await step.do("only", async () => ["$marker", event.payload.n]);
  }
}
""",
}


def one_step(system: str, marker: str) -> str:
    """Its output is `[marker, n]`, which shows both whose code ran and with which run's params."""
    return Template(_ONE_STEP[system]).substitute(marker=marker)
