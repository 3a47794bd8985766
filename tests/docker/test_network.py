"""The network rules, against hosts that the test starts beside an engine of its own."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from ipaddress import ip_address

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
_RECEIVE = f"""
import socket
with socket.socket(type=socket.SOCK_DGRAM) as s:
    s.settimeout(20)
    s.bind(("", {PORT}))
    print(flush=True)
    while (word := s.recv(100).decode()) != "end":
        print(word)
"""
# Each argument is word,source,target. The frames go straight to the device, past its routes and its queue.
_RAW = f"""
import os, socket, struct, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
hop = bytes.fromhex(open("/proc/net/arp").readlines()[1].split()[3].replace(":", ""))
with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as s:
    s.setsockopt(263, 20, 1)
    for word, *ends in (argument.split(",") for argument in sys.argv[1:]):
        head = struct.pack("!BBHIBBH4s4s", 0x45, 0, 28 + len(word), 0, 64, 17, 0, *map(socket.inet_aton, ends))
        head = head[:10] + struct.pack("!H", -sum(struct.unpack("!10H", head)) % 0xFFFF) + head[12:]
        s.sendto(head + struct.pack("!4H", {PORT}, {PORT}, 8 + len(word), 0) + word.encode(), ("eth0", 0x800, 0, 0, hop))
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

    def test_a_build_steps_raw_packets_obey_the_rules(start):
        engine, machine, allowed = shared_engine(), "10.79.0.1", "10.79.0.2"
        shell(f"ip address add {machine} dev lo; ip address add {allowed} dev lo", *engine.enter)
        dockerfile = f"FROM {BUSYBOX}\nRUN ping -c 1 {allowed} && cat /etc/resolv.conf && ip route && echo $((6 * 7))nd && sleep 613"
        run = start(WithDocker, network_allow=[allowed]).run(
            'await step.do("build", lambda: build_image(ws, tag="a"))', {"Dockerfile": dockerfile}
        )
        log = run.until_logged("42nd").log()
        assert engine.client.containers.run(BUSYBOX, "cat /etc/resolv.conf", remove=True).decode() in log
        gateway = re.search(r"default via (\S+)", log)[1]
        (step,) = [one for one in engine.client.api.containers() if "sleep 613" in one["Command"]]
        inside = ["nsenter", f"--net=/proc/{engine.client.api.inspect_container(step)['State']['Pid']}/ns/net"]
        own = subprocess.check_output([*inside, "hostname", "-I"], text=True).strip()
        packets = [
            f"allowed,{own},{allowed}",
            f"machine,{own},{machine}",
            f"gateway,{own},{gateway}",
            f"forged,{ip_address(own) + 100},{allowed}",
            f"end,{own},{allowed}",
        ]
        with subprocess.Popen([*engine.enter, sys.executable, "-c", _RECEIVE], stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            subprocess.run([*inside, sys.executable, "-c", _RAW, *packets], check=True)
            assert server.stdout.read().split() == [b"allowed"]
        run.do("terminate").until("terminated")
