"""The process between the service and a command. It holds a warm network, and mounts each command's files.

It runs as the sandbox's user and imports only the standard library. If the service goes away, it sees
the command through, leaves its output and its exit in the command's folder, and then exits.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from typing import Any

from ci_service.jail import namespaces
from ci_service.sandboxes import spool

ENDING, TERMINATE, KILL = "ending", b"t", b"k"

_CHUNK = 256 * 1024
_MERGED = f"{namespaces.ROOT}/ci"

_SET_CHILD_SUBREAPER, _DETACH = 36, 2
_OPTIONS_LIMIT = 4096  # mount(2) silently cuts its options here.
_NOT_STARTED = 127
_SYSCTLS = {"ip_unprivileged_port_start": "0", "ping_group_range": "0 0"}


def main() -> None:
    control, setup = socket.socket(fileno=0), json.loads(sys.argv[2])
    # What `nohup` or a shell's `&` made the service ignore, every command would ignore too.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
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
        while descriptors := socket.recv_fds(control, 16, 5)[1]:
            with open(descriptors[0], "rb") as file, open(descriptors[1], "rb", buffering=0) as orders:
                request = json.load(file) | {"streams": descriptors[2:]}
                ending = _see_through(setup, request, orders.fileno())
                with suppress(OSError), open(f"{request['folder']}/{ENDING}", "w") as record:
                    record.write(json.dumps(ending))
            # A network that carried nothing holds no trace of the command, so another may have it.
            reusable = _traffic() == untouched and slirp.poll() is None and not ending.get("limit")
            control.send(json.dumps({**ending, "reusable": reusable}).encode())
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


def _see_through(setup: dict[str, Any], request: dict[str, Any], orders: int) -> dict[str, Any]:
    try:
        output = spool.SpoolWriter(request["folder"], request["log_bytes"])
        with closing(output):
            code = _run(setup, request, orders, output)
    except OSError as error:
        return {"error": f"the sandbox could not start the command: {error.strerror}"}
    if output.error:
        return {"error": f"the command's output could not be stored: {output.error.strerror}"}
    return {"code": code, "limit": next((limit for limit, at in request["counters"].items() if _count(*at)), None)}


def _count(path: str, key: str) -> int:
    with suppress(OSError), open(path) as file:
        return next((int(line.split()[1]) for line in file if line.startswith(f"{key} ")), 0)
    return 0


def _run(setup: dict[str, Any], request: dict[str, Any], orders: int, output: spool.SpoolWriter) -> int:
    with ExitStack() as kept, ExitStack() as given:
        _mount(request["layers"], request["folder"])
        kept.callback(namespaces.call, "umount2", _MERGED.encode(), _DETACH)
        for target, source in request["read_only"].items():
            namespaces.bind(source, namespaces.ROOT + target)
            kept.callback(namespaces.call, "umount2", (namespaces.ROOT + target).encode(), _DETACH)
        (status, tell_status), (stdout, to_stdout), (stderr, to_stderr) = os.pipe(), os.pipe(), os.pipe()
        seccomp = _memory_file(bytes.fromhex(setup["filter"]))
        # Options go through a file, to keep secrets out of the process list.
        options = _memory_file(b"".join(option.encode() + b"\0" for option in request["options"]))
        for descriptor in (status, stdout, stderr):
            kept.callback(os.close, descriptor)
        for descriptor in (tell_status, to_stdout, to_stderr, seccomp, options, *request["streams"]):
            given.callback(os.close, descriptor)
        files = ["--json-status-fd", str(tell_status), "--seccomp", str(seccomp), "--args", str(options)]
        # The command inherits this, so that a lack of memory ends it and not this process or the service.
        _set_out_of_memory_score(1000)
        given.callback(_set_out_of_memory_score, 0)
        streams = request["streams"] or (subprocess.DEVNULL, to_stdout, to_stderr)
        bubblewrap = subprocess.Popen(
            [setup["bwrap"], *files, "--", *request["argv"]],
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            pass_fds=[tell_status, seccomp, options],
        )
        given.close()
        return _wait(bubblewrap, status, orders, {stdout: spool.STDOUT, stderr: spool.STDERR}, output)


def _set_out_of_memory_score(score: int) -> None:
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"%d" % score)


def _mount(layers: list[str], folder: str) -> None:
    # Without `volatile`, unmounting would flush the whole file system. The layer is flushed when it is sealed.
    options = f"userxattr,volatile,upperdir={folder}/upper,workdir={folder}/work,lowerdir={':'.join(layers[::-1])}"
    if len(options) >= _OPTIONS_LIMIT:
        raise OSError(0, f"{len(layers)} layers are too many to mount")
    namespaces.mount("overlay", _MERGED, "overlay", options=options)


def _memory_file(data: bytes) -> int:
    descriptor = os.memfd_create("sandbox")
    os.pwrite(descriptor, data, 0)
    return descriptor


def _wait(
    bubblewrap: "subprocess.Popen[bytes]", status: int, orders: int, streams: dict[int, int], output: spool.SpoolWriter
) -> int:
    """Returns once every process of the command is gone. Until then it stores output and passes on signals."""
    text, watched = b"", [*streams, status]
    init: int | None = None
    while status in watched:
        for ready in select.select(watched, [], [])[0]:
            if not (data := os.read(ready, _CHUNK)):
                watched.remove(ready)
            elif ready in streams:
                output.write(streams[ready], data)
            elif ready == status:
                text += data
                if init is None and b"\n" in text:
                    init = json.loads(text.splitlines()[0])["child-pid"]
                    watched.append(orders)
            elif init is not None:
                _signal(init, gently=KILL not in data)
    code = bubblewrap.wait()
    if init is not None:
        # The first process of a PID namespace takes all the others with it, and is reaped last.
        with suppress(ChildProcessError):
            if os.waitpid(init, os.WNOHANG) == (0, 0):
                os.kill(init, signal.SIGKILL)
                os.waitpid(init, 0)
    for descriptor, stream in streams.items():
        while data := os.read(descriptor, _CHUNK):
            output.write(stream, data)
    return code if b"exit-code" in text or code > _NOT_STARTED else _NOT_STARTED


def _signal(init: int, *, gently: bool) -> None:
    with suppress(ProcessLookupError):
        if gently and os.getpgid(init) == init:
            os.killpg(init, signal.SIGTERM)
        else:
            os.kill(init, signal.SIGKILL)
