"""What a pipeline and a command cannot reach, whether the service is root or not."""

import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from tests.support.services import Forked, InProcess


def _shell(service, script, options=""):
    return service.run(f'return (await step.run("try", ws, {script!r}, check=False{options})).tail').output()


@pytest.fixture(scope="module")
def root_only():
    """A file inside what both jails show. Only a test that is root can plant one; otherwise the system's own serves."""
    if os.geteuid() != 0:
        yield Path("/etc/shadow")
        return
    path = Path(f"/usr/lib/dynwf-test-{uuid.uuid4().hex}")
    path.touch(0o640)
    yield path
    path.unlink()


def test_a_pipeline_reaches_nothing(either_user, root_only):
    service = either_user
    run = service.run(f"""
        import os, socket, subprocess, threading
        tries = {{
            "data": lambda: os.listdir({str(service.data)!r}),
            "environment": lambda: open("/proc/{service.process.pid}/environ").read(),
            "root-only": lambda: open({str(root_only)!r}).read(),
            "port": lambda: socket.create_connection(("127.0.0.1", {service.port})),
            "write": lambda: open("/dev/shm/x", "w"),
            "process": lambda: subprocess.run("true"),
            "fork": os.fork,
            "thread": lambda: threading.Thread().start(),
            "signal": lambda: os.kill(1, 0),
        }}
        worked = []
        for name, attempt in tries.items():
            try:
                attempt()
                worked.append(name)
            except (OSError, RuntimeError):
                pass
        return [worked, sorted(os.environ)]
    """)
    worked, variables = run.output()
    assert worked == []
    assert set(variables) <= {"LC_CTYPE", "PWD", "PYTHONHASHSEED", "PYTHONUTF8", "TZ"}


def test_a_command_reads_nothing_of_the_service(either_user, root_only):
    service = either_user
    assert "No such file" in _shell(service, f"ls '{service.data}'")
    assert _shell(service, f"cat {root_only} 2>/dev/null || echo refused") == "refused\n"
    assert _shell(service, "cat /etc/shadow 2>/dev/null || echo refused") == "refused\n"
    assert _shell(service, "cat /proc/*/environ 2>/dev/null | grep -ac -e SERVICE_ONLY= -e ADMIN_TOKEN=") == "0\n"
    assert _shell(service, "id -un; grep CapEff /proc/self/status") == "ci\nCapEff:\t0000000000000000\n"
    assert _shell(service, "for p in /x /usr/x /etc/x /ci-git/x; do touch $p 2>/dev/null && echo $p; done") == ""
    writable = "awk '$4 ~ /^rw/ { print $2 }' /proc/mounts | grep -v ^/proc | sort | xargs"
    assert _shell(service, writable) == "/ci /dev/pts /dev/shm /tmp\n"
    assert "denied" in _shell(service, "unshare -Urm mount -o remount,bind,rw /usr")
    assert _shell(service, "ls /proc/self/fd | tr -d '\\n'") == "0123"


def test_a_command_cannot_reach_the_services_port(either_user):
    for address in (
        "127.0.0.1",
        "198.19.255.2",
        "198.19.255.3",
    ):  # Its own loopback, and the two that stand for the host's.
        script = (
            f"timeout 5 bash -c 'exec 3<>/dev/tcp/{address}/{either_user.port}' 2>/dev/null && echo reached || echo no"
        )
        assert _shell(either_user, script) == "no\n"


def test_routes_to_the_machine_and_to_link_local_addresses_are_shut(either_user):
    routes = _shell(either_user, "/usr/sbin/ip route || /sbin/ip route")
    own = [a.address for found in psutil.net_if_addrs().values() for a in found if a.family == socket.AF_INET]
    for address in ["169.254.0.0/16", *(address for address in own if not address.startswith("127."))]:
        assert f"prohibit {address} " in routes
    assert "not permitted" in _shell(either_user, "PATH=$PATH:/usr/sbin:/sbin ip route del 169.254.0.0/16")


def test_two_commands_can_bind_the_same_port(either_user):
    script = "import socket, time; s = socket.create_server(('', 8000)); socket.create_connection(('localhost', 8000)); time.sleep(1)"
    either_user.run(
        f'await asyncio.gather(*(step.run("serve", ws, ["python3", "-c", {script!r}]) for _ in range(2)))'
    ).output()


def test_a_used_network_is_not_handed_on(either_user):
    _shell(either_user, "exec 3<>/dev/tcp/127.0.0.1/9")
    assert _shell(either_user, "awk '/lo:/ { print $3 }' /proc/net/dev") == "0\n"


def test_network_false_leaves_only_loopback(either_user):
    assert _shell(either_user, "tail -n +3 /proc/net/dev | grep -c tap", ", network=False") == "0\n"


def test_a_data_folder_inside_a_toolchain_stays_hidden(folder):
    (folder / "tool").write_text("shown")
    with Forked(folder, DYNWF_TOOLCHAINS=str(folder.parent)) as service:
        assert _shell(service, f"cat '{folder}/tool'; ls -A '{service.data}' 2>/dev/null") == "shown"


def test_a_path_entry_shows_its_programs_but_not_the_home_folder(folder):
    for name in (
        "bin/tool",
        ".local/bin/other",
        ".local/share/keys",
        ".netrc",
        ".cargo/bin/x",
        ".cargo/credentials.toml",
    ):
        (folder / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "home" / name).touch()
    home = folder.with_name(f"dynwf-home-{uuid.uuid4().hex}")  # PATH cannot name a folder with a colon.
    (folder / "home").rename(home)
    try:
        path = ":".join([*(f"{home}/{entry}" for entry in ("", "bin", ".local/bin", ".cargo/bin")), "/usr/bin"])
        with InProcess(folder, HOME=str(home), PATH=path) as service:
            found = _shell(service, f"cd {home}; find . -type f | sort").split()
    finally:
        home.rename(folder / "home")
    assert found == ["./.cargo/bin/x", "./.local/bin/other", "./bin/tool"]


def test_a_command_has_a_way_out_except_to_denied_addresses(folder):
    """The service and two test hosts are all in network namespaces of their own."""
    script = Path(__file__).parents[1] / "support/network_lab.py"
    unshare = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--net", "--map-current-user", "--keep-caps"]
    lab = subprocess.run(
        [*unshare, sys.executable, "-m", f"tests.support.{script.stem}", folder],
        capture_output=True,
        text=True,
        check=False,
    )
    assert lab.stdout.split() == [
        "outside=reached",
        "denied=refused",
        "machine=refused",
        "added=refused",
        "bound=refused",
    ], lab.stderr
