import uvloop

from ci_service.dynamic import Code, open_platform
from tests.support.clock import JumpingClock


def test_code_is_loaded_once_and_let_go_after_five_minutes(folder):
    clock, loads = JumpingClock(), []

    async def load_code():
        loads.append(clock.now())
        return Code.from_source("")

    async def loads_after(*pauses):
        async with open_platform(folder, clock) as platform:
            counts = []
            for seconds in pauses:
                clock.skip(seconds)
                await platform.loader.get("one", load_code)
                counts.append(len(loads))
            return counts

    assert uvloop.run(loads_after(0, 200, 200, 0)) == [1, 1, 2, 2]


def test_a_full_cache_makes_room_after_the_clock_was_put_back(folder):
    clock, loads = JumpingClock(), []

    async def load_in_turn(*turns):
        async with open_platform(folder, clock) as platform:
            for seconds, id in turns:

                async def load_code(id=id):
                    loads.append(id)
                    return Code.from_source("#" * 10_000_000)

                clock.skip(seconds)
                await platform.loader.get(id, load_code)

    uvloop.run(load_in_turn((0, "a"), (-3600, "b"), (0, "a"), (400, "c"), (0, "d"), (0, "d")))
    assert loads == ["a", "b", "c", "d"]
