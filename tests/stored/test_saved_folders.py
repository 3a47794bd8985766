"""What an earlier version stored opens whole in this one."""

import json
import subprocess
import time

import pytest

from ci_service.workspaces.disk import Owner
from tests.stored.saving import HERE, SECRET
from tests.support.projects import Run
from tests.support.services import InThread


@pytest.mark.parametrize("archive", sorted(HERE.glob("*.tar.xz")), ids=lambda archive: archive.name)
def test_its_parked_runs_resume(folder, archive):
    subprocess.run(["tar", "-xpf", archive, "--no-same-owner", "-C", folder], check=True)
    service = InThread(folder, github_token=None)
    for layers in ("runs", "cache"):
        Owner.of_commands(service.settings.sandbox_uid).give_tree(service.data / "work" / layers)
    about = json.loads((service.data / "about.json").read_text())
    service.clock.skip(about["saved_at"] + 3600 - time.time())
    with service:
        ended, parked, tenants = (Run(service, about[name]) for name in ("ended", "parked", "tenants"))
        assert ended.get()["status"] == "terminated" and ended.log("build").startswith("building\n")
        assert tenants.send("go", 7).output() == ["00ff", "é", "stored", 7]
        service.http.headers["Authorization"] = f"Bearer {about['token']}"
        assert service.http.get(f"{parked.api}/artifacts/app").text == "echo built\n"
        printed = parked.approve().output().split("\n")
        assert printed == ["built", "locked", "written", "edited", "The second commit", "***", str(len(SECRET)), ""]
        assert parked.log("build").count("building") == 1
