"""The seccomp filters, compiled here so that the jails need no library to load them."""

import errno
import os
import socket
from typing import Any

from ci_service.errors import SetupError

# Enough to compute, to import the standard library and to use the socket that it already has. With no way
# to make a process, a socket or a signal, an isolate cannot reach the siblings that share its namespaces.
_ISOLATE = """
    read write readv writev close lseek pread64 open openat stat lstat fstat newfstatat statx getdents64
    access faccessat faccessat2 readlink readlinkat getcwd
    brk mmap munmap mremap mprotect madvise futex
    select pselect6 poll ppoll nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall
    getrandom getpid gettid getuid geteuid getgid getegid uname sched_yield exit exit_group
"""
_F_GETFD, _F_SETFD, _F_GETFL = 1, 2, 3


def _library() -> Any:
    try:
        import pyseccomp
    except (OSError, RuntimeError) as error:
        raise SetupError(f"libseccomp is missing ({error}); run `sudo apt-get install libseccomp2`") from None
    return pyseccomp


def _compiled(rules: Any) -> bytes:
    with open(os.memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def isolate_filter() -> bytes:
    seccomp = _library()
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    for name in _ISOLATE.split():
        rules.add_rule(seccomp.ALLOW, name)
    for operation in (_F_GETFD, _F_SETFD, _F_GETFL):
        rules.add_rule(seccomp.ALLOW, "fcntl", seccomp.Arg(1, seccomp.EQ, operation))
    return _compiled(rules)


def command_filter() -> bytes:
    """Shuts the doors that namespaces leave open: the service's keyring, and sockets to a hypervisor."""
    seccomp = _library()
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    if seccomp.system_arch() == seccomp.Arch.X86_64:
        rules.add_arch(seccomp.Arch.X86)
    for name in ("keyctl", "add_key", "request_key", "io_uring_setup"):
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
    vsock = seccomp.Arg(0, seccomp.MASKED_EQ, 0xFFFFFFFF, socket.AF_VSOCK)
    rules.add_rule(seccomp.ERRNO(errno.EAFNOSUPPORT), "socket", vsock)
    return _compiled(rules)
