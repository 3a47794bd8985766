"""`dynwf` as a real process that is forked from one which has done the imports, since they are most of a start."""

import multiprocessing
import os
import sys
from contextlib import suppress
from multiprocessing.reduction import recv_handle, send_handle

from ci_service.cli.main import app


class ForkedCommand:
    """The part of `subprocess.Popen` that the tests use. Its output is text on a pipe, and `input` must fit in one."""

    def __init__(self, arguments, env, cwd=".", input="", join_stderr=False, before=None):
        """`before` is called in the new process first, so it must be picklable."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "tests.support.preloaded"])
        ours, theirs = context.Pipe()
        (stdin, typed), (shown, stdout) = os.pipe(), os.pipe()
        with ours, theirs, open(typed, "w") as keyboard:
            self._process = context.Process(target=_run, args=(list(map(str, arguments)), env, cwd, theirs, before))
            self._process.start()
            for stream in (stdin, stdout, stdout if join_stderr else 2):
                send_handle(ours, stream, self._process.pid)
            keyboard.write(input)
        os.close(stdin)
        os.close(stdout)
        self.stdout = open(shown)  # noqa: SIM115
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill
        self.returncode = None

    def communicate(self):
        try:
            with self.stdout:
                printed = self.stdout.read()
            self._process.join()
        finally:  # After a test's timeout, or pytest would wait for it when it exits.
            if self._process.is_alive():
                self.kill()
        self.returncode = self._process.exitcode
        return printed, None


def _run(arguments, env, cwd, streams, before):
    with streams:
        for number in range(3):
            os.dup2(received := recv_handle(streams), number)
            os.close(received)
    # The fork server's own pipes must not reach the programs that this one starts.
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            os.set_inheritable(number, number < 3)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    if before:
        before()
    app(arguments, prog_name="dynwf")
