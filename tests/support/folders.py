import tempfile
from contextlib import contextmanager
from pathlib import Path

from ci_service.workspaces.disk import remove_tree


@contextmanager
def disk_folder():
    """Not under /tmp, which may be in memory and unable to hold overlays. Its name is as awkward as people's are."""
    folder = Path(tempfile.mkdtemp(prefix="dynwf tést,:-", dir="/var/tmp"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        remove_tree(folder)
