"""Runs inside a new network namespace, which stands for the service's machine."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.services import InProcess

MACHINE, ADDED, OUTSIDE, DENIED, PORT = "10.77.0.1", "10.77.0.4", "10.77.0.2", "10.77.0.3", 9000
os.environ["PATH"] += ":/usr/sbin:/sbin"


def shell(script, *prefix):
    subprocess.run([*prefix, "sh", "-ec", script], check=True)


def main():
    serve = f"import socket, sys; s = socket.create_server(('', {PORT})); print(flush=True); sys.stdin.read()"
    argv = ["unshare", "--net", sys.executable, "-c", serve]
    with (
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host,
        socket.create_server(("", PORT)),
    ):
        host.stdout.readline()
        shell(f"ip link set lo up; ip link add near type veth peer name far netns {host.pid}")
        shell(f"ip address add {MACHINE}/24 dev near; ip link set near up")
        addresses = f"ip address add {OUTSIDE}/24 dev far; ip address add {DENIED}/24 dev far; ip link set far up"
        shell(addresses, "nsenter", f"--net=/proc/{host.pid}/ns/net")
        without_rights = () if os.geteuid() == 0 else ("setpriv", "--ambient-caps=-all", "--inh-caps=-all")
        with InProcess(Path(sys.argv[1]), without_rights, DYNWF_NETWORK_DENY=DENIED) as service:
            for name, address in {"outside": OUTSIDE, "denied": DENIED, "machine": MACHINE, "added": ADDED}.items():
                if address == ADDED:
                    shell(f"ip address add {ADDED}/24 dev near")
                socket.create_connection((address, PORT)).close()
                run = service.run(
                    f'return (await step.run("a", ws, "exec 3<>/dev/tcp/{address}/{PORT}", check=False)).ok'
                )
                print(f"{name}={'reached' if run.output() else 'refused'}")
            # The kernel sends past a refusing route if the socket is bound to a device.
            bound = f"import socket; s = socket.socket(); s.setsockopt(1, 25, b'tap0'); s.settimeout(2); s.connect(('{MACHINE}', {PORT}))"
            run = service.run(f'return (await step.run("a", ws, ["python3", "-c", {bound!r}], check=False)).ok')
            print(f"bound={'reached' if run.output() else 'refused'}")


main()
