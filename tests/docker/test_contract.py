"""What both back ends do alike."""

import os

import pytest

from tests.support.containers import WithDocker, leftovers
from tests.support.docker import BUSYBOX, shared_engine
from tests.support.folders import disk_folder
from tests.support.services import InProcess
from tests.support.users import as_ordinary_user
from tests.support.waiting import wait_for

pytestmark = pytest.mark.parametrize("where", ["{}", repr({"image": BUSYBOX})], ids=["subprocess", "docker"])


@pytest.fixture(scope="module")
def service():
    with disk_folder() as folder, WithDocker(folder, command_processes=64, max_log_bytes=200_000) as service:
        yield service


def test_a_command_has_its_variables_folder_streams_and_exit_code(service, where):
    run = service.run(
        f"""
        script = 'echo "$PWD $HOME $CI $WORD $(cat name)"; echo aside >/dev/stderr; exit 3'
        one = await step.run("a", ws, script, cwd="sub", env={{"WORD": "a b"}}, check=False, **{where})
        two = await step.run("b", ws, ["echo", "$HOME *"], **{where})
        three = await step.run("c", ws, ["no-such-program"], check=False, **{where})
        four = await step.run("d", ws, "false; echo went on", check=False, **{where})
        return one.exit_code, one.stdout, two.stdout, three.exit_code, "no-such-program" in three.tail, four.stdout
        """,
        {"sub/name": "text"},
    )
    assert run.output() == [3, "/ci/workspace/sub /ci/home true a b text\n", "$HOME *\n", 127, True, ""]
    assert "aside" in run.log("a")


def test_later_steps_see_writes_and_deletions_and_siblings_do_not(service, where):
    run = service.run(
        f"""
        _, sibling = await asyncio.gather(
            step.run("a", ws, "rm -r gone old; mkdir old; touch old/new ~/home", **{where}),
            step.run("b", ws, "ls", **{where}),
        )
        return sibling.stdout.split(), (await step.run("c", ws, "ls; ls old; ls ~", **{where})).stdout.split()
        """,
        {"gone": "", "old/file": ""},
    )
    assert run.output() == [["gone", "old"], ["old", "new", "home"]]


def test_a_command_ends_with_its_main_process_and_can_have_no_network(service, where):
    run = service.run(
        f'return (await step.run("a", ws, "sleep 600 & cat /proc/net/dev", network=False, **{where})).stdout'
    )
    assert "lo:" in run.output() and "eth0" not in run.output() and "tap0" not in run.output()


def test_a_timeout_gives_grace_and_then_kills(service, where):
    run = service.run(
        f"""
        script = "trap 'echo warned' TERM; while :; do sleep 0.1 || true; done"
        await step.run("a", ws, ["sh", "-c", script], timeout=3, grace=0.5, **{where})
        """
    )
    assert "StepTimeout" in str(run.error())
    assert "warned" in run.log("a")
    wait_for(lambda: not leftovers(service))


def test_each_limit_is_reported_by_name(service, where):
    run = service.run(
        f"""
        async def failure(name, script, **options):
            try:
                await step.run(name, ws, script, **options, **{where})
            except CommandFailed as error:
                return str(error)
        await step.run("log", ws, "echo first; seq 200000; echo last", **{where})
        return [
            await failure("memory", "dd if=/dev/zero of=/dev/null bs=200M count=1", memory=32 * 2**20),
            await failure("processes", "exec sh -c 'for n in $(seq 200); do sleep 60 & done'"),
        ]
        """
    )
    memory, processes = run.output()
    assert "33554432 bytes of memory" in memory
    assert "64 processes" in processes
    assert "perhaps" not in memory + processes or where == "{}"
    log = run.log("log")
    assert log.startswith("first\n") and log.endswith("last\n") and "DYNWF_MAX_LOG_BYTES" in log


def test_killing_the_service_neither_kills_nor_repeats_a_command_nor_loses_its_log(folder, where):
    wrapper = as_ordinary_user(folder) if os.geteuid() == 0 else ()
    with InProcess(folder, wrapper, DOCKER_HOST=shared_engine().host) as service:
        run = service.run(
            f"""
            await step.run("a", ws, "echo began; sleep 1; seq 50000; echo kept >file; touch ~/ended", **{where})
            return (await step.run("b", ws, "cat file")).stdout
            """
        ).until_logged("began")
        service.crash()
        wait_for(lambda: list(service.data.glob("work/commands/*/upper/home/ended")))
        service.start()
        assert run.output() == "kept\n"
        assert run.log("a").split() == ["began", *map(str, range(1, 50001))]
        wait_for(lambda: not leftovers(service))
