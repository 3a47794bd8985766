"""What a command sees of the machine: its programs, and none of its credentials."""

import glob
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_service.jail.layout import Layout
from ci_service.sandboxes.backend import GIT_OBJECTS, HOME
from ci_service.sandboxes.network import DNS
from ci_service.sandboxes.tool_versions import ToolVersions
from ci_service.settings import Settings

_SYSTEM = [Path(path) for path in ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")]
_ETC = """
    alternatives ca-certificates chromium chromium.d crypto-policies debian_version fonts java-* ld.so.cache
    localtime maven/m2.conf maven/logging mime.types os-release pki/ca-trust pki/tls/certs protocols python3*
    services ssl/certs ssl/openssl.cnf terminfo
"""
_FILES = {
    "/etc/passwd": f"ci:x:1000:1000::{HOME}:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/false\n",
    "/etc/group": "ci:x:1000:\nnogroup:x:65534:\n",
    "/etc/hosts": "127.0.0.1 localhost dynwf\n::1 localhost\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_BESIDE_SHIMS = ("versions/*", "installs/*/*")  # As pyenv and rbenv have them, and asdf and mise.
# Where `pip install --user`, `uv tool install`, `cargo install` and `go install` put programs.
_INSTALLED_BY_STEPS = [f"{HOME}/{folder}/bin" for folder in (".local", ".cargo", "go")]
# Tools that carry their own list of certificate authorities should trust what the machine trusts.
_CA_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
_CA_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class Toolchains:
    layout: Layout
    env: dict[str, str]
    versions: ToolVersions

    def variables(self, own: Mapping[str, str], tools: Mapping[str, str]) -> dict[str, str]:
        """All that a command with these variables and tools of its own gets."""
        env = {**self.env, **own}
        first = [*([] if "PATH" in own else _INSTALLED_BY_STEPS), *self._chosen(tools)]
        return env | {"PATH": os.pathsep.join([*first, env["PATH"]])}

    def _chosen(self, tools: Mapping[str, str]) -> list[str]:
        return [str(self.versions.folder_of(program, version)) for program, version in tools.items()]

    def fingerprint(self, tools: Mapping[str, str]) -> str:
        # A package manager renames files into the system's folders, which changes the folders' own times.
        watched = [Path("/etc/ld.so.cache"), Path("/var/lib/dpkg/status")]
        for folder in map(Path, [*self._chosen(tools), *self.env["PATH"].split(os.pathsep)]):
            if folder.name == "shims":
                watched += [folder.parent / "version", *folder.parent.glob("versions/*")]
            elif folder.resolve() in (Path("/usr/bin"), Path("/usr/sbin")):
                watched.append(folder)
            else:
                watched += sorted(folder.glob("*"))
        if rustup := self.env.get("RUSTUP_HOME"):
            watched += [Path(rustup, "settings.toml"), *sorted(Path(rustup).glob("toolchains/*/bin/rustc"))]
        changes = [(str(path), path.stat().st_ctime_ns) for path in watched if os.path.exists(path)]
        return hashlib.sha256(repr([self.env, changes]).encode(errors="replace")).hexdigest()


def find_toolchains(settings: Settings, work: Path) -> Toolchains:
    home = Path.home()
    entries = [Path(os.path.normpath(entry)) for entry in os.environ.get("PATH", "").split(os.pathsep) if entry]
    entries += [Path("/usr/local/bin"), Path("/usr/bin"), Path("/bin")]
    path = [entry for entry in dict.fromkeys(entries) if entry.is_absolute() and os.access(entry, os.R_OK | os.X_OK)]
    path = [entry for entry in path if _is_narrow(entry, home, settings.data)]
    shown = [part for entry in path for part in _installation(entry, home)]
    env = {"PATH": os.pathsep.join(map(str, path)), "HOME": HOME, "USER": "ci", "LANG": "C.UTF-8", "CI": "true"}
    env["GIT_OPTIONAL_LOCKS"] = "0"  # Or `git status` would rewrite the index, and clash with a sibling's commit.
    extras = [extra.absolute() for extra in settings.toolchains]
    places = [place for extra in extras for place in ((extra.parent, glob.escape(extra.name)), (extra, "*"))]
    places += [(entry.parent, pattern) for entry in path if entry.name == "shims" for pattern in _BESIDE_SHIMS]
    if any((entry / "rustup").exists() for entry in path):
        env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(home / ".rustup"))
        shown.append(Path(env["RUSTUP_HOME"]))
        places.append((Path(env["RUSTUP_HOME"]), "toolchains/*"))
    if _CA_BUNDLE.exists():
        env |= dict.fromkeys(_CA_VARIABLES, str(_CA_BUNDLE))

    layout = Layout(settings.sandbox_uid, str(work), files={**_FILES, "/etc/resolv.conf": _resolv_conf()})
    layout.folders += ["/ci", GIT_OBJECTS, "/dev/pts", "/dev/shm", "/proc", "/tmp", "/run", "/var"]
    etc = [found for pattern in _ETC.split() for found in Path("/etc").glob(pattern)]
    narrow = [part for part in dict.fromkeys(shown) if _is_narrow(part, home, settings.data)]
    layout.show([*_SYSTEM, *etc, *narrow, *extras])
    if not any(Path(path).is_relative_to("/var/tmp") for path in (*layout.binds, *layout.links)):
        layout.links["/var/tmp"] = "/tmp"
    layout.hide(settings.data)
    return Toolchains(layout, env | settings.command_env, ToolVersions(places))


def _is_narrow(folder: Path, home: Path, data: Path) -> bool:
    """A PATH that names a home folder, /tmp or the like must not put all of it on show."""
    real = folder.resolve()
    if any(real.is_relative_to(system) for system in _SYSTEM):
        return True
    return len(real.parts) > 2 and not home.resolve().is_relative_to(real) and not real.is_relative_to(data)


def _installation(folder: Path, home: Path) -> Iterator[Path]:
    """A folder of programs, what they need beside them, and the same for the programs that they link to."""
    yield from _with_libraries(folder, home)
    if folder.resolve() not in (Path("/usr/bin"), Path("/usr/sbin")) and folder.is_dir():
        for program in folder.iterdir():
            target = Path(os.path.realpath(program))
            if program.is_symlink() and os.access(target, os.X_OK) and not target.is_relative_to("/usr"):
                yield from _with_libraries(target.parent, home) if target.parent.name == "bin" else [target]


def _with_libraries(folder: Path, home: Path) -> Iterator[Path]:
    prefix = folder.parent
    yield folder
    if folder.name == "shims" or prefix.name == "node_modules" or (prefix / "pkg" / "tool").is_dir():
        yield prefix  # pyenv and its kin, npm's packages and Go keep their parts all over it.
    elif folder.name == "bin" and prefix != home:
        yield from (prefix / name for name in _BESIDE_BIN)
        if prefix != home / ".local":  # There, `share` is other programs' private data.
            yield prefix / "share"
        if prefix == Path(sys.prefix):
            yield from (Path(sys.base_prefix, name) for name in ("bin", *_BESIDE_BIN))


def _resolv_conf() -> str:
    host = Path("/etc/resolv.conf")
    lines = host.read_text(errors="replace").splitlines() if host.exists() else []
    return "\n".join([f"nameserver {DNS}", *(line for line in lines if line.startswith("search ")), ""])
