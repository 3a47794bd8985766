import compileall
import os
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from ci_service.workspaces.disk import remove_tree
from tests.support.services import InProcess, InThread
from tests.support.users import as_ordinary_user

pytest_plugins = ["tests.support.browser", "tests.support.git_fixtures", "tests.support.ordering"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Isolates never write bytecode, nor does anything under PYTHONDONTWRITEBYTECODE, so each start would compile it anew.
for package in ("ci_service", "dynwf"):
    compileall.compile_dir(Path(__file__).parents[1] / package, quiet=2)

for name in [name for name in os.environ if name.startswith("DYNWF_")]:
    del os.environ[name]


@contextmanager
def disk_folder():
    """Not under /tmp, which may be in memory and unable to hold overlays. Its name is as awkward as people's are."""
    folder = Path(tempfile.mkdtemp(prefix="dynwf tést,:-", dir="/var/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        remove_tree(folder)


@pytest.fixture
def folder():
    with disk_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def service():
    with disk_folder() as folder, InThread(folder, public_url="https://ci.test") as service:
        yield service


@pytest.fixture
def start():
    """Starts a service of the test's own."""
    with ExitStack() as stack:
        yield lambda kind=InThread, **options: stack.enter_context(kind(stack.enter_context(disk_folder()), **options))


@pytest.fixture(scope="session", params=["as this user", "as an ordinary user"][: 2 if os.geteuid() == 0 else 1])
def either_user(request):
    """The real command. When the tests are root, it runs both as root and as someone else."""
    with disk_folder() as folder:
        wrapper = as_ordinary_user(folder) if request.param == "as an ordinary user" else ()
        with InProcess(folder, wrapper, SERVICE_ONLY="a value of the service's") as service:
            yield service
