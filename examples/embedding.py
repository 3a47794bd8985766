"""A platform that embeds the engine: each customer brings a workflow, and the platform lends it an outbox.

Run it with `python examples/embedding.py`.
"""

import asyncio
import tempfile
from dataclasses import dataclass

from ci_service.dynamic import (
    Caller,
    Code,
    LoadContext,
    Platform,
    Runner,
    create_dynamic_workflow_entrypoint,
    exposed,
    open_platform,
    wrap_workflow_binding,
)

WELCOME = """
from dynwf import WorkflowEntrypoint

class Onboarding(WorkflowEntrypoint):
    async def run(self, event, step):
        to = event.payload["email"]
        await step.do("welcome", lambda: self.env.outbox.send(to, "{greeting}"))
        confirmed = await step.wait_for_event("confirmation", type="confirmed", timeout="7 days")
        await step.do("thanks", lambda: self.env.outbox.send(to, f"Your plan is {{confirmed.payload}}."))
        return "onboarded"
"""

# A real platform keeps these in its database. A version never changes, so a run stays on the code that it began with.
SOURCES = {
    ("bakery", 1): WELCOME.format(greeting="Fresh bread awaits."),
    ("cinema", 1): WELCOME.format(greeting="Take a seat."),
}


@dataclass
class Outbox:
    """A binding. It runs in the platform's process, and its customer is fixed by the platform, not by the caller."""

    customer: str

    @exposed
    async def send(self, caller: Caller, to: str, text: str) -> None:
        # A crash may run a step again, so a real mailer would be given `caller.idempotency_key` too.
        print(f"{self.customer} to {to}: {text}")


async def load_runner(context: LoadContext) -> Runner:
    """Called whenever a run starts or wakes."""
    platform: Platform = context.env
    customer, version = context.metadata["customer"], context.metadata["version"]

    async def load_code() -> Code:
        return Code.from_source(SOURCES[customer, version])

    code = await platform.loader.get(f"{customer} {version}", load_code)
    return code.entrypoint("Onboarding", {"outbox": Outbox(customer)})


async def main(data: str) -> None:
    async with (
        open_platform(data) as platform,
        platform.running(create_dynamic_workflow_entrypoint(load_runner, platform)),
    ):
        for customer, version in SOURCES:
            workflows = wrap_workflow_binding({"customer": customer, "version": version}, scope=customer)
            instance = await workflows.create(platform, params={"email": "guest@example.com"})
            await workflows.send_event(platform, instance.id, type="confirmed", payload="monthly")
            print(customer, (await platform.wait(instance.id))["output"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
