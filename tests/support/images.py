"""Stand-ins for public images, made from this machine's files, so that the tests pull nothing."""

import re
import subprocess
from pathlib import Path

_PROGRAMS = ("initdb", "pg_isready", "postgres", "psql")
_MODULES = ("btree_gist.so", "dict_snowball.so", "plpgsql.so")
_USERS = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\npostgres:x:999:999::/var/lib/postgresql:/bin/sh\n",
    "etc/group": "root:x:0:\npostgres:x:999:\n",
}
# Like the public image's, it starts as root, wants a password, and runs any other command as it is.
_ENTRYPOINT = """\
#!/bin/sh -e
[ "$1" = postgres ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
    mkdir -p "$PGDATA" /var/run/postgresql
    chown postgres:postgres "$PGDATA" /var/run/postgresql
    exec start-stop-daemon --start --chuid postgres:postgres --exec "$0" -- "$@"
fi
echo "${POSTGRES_PASSWORD:?}" > /tmp/password
initdb --no-sync --auth-local=trust --auth-host=scram-sha-256 --pwfile=/tmp/password
echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
exec "$@" -c listen_addresses='*' -c jit=off
"""


def import_postgres(engine, name):
    """The newest PostgreSQL that is installed here, whichever version `name` says."""
    servers = list(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    assert servers, "PostgreSQL is not installed; run `scripts/setup test`"
    home = max((server.parents[1] for server in servers), key=lambda home: float(home.name))
    binaries = [*(home / "bin" / program for program in _PROGRAMS), *(home / "lib" / module for module in _MODULES)]
    shared = [path for path in Path("/usr/share/postgresql", home.name).rglob("*") if "man" not in path.parts]
    paths = [*binaries, *_libraries(binaries), *filter(Path.is_file, shared)]
    files = {str(path.relative_to("/")): path for path in paths} | _USERS | {"entrypoint": _ENTRYPOINT}
    changes = [
        f"ENV PATH=/usr/local/bin:/bin:{home}/bin PGDATA=/var/lib/postgresql/data",
        "VOLUME /var/lib/postgresql/data",
        'ENTRYPOINT ["/entrypoint"]',
        'CMD ["postgres"]',
    ]
    return engine.import_image(name, files, changes)


def _libraries(binaries):
    listing = subprocess.check_output(["ldd", *binaries], text=True)
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}
