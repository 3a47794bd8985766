import compileall
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.folders import disk_folder
from tests.support.postgres import Postgres
from tests.support.s3 import running_s3
from tests.support.services import InProcess, InThread
from tests.support.users import as_ordinary_user

pytest_plugins = ["tests.support.browser", "tests.support.git_fixtures", "tests.support.ordering"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Isolates never write bytecode, nor does anything under PYTHONDONTWRITEBYTECODE, so each start would compile it anew.
for package in ("ci_service", "dynwf"):
    compileall.compile_dir(Path(__file__).parents[1] / package, quiet=2)

for name in [name for name in os.environ if name.startswith("DYNWF_")]:
    del os.environ[name]


@pytest.fixture
def folder():
    with disk_folder() as folder:
        yield folder


def pytest_addoption(parser):
    parser.addoption("--postgresql", action="store_true", help="Run every test that shares a service on PostgreSQL.")


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        if metafunc.config.getoption("postgresql"):
            metafunc.parametrize("store", ["postgresql"])
        elif metafunc.definition.get_closest_marker("both_stores"):
            metafunc.parametrize("store", ["sqlite", "postgresql"])


@pytest.fixture
def store():
    return "sqlite"


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with running_s3() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def sqlite_service():
    with disk_folder() as folder, InThread(folder, public_url="https://ci.test") as service:
        yield service


@pytest.fixture(scope="session")
def postgresql_service(postgres):
    with (
        disk_folder() as folder,
        InThread(folder, public_url="https://ci.test", database_url=postgres.new_database()) as service,
    ):
        yield service


@pytest.fixture
def service(request, store):
    return request.getfixturevalue(f"{store}_service")


@pytest.fixture
def start(request, store):
    """Starts a service of the test's own."""
    server = request.getfixturevalue("postgres") if store == "postgresql" else None

    def start(kind=InThread, **options):
        if server:
            options["database_url" if kind is InThread else "DYNWF_DATABASE_URL"] = server.new_database()
        return stack.enter_context(kind(stack.enter_context(disk_folder()), **options))

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="session", params=["as this user", "as an ordinary user"][: 2 if os.geteuid() == 0 else 1])
def either_user(request):
    """The real command. When the tests are root, it runs both as root and as someone else."""
    with disk_folder() as folder:
        wrapper = as_ordinary_user(folder) if request.param == "as an ordinary user" else ()
        with InProcess(folder, wrapper, SERVICE_ONLY="a value of the service's") as service:
            yield service
