"""The process between the service and a command. It holds a warm network, and mounts each command's files.

It runs as the sandbox's user and imports only the standard library. When the service's end of the
socket closes, it kills the command and exits.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from typing import Any

from ci_service.jail import namespaces

_MERGED = f"{namespaces.ROOT}/ci"

_SET_CHILD_SUBREAPER, _DETACH = 36, 2
_OPTIONS_LIMIT = 4096  # mount(2) silently cuts its options here.
_NOT_STARTED = 127
_SYSCTLS = {"ip_unprivileged_port_start": "0", "ping_group_range": "0 0"}


def main() -> None:
    control, setup = socket.socket(fileno=0), json.loads(sys.argv[2])
    try:
        namespaces.enter(json.loads(sys.argv[1]))
        namespaces.mount("devpts", f"{namespaces.ROOT}/dev/pts", "devpts", options="newinstance,ptmxmode=0666")
        slirp = _start_network(setup)
        namespaces.call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    untouched = _traffic()
    with suppress(ConnectionError):
        control.send(b"ready")
        while (packet := socket.recv_fds(control, 16, 3))[0]:
            if not packet[1]:
                continue  # A signal for a command that has just ended.
            try:
                reply: dict[str, Any] = {"exit_code": _run(control, setup, *packet[1])}
            except OSError as error:
                reply = {"error": error.strerror}
            # A network that carried nothing holds no trace of the command, so another may have it.
            control.send(json.dumps({**reply, "reusable": _traffic() == untouched and slirp.poll() is None}).encode())
    slirp.kill()
    slirp.wait()


def _traffic() -> bytes:
    with open("/proc/self/net/dev", "rb") as counters:
        return counters.read()


def _start_network(setup: dict[str, Any]) -> "subprocess.Popen[bytes]":
    ready, tell_ready = os.pipe()
    # It must be started in the machine's network, but cannot attach until this process has left it.
    slirp = subprocess.Popen(
        [
            *("/bin/sh", "-c", 'read _ && exec "$@"', "sh", *setup["slirp"]),
            *("--disable-host-loopback", "--enable-sandbox", "--enable-seccomp"),
            *("--exit-fd=0", f"--ready-fd={tell_ready}", "--netns-type=path", f"/proc/{os.getpid()}/ns/net", "tap0"),
        ],
        stdin=subprocess.PIPE,
        pass_fds=[tell_ready],
    )
    os.close(tell_ready)
    namespaces.call("unshare", namespaces.NEW_NETWORK)
    assert slirp.stdin
    os.write(slirp.stdin.fileno(), b"\n")
    if not os.read(ready, 1):
        raise OSError("slirp4netns did not start")
    os.close(ready)
    subprocess.run([setup["ip"], "-batch", "-"], input=setup["routes"].encode(), check=True)
    for name, value in _SYSCTLS.items():
        with suppress(OSError), open(f"/proc/sys/net/ipv4/{name}", "w") as file:  # Read-only in a container.
            file.write(value)
    return slirp


def _run(control: socket.socket, setup: dict[str, Any], request_file: int, stdout: int, stderr: int) -> int:
    with ExitStack() as mounted, ExitStack() as given:
        for descriptor in (stdout, stderr):
            given.callback(os.close, descriptor)
        with open(request_file, "rb") as file:
            request = json.load(file)
        _mount(request["layers"], request["scratch"])
        mounted.callback(namespaces.call, "umount2", _MERGED.encode(), _DETACH)
        for target, source in request["read_only"].items():
            namespaces.bind(source, namespaces.ROOT + target)
            mounted.callback(namespaces.call, "umount2", (namespaces.ROOT + target).encode(), _DETACH)
        status, tell_status = os.pipe()
        statuses = mounted.enter_context(open(status, "rb", buffering=0))
        seccomp = _memory_file(bytes.fromhex(setup["filter"]))
        # Options go through a file, to keep secrets out of the process list.
        options = _memory_file(b"".join(option.encode() + b"\0" for option in request["options"]))
        for descriptor in (tell_status, seccomp, options):
            given.callback(os.close, descriptor)
        files = ["--json-status-fd", str(tell_status), "--seccomp", str(seccomp), "--args", str(options)]
        bubblewrap = subprocess.Popen(
            [setup["bwrap"], *files, "--", *request["argv"]],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=[tell_status, seccomp, options],
        )
        given.close()
        return _wait(control, bubblewrap, statuses.fileno())


def _mount(layers: list[str], scratch: str) -> None:
    # Without `volatile`, unmounting would flush the whole file system. The layer is flushed when it is sealed.
    options = f"userxattr,volatile,upperdir={scratch}/upper,workdir={scratch}/work,lowerdir={':'.join(layers[::-1])}"
    if len(options) >= _OPTIONS_LIMIT:
        raise OSError(0, f"{len(layers)} layers are too many to mount")
    namespaces.mount("overlay", _MERGED, "overlay", options=options)


def _memory_file(data: bytes) -> int:
    descriptor = os.memfd_create("sandbox")
    os.pwrite(descriptor, data, 0)
    return descriptor


def _wait(control: socket.socket, bubblewrap: "subprocess.Popen[bytes]", status: int) -> int:
    """Returns once every process of the command is gone, passing on the service's signals until then."""
    text, watched = b"", [status]
    init: int | None = None
    while True:
        if status in select.select(watched, [], [])[0]:
            if not (data := os.read(status, 4096)):
                break
            text += data
            if init is None and b"\n" in text:
                init = json.loads(text.splitlines()[0])["child-pid"]
                watched.append(control.fileno())
        elif init is not None:
            order = control.recv(16)
            if not order:
                watched.remove(control.fileno())
            _signal(init, gently=order == b"term")
    code = bubblewrap.wait()
    if init is not None:
        # The first process of a PID namespace takes all the others with it, and is reaped last.
        with suppress(ChildProcessError):
            if os.waitpid(init, os.WNOHANG) == (0, 0):
                os.kill(init, signal.SIGKILL)
                os.waitpid(init, 0)
    return code if b"exit-code" in text or code > _NOT_STARTED else _NOT_STARTED


def _signal(init: int, *, gently: bool) -> None:
    with suppress(ProcessLookupError):
        if gently and os.getpgid(init) == init:
            os.killpg(init, signal.SIGTERM)
        else:
            os.kill(init, signal.SIGKILL)
