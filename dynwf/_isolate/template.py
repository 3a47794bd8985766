"""A warm interpreter that forks one isolate for each socket that the service hands it."""

import ctypes
import gc
import logging
import os
import resource
import select
import signal
import socket
import sys
from typing import NoReturn

from dynwf._isolate import determinism, lineage
from dynwf._isolate.channel import Channel
from dynwf._isolate.failures import NO_EFFECTS
from dynwf._isolate.rehearsal import rehearse
from dynwf._isolate.session import Session

_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, _INSTRUCTION_SIZE = 22, 2, 8
_REHEARSALS, _WANTED_WITHIN = 20, 0.03


class _Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def main() -> None:
    control = socket.socket(fileno=0)
    memory_limit = int(sys.argv[1])
    program = bytes.fromhex(sys.argv[2])
    syscall_filter = _Filter(len(program) // _INSTRUCTION_SIZE, program)
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    world = determinism.install()
    lineage.install()
    os.system = _refuse_system  # It reports a refusal as an exit status, which a step would take for its result.
    # Not a handler on the root logger, which would make the tenant's own `basicConfig` do nothing.
    logging.root.setLevel(logging.INFO)
    if logging.lastResort:
        logging.lastResort.setLevel(logging.NOTSET)
        logging.lastResort.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for _ in range(_REHEARSALS):
        rehearse(world)
    gc.collect()
    gc.freeze()
    control.send(b"ready")
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            try:
                connection = socket.socket(fileno=descriptors[0])
                session = Session(Channel(descriptors[0]), world)
                socket.send_fds(connection, [b"."], [os.pidfd_open(os.getpid())])
                _drop_everything_but(descriptors[0], memory_limit)
                if prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.byref(syscall_filter), 0, 0) == 0:
                    # A spare copies the pages that it will write to now, unless it is wanted at once.
                    if not select.select([connection], [], [], _WANTED_WITHIN)[0]:
                        rehearse(world)
                    _serve(session)
            finally:
                os._exit(1)
        os.close(descriptors[0])


def _refuse_system(command: object) -> NoReturn:
    raise RuntimeError(NO_EFFECTS)


def _drop_everything_but(descriptor: int, memory_limit: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    os.closerange(3, descriptor)
    os.closerange(descriptor + 1, 1024)
    for kind, limit in {resource.RLIMIT_AS: memory_limit, resource.RLIMIT_CORE: 0, resource.RLIMIT_NOFILE: 64}.items():
        resource.setrlimit(kind, (limit, limit))


def _serve(session: Session) -> NoReturn:
    signal.signal(signal.SIGXCPU, session.out_of_time)
    signal.signal(signal.SIGUSR1, session.interrupt)
    sys.stdout = sys.stderr = session.output
    session.serve()
