"""Submodules."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from ci_service.workspaces.disk import Owner
from ci_service.workspaces.git.addresses import Address
from ci_service.workspaces.git.lfs import fetch_objects
from ci_service.workspaces.git.lfs_store import LfsStore
from ci_service.workspaces.git.links import LargeFile
from ci_service.workspaces.git.mirror import Mirror
from ci_service.workspaces.git.origin import Credentials, Origin, Rights
from ci_service.workspaces.git.pointers import read_pointer
from tests.support.git_hosts import BASIC, LFS_ATTRIBUTES, LOGIN, add_again, large, link

CAT = 'return (await step.run("a", ws, "cat library/file")).stdout'


def _beside(project, name, files):
    """A repo in the folder that holds the project."""
    other = project.service.project(files=files)
    other.path = other.path.rename(project.path.with_name(name))
    return other


def test_submodules_are_checked_out_at_every_depth(either_user):
    script = """
        git status --short; git diff-index HEAD; git submodule status --recursive | cut -c 1,42-
        cat vendor/library/file vendor/library/inner/a.bin; git -C vendor/library log --format=%s -1
        echo more >> vendor/library/file; git status --short
    """
    project = either_user.project(f'return (await step.run("a", ws, {script!r})).stdout')
    library, inner = _beside(project, "library", {"file": "one\n"}), _beside(project, "inner", {})
    inner.commit(files={".gitattributes": LFS_ATTRIBUTES, "a.bin": large(inner, b"large\n")})
    inner.git("tag", "v0")
    link(library, "inner", "../inner", inner.sha)
    for version in ("v1", "v2"):
        pinned = library.commit(files={"file": f"{version}\n"}, message=version)
        library.git("tag", version)
        library.commit(files={"file": "not pinned\n"})
        link(project, "vendor/library", "../library", pinned)
        status = f"  vendor/library ({version})\n  vendor/library/inner (v0)\n"
        assert project.push().output() == f"{status}{version}\nlarge\n{version}\n m vendor/library\n"


def test_submodules_can_be_left_out(service):
    project = service.project(
        """
        bare = await step.do("checkout", lambda: self.env.artifacts.fork(change.repo, sha=change.sha, submodules=False))
        return (await step.run("a", bare, "git status --short; ls -A library")).stdout
        """
    )
    link(project, "library", "../missing", "1" * 40)
    assert project.push().output() == ""


def test_a_submodule_that_is_never_updated_is_left_out(service):
    project = service.project('return (await step.run("a", ws, "ls -A library")).stdout')
    project.git("config", "--file=.gitmodules", "submodule.library.update", "none")
    link(project, "library", "../missing", "1" * 40)
    assert project.push().output() == ""


@pytest.mark.parametrize("url", ["../../{name}.git", "{url}", "git@localhost:{name}.git"])
def test_a_submodule_on_the_repos_server_gets_its_token(service, web, url):
    host, project, library = web(private=True), service.project(CAT), service.project(files={"file": "text"})
    link(project, "library", url.format(name=library.name, url=host.serve(library)), library.sha)
    assert add_again(project, host.serve(project), LOGIN).push().output() == "text"
    assert host.authorizations() == {BASIC}


def test_a_relative_submodule_comes_over_ssh(service, ssh):
    project, library = service.project(CAT), service.project(files={"file": "text"})
    ssh.serve(library)
    link(project, "library", f"../../{library.name}.git", library.sha)
    assert add_again(project, ssh.serve(project), ssh.credentials).push().output() == "text"


def test_a_url_cannot_name_what_a_command_could_not_read(service, web):
    other, project, library = web(), service.project(CAT), service.project(files={"file": "text"})
    project.path.with_name("link").symlink_to(library.path)
    for url, cause in (
        (str(library.path), "a path on the service's machine"),
        (library.path.as_uri(), "a path on the service's machine"),
        (f"../../../{library.name}/{library.path.name}", "leads out of the folder"),
        ("../link", "leads out of the folder"),
        ("../" * 20 + "x", "leads above the top"),
        ("ext::true", "must be an https://"),
        (other.serve(library), "an address that commands may not reach"),
        (f"git://127.0.0.1:{other.port}/x", "an address that commands may not reach"),
    ):
        link(project, "library", url, library.sha)
        error = project.push().error()
        assert "submodule 'library'" in error and cause in error
    assert not other.requests


def test_a_redirect_from_the_repos_server_is_checked_too(service, web):
    host, other, project, library = web(), web(), service.project(CAT), service.project(files={"file": "text"})
    host.moved["/library.git"] = other.serve(library)
    link(project, "library", f"{host.url}/library.git", library.sha)
    assert "commands may not reach" in add_again(project, host.serve(project)).push().error()
    assert not other.requests


def test_another_server_that_commands_may_reach_is_used_without_the_token(service, web, tls, folder):
    """No server on loopback can be that, so the rule is replaced."""
    home, other, library = web(), web(tls=tls), service.project()
    pointer, checked = read_pointer(large(library, b"large").encode()), []
    rights = Rights(Address.parse(home.url), Credentials(**LOGIN), lambda ip: not checked.append(str(ip)), service.data)
    origin, store = Origin(rights.home, rights).named(other.serve(library)), LfsStore(folder / "lfs", Owner(None))
    with ThreadPoolExecutor() as threads:
        assert asyncio.run(Mirror(folder / "mirror", threads).commit(origin, library.sha)).sha == library.sha
    asyncio.run(fetch_objects(origin, None, [LargeFile("a.bin", pointer, False)], store))
    assert store.has(pointer) and checked == ["127.0.0.1"] * 3 and other.authorizations() == {None}


def test_a_submodule_that_cannot_be_fetched_fails_the_step_by_name(service):
    project = service.project(
        'await step.do("checkout", lambda: self.env.artifacts.fork(change.repo, sha=change.sha), retries=0)'
    )
    library = _beside(project, "library", {})
    link(library, "inner", "../missing", "2" * 40)
    link(project, "library", "../library", library.sha)
    assert "submodule 'library': submodule 'inner': could not fetch 222222222222" in project.push().error()
    link(project, "library", "../library", "1" * 40)
    assert "submodule 'library': could not fetch 111111111111" in project.push().error()
    project.commit(files={".gitmodules": "[broken"})
    assert ".gitmodules is not a valid" in project.push().error()
    project.commit(files={".gitmodules": None})
    assert "submodule 'library' has no URL" in project.push().error()
