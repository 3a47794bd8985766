"""What the engine is asked for: an unprivileged, limited container, with the command's layers at /ci."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ci_service.errors import Invalid, SetupError
from ci_service.sandboxes.backend import GIT_OBJECTS, HOME, Command, Limits, Mount, Sidecar, with_grace
from ci_service.sandboxes.docker.holders import Network

# What a package manager or a database's entry point needs of root. NET_RAW would get round the routes.
_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID"]
_OPTIONS_LIMIT = 4096  # mount(2) silently cuts its options here.
_LEAST_MEMORY = 6 * 1024 * 1024
_BEST_SHELL = 'if command -v bash >/dev/null; then bash -eo pipefail -c "$1"; else sh -ec "$1"; fi'
_FORKS = "refused-forks"
# The engine keeps no count of refused forks, and the control group that does ends with the container.
_SHELL_THEN_COUNT = f"""trap : TERM; {_BEST_SHELL}; code=$?
for events in /sys/fs/cgroup/pids.events /sys/fs/cgroup/pids/pids.events; do
    [ -r $events ] && read -r _ count <$events && [ "$count" != 0 ] && echo >/dev/{_FORKS}
done
exit $code"""
_ENV = {
    "CI": "true",
    "HOME": HOME,
    # The workspace is not root's, which git would refuse.
    "GIT_CONFIG_PARAMETERS": "'safe.directory=*'",
    "GIT_OPTIONAL_LOCKS": "0",
    "TINI_KILL_PROCESS_GROUP": "1",
}


def as_argv(command: Sequence[str] | str, shell: str = _BEST_SHELL) -> list[str]:
    return ["sh", "-c", shell, "sh", with_grace(command)] if isinstance(command, str) else [*command]


def forks_were_refused(folder: Path) -> bool:
    return (folder / _FORKS).stat().st_size > 0


def command_config(
    command: Command, mount: Mount, work: Path, env: Mapping[str, str], labels: dict[str, str], network: Network | None
) -> dict[str, Any]:
    overlay = {"type": "overlay", "device": "overlay", "o": _overlay_options(mount, work)}
    volume = {"NoCopy": True, "Labels": labels, "DriverConfig": {"Name": "local", "Options": overlay}}
    host = _host_config(command.limits, work / mount.folder, network)
    host["Mounts"].append({"Type": "volume", "Target": "/ci", "VolumeOptions": volume})
    (forks := work / mount.folder / _FORKS).touch()
    host["Mounts"].append(bind(forks, f"/dev/{_FORKS}", read_only=False))
    if mount.git_objects:
        host["Mounts"].append(bind(work / mount.git_objects, GIT_OBJECTS))
    return {
        "Image": command.image,
        "Entrypoint": as_argv(command.argv, _SHELL_THEN_COUNT),
        "User": "0:0",
        "WorkingDir": command.cwd,
        "Env": _variables({**_ENV, **env, **command.env}),
        "Labels": labels,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {**host, "Init": True, "LogConfig": {"Type": "none"}},
    }


def sidecar_config(
    sidecar: Sidecar, limits: Limits, folder: Path, labels: dict[str, str], network: Network
) -> dict[str, Any]:
    log = {"Type": "json-file", "Config": {"max-size": "1m", "max-file": "2"}}
    return {
        "Image": sidecar.image,
        "Cmd": list(sidecar.command) if sidecar.command else None,
        "Env": _variables(sidecar.env),
        "Labels": labels,
        "HostConfig": {**_host_config(limits, folder, network), "LogConfig": log},
    }


def write_network_files(folder: Path, own: Network, services: Mapping[str, Network]) -> None:
    """The engine would share its own, writable, with the next command to have this network."""
    hosts = ["127.0.0.1 localhost", "::1 localhost", f"{own.address.ip} {own.container[:12]}"]
    hosts += [f"{network.address.ip} {name} {network.container[:12]}" for name, network in services.items()]
    (folder / "hosts").write_text("\n".join([*hosts, ""]))
    (folder / "resolv.conf").write_text(own.resolv_conf)
    (folder / "hostname").write_text(f"{own.container[:12]}\n")


def short_path(work: Path, folder: str) -> Path:
    """A link to the command's folder, for as long as it has a container."""
    return work / "l" / hashlib.sha256(folder.encode()).hexdigest()[:10]


def bind(source: Path, target: str, *, read_only: bool = True) -> dict[str, Any]:
    return {"Type": "bind", "Source": str(source), "Target": target, "ReadOnly": read_only}


def _host_config(limits: Limits, folder: Path, network: Network | None) -> dict[str, Any]:
    if limits.memory < _LEAST_MEMORY:
        raise Invalid("a container needs a memory limit of 6 MiB or more")
    files = ("hosts", "resolv.conf", "hostname") if network else ()
    return {
        "CapDrop": ["ALL"],
        "CapAdd": _CAPABILITIES,
        "SecurityOpt": ["no-new-privileges"],
        "IpcMode": "private",
        "ShmSize": limits.memory,
        "Memory": limits.memory,
        "MemorySwap": limits.memory,
        "PidsLimit": limits.processes,
        **({"CpuPeriod": 100_000, "CpuQuota": max(1000, int(limits.cpus * 100_000))} if limits.cpus else {}),
        "NetworkMode": network.mode if network else "none",
        "Mounts": [bind(folder / name, f"/etc/{name}") for name in files],
    }


def _variables(env: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in env.items()]


def _overlay_options(mount: Mount, work: Path) -> str:
    """The engine needs whole paths, so each layer gets a short one: a link in the command's folder."""
    (short := short_path(work, mount.folder)).parent.mkdir(exist_ok=True)
    short.unlink(missing_ok=True)
    short.symlink_to(work / mount.folder)
    for number, layer in enumerate(mount.layers):
        (link := work / mount.folder / str(number)).unlink(missing_ok=True)
        link.symlink_to(work / layer)
    folder = re.sub(r"([\\,:])", r"\\\1", str(short))
    lower = ":".join(f"{folder}/{number}" for number in reversed(range(len(mount.layers))))
    options = f"userxattr,volatile,index=off,upperdir={folder}/upper,workdir={folder}/work,lowerdir={lower}"
    if len(os.fsencode(options)) >= _OPTIONS_LIMIT:
        raise SetupError(f"Docker cannot mount {len(mount.layers)} layers from a data folder with so long a path")
    return options
