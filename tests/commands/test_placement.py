"""`runs_on` on one machine."""

import threading

from ci_service.ci.commands import placement


def test_a_command_that_is_cancelled_while_it_is_placed_holds_up_no_other(start, monkeypatch):
    asked, answered, read = threading.Event(), threading.Event(), placement.reservations_of
    monkeypatch.setattr(placement, "reservations_of", lambda tx: asked.set() or (answered.wait(30) and read(tx)))
    run = start(labels=["gpu"]).run("""
        async def work():
            first = asyncio.create_task(run_in_sandbox(ws, "sleep 600", runs_on="gpu", grace=0))
            await self.env.storage.get("so that the first is under way")
            await self.env.storage.get("by now")
            first.cancel()
            await asyncio.wait([first])
            print("cancelled")
            return (await run_in_sandbox(ws, "echo second")).stdout
        return await step.do("work", work, timeout=20)
    """)
    run.until_logged("cancelled")
    assert asked.is_set()
    answered.set()
    assert run.output() == "second\n"
