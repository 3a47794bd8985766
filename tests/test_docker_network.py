"""The network rules, against hosts that the test starts beside an engine of its own."""

import os
import subprocess
import sys
from contextlib import ExitStack

from tests.support.containers import WithDocker, containers_of
from tests.support.docker import BUSYBOX, shared_engine

MACHINE, ADDED, OUTSIDE, DENIED, ALLOWED = "10.78.0.1", "10.78.0.4", "10.78.0.2", "10.78.0.9", "10.78.0.10"
PORT = 9078
_SERVE = f"import socket, sys; s = socket.create_server(('', {PORT})); print(flush=True); sys.stdin.read()"
_BOUND = f"""
import socket, sys
for address in sys.argv[1:]:
    with socket.socket() as s:
        s.settimeout(5)
        s.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        if s.connect_ex((address, {PORT})) == 0:
            print(address)
"""


def shell(script, *prefix):
    env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    subprocess.run([*prefix, "sh", "-ec", script], check=True, env=env)


def test_link_local_addresses_and_the_bridge_have_no_route(start):
    routes = start(WithDocker).run(f'return (await step.run("a", ws, "ip route", image="{BUSYBOX}")).stdout').output()
    (bridge,) = shared_engine().client.api.inspect_network("bridge")["IPAM"]["Config"]
    assert "prohibit 169.254.0.0/16" in routes and f"prohibit {bridge['Subnet']}" in routes


# Only root has a private engine, in whose namespace a test may add hosts.
if os.geteuid() == 0:

    def test_containers_and_builds_reach_only_what_the_sandbox_may(start):
        engine = shared_engine()
        with ExitStack() as stack:

            def serve(*prefix):
                argv = [*prefix, sys.executable, "-c", _SERVE]
                server = stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
                server.stdout.readline()
                return server.pid

            serve(*engine.enter)
            far = serve("unshare", "--net")
            shell(f"ip link add near type veth peer name far netns {far}; ip link set near up", *engine.enter)
            shell(f"ip address add {MACHINE}/24 dev near", *engine.enter)
            added = "".join(f"ip address add {address}/24 dev far; " for address in (OUTSIDE, DENIED, ALLOWED))
            shell(f"{added} ip link set far up", "nsenter", f"--net=/proc/{far}/ns/net")
            gateway = engine.client.api.inspect_network("bridge")["IPAM"]["Config"][0]["Subnet"].replace(".0/16", ".1")
            hosts = [OUTSIDE, ALLOWED, DENIED, MACHINE, ADDED, gateway]
            probe = f"for host in {' '.join(hosts)}; do ! nc -w 5 $host {PORT} -e true 2>/dev/null || echo reached $host; done"

            service = start(WithDocker, network_deny=["10.78.0.8/29"], network_allow=[ALLOWED])
            service.run(f'await step.run("leaves a spare", ws, "true", image="{BUSYBOX}")').output()
            shell(f"ip address add {ADDED}/24 dev near", *engine.enter)
            assert engine.client.containers.run(BUSYBOX, ["sh", "-c", probe], remove=True).count(b"reached") == len(
                hosts
            )
            run = service.run(
                f"""
                await step.do("build", lambda: build_image(ws, tag="a"))
                await step.run("command", ws, "{probe}; echo probed; sleep 600", image="{BUSYBOX}")
                """,
                {"Dockerfile": f"FROM {BUSYBOX}\nRUN {probe}"},
            ).until_logged("probed")
            for step in ("build", "command"):
                reached = [line.split()[1] for line in run.log(step).splitlines() if line.startswith("reached")]
                assert reached == [OUTSIDE, ALLOWED]

            (container,) = containers_of(service, "dynwf.folder")
            inside = f"--net=/proc/{engine.client.api.inspect_container(container)['State']['Pid']}/ns/net"
            bound = subprocess.check_output(["nsenter", inside, sys.executable, "-c", _BOUND, *hosts], text=True)
            assert bound.split() == [OUTSIDE, ALLOWED]
            run.do("terminate").until("terminated")
