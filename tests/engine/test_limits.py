"""Memory and processes: by control groups for root, and by rlimits for an ordinary user."""

import os

import psutil

from tests.support.processes import named
from tests.support.services import InProcess
from tests.support.users import as_ordinary_user
from tests.support.waiting import wait_for


def test_memory_is_capped_and_named(either_user):
    run = either_user.run(
        """await step.run("hog", ws, ["/usr/bin/python3", "-c", "b'x' * 400_000_000"], memory="100MB")"""
    )
    assert "its limit of 100000000 bytes of memory (its `memory` option)" in run.error()
    either_user.run("""await step.run("fits", ws, ["/usr/bin/python3", "-c", "b'x' * 200_000_000"], cpus=1)""").output()


def test_more_memory_than_the_operator_allows_is_refused(service):
    assert "DYNWF_COMMAND_MEMORY_BYTES" in service.run('await step.run("a", ws, "true", memory="900TB")').error()


def test_processes_are_capped_and_named(either_user, folder):
    wrapper = as_ordinary_user(folder) if either_user.wrapper else ()
    with InProcess(folder, wrapper, DYNWF_COMMAND_PROCESSES="30") as service:
        script = "import os, time\nfor _ in range(100): os.fork() or time.sleep(600)"
        run = service.run(f'await step.run("forks", ws, ["/usr/bin/python3", "-c", {script!r}])')
        assert "its limit of 30 processes (DYNWF_COMMAND_PROCESSES)" in run.error()
        service.run('await step.run("a", ws, "true")').output()


def test_cancelling_ends_the_whole_process_tree(either_user):
    run = either_user.run(
        """await step.run("a", ws, "(setsid nohup sleep 601 &); (trap '' TERM; sleep 601) & wait", grace=0.2)"""
    )

    def sleepers():
        return named(either_user, "sleep")

    tree = wait_for(lambda: len(found := sleepers()) == 2 and found)
    run.do("terminate")
    assert not psutil.wait_procs(tree, timeout=30)[1]


def test_a_command_that_fills_the_disk_fails_alone(folder):
    (folder / "data").mkdir()
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    drop = "" if os.geteuid() == 0 else "setpriv --inh-caps=-all --ambient-caps=-all"
    small_disk = [
        "unshare",
        "--mount",
        *user,
        "sh",
        "-ec",
        f'mount -t tmpfs -o size=60m tmpfs "$0"; exec {drop} "$@"',
        folder / "data",
    ]
    with InProcess(folder, small_disk, DYNWF_MIN_FREE_BYTES="20000000") as service:
        other = service.run('await step.run("a", ws, "touch x; echo up; sleep 4")').until_logged("up")
        for script in ("cat /dev/zero > big", "while head -c 1000000 /dev/zero >> /tmp/big; do sleep 0.01; done"):
            assert "the disk is full" in service.run(f'await step.run("fill", ws, {script!r})').error()
        other.output()
        assert service.run('return (await step.run("a", ws, "echo ok > f; cat f")).stdout').output() == "ok\n"
