"""Runs give way to a burst of webhooks, but not to whoever has no secret."""

import asyncio
from contextlib import ExitStack, suppress

import pytest

from ci_service.errors import Unauthorized
from ci_service.intake.rush import Rush


@pytest.mark.parametrize("signed", [True, False])
def test_only_a_signed_crowd_holds_runs_back(signed):
    async def is_held_back():
        rush = Rush()
        with ExitStack() as crowd:
            for _ in range(20):
                crowd.enter_context(rush.answering())
                with suppress(Unauthorized), rush.answering():
                    if not signed:
                        raise Unauthorized("wrong signature")
            with rush.answering():
                pass
            run = asyncio.create_task(rush.give_way())
            await asyncio.sleep(0)
            return not run.done()

    assert asyncio.run(is_held_back()) == signed
