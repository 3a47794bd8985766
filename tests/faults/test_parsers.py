"""Any input is read or refused, and soon. Each input is made of pieces of its own language, so that it gets far."""

import asyncio
import hashlib
import tarfile
import time
from contextlib import contextmanager, suppress

import pygit2
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ci_service.ci.outputs.junit import read_cases
from ci_service.errors import Invalid, TooLarge
from ci_service.operations.backup.container import open_checked
from ci_service.sandboxes import spool
from ci_service.sandboxes.docker.dockerfile import pin_images
from ci_service.sandboxes.docker.references import Reference
from ci_service.sandboxes.masking import Masker, Secrets
from ci_service.workspaces.git.addresses import Address
from ci_service.workspaces.git.links import find_links
from ci_service.workspaces.git.pointers import looks_like_pointer, read_pointer
from ci_service.workspaces.layers.files import Files
from dynwf import globs
from dynwf.durations import to_seconds

few = settings(max_examples=40)


def made_of(*pieces, start=("",)):
    parts = st.lists(st.sampled_from([*pieces, " ", "\n", "\0", "é"]), max_size=8).map("".join)
    return st.tuples(st.sampled_from(start), parts).map("".join)


@contextmanager
def soon(*refusals):
    began = time.thread_time()
    with suppress(*refusals):
        yield
    assert time.thread_time() - began < 1


@few
@given(made_of("1", "9" * 200, ".", "h", "ms", ",", "-", "e") | st.floats() | st.integers())
@example(10**400)
def test_durations(duration):
    with soon(ValueError):
        assert 0 <= to_seconds(duration) < float("inf")


@few
@given(made_of("*", "**", "/", "a", "?", "[", "]", "!", "-", "{", ",", "}"), made_of("a", "/"))
@example("{" + "," * 50_000, "a")
@example("[" * 50_000, "a")
def test_globs(pattern, name):
    with soon(ValueError):
        assert globs.matches(name, pattern) <= globs.matches(f"a/{name}", f"**/{pattern}")


def test_a_glob_of_files_with_too_many_spellings_is_refused(tmp_path):
    with pytest.raises(Invalid, match="too many globs"):
        list(Files([tmp_path]).glob("{a,b}" * 20))


def test_a_secret_whose_lines_begin_with_each_other_is_masked():
    secrets = Secrets(["\n".join("a" * length for length in range(4, 100))])
    masker = Masker(secrets)
    with soon():
        shown = masker.feed(b"<" + b"a" * 99_000 + b"." * secrets.longest + b">") + masker.finish()
    assert shown.replace(b"*", b"").replace(b".", b"") == b"<>"


@few
@given(st.lists(st.tuples(st.sampled_from([spool.STDOUT, spool.STDERR]), st.binary(min_size=1))), st.binary())
@example([], b"\x36\0\0\0\1x")
def test_a_spool_gives_its_frames_whatever_follows_them(tmp_path, frames, garbage):
    (tmp_path / spool.NAME).unlink(missing_ok=True)
    writer = spool.SpoolWriter(str(tmp_path), 2**20)
    for frame in frames:
        writer.write(*frame)
    writer.close()
    with open(tmp_path / spool.NAME, "ab") as file:
        file.write(garbage)
    found = list(spool.SpoolReader(str(tmp_path)).read())
    assert found[: len(frames)] == frames and {kind for kind, _ in found} <= {spool.STDOUT, spool.STDERR, spool.GAP}


@few
@given(
    made_of(
        *("<testcase name='a' time='1,5'/>", "<testcase>", "</testcase>", "<failure>", "</failure>", "&#27;", "&", "<"),
        start=("<testsuite>", "<?xml version='1.0' encoding='hex'?>", "\ufeff<testsuite>"),
    )
)
def test_junit(tmp_path, text):
    (tmp_path / "report").write_text(f"{text}</testsuite>")
    with soon(Invalid):
        assert len(list(read_cases(str(tmp_path / "report"), Secrets([])))) == text.count("<testcase")


@few
@given(
    made_of("\nFROM ", "\nARG A=", "\nCOPY --from=", "$A", "${A:-b}", " AS s", "\\\n", "#", start=("FROM a", "ARG A=a"))
)
@example("ARG A=a\n" + "ARG A=$A$A\n" * 30 + "FROM $A")
@example("#a=b" + " " * 100_000 + "b")
@example("FROM a AS b\n" * 30_000)
@example("FROM a\nCOPY " + "--a " * 200_000)
def test_dockerfiles(text):
    async def resolve(name):
        return "pinned"

    with soon(Invalid, TooLarge):
        lines = asyncio.run(pin_images(text, {}, resolve, "ref")).split("\n")
        assert {line.split()[1].lower() for line in lines if line.startswith("FROM")} <= {"pinned", "s"}


@few
@given(made_of("a", "/", ".", ":", "5", "-", "@sha256:" + "0" * 64, start=("a", "host.test/a", "localhost:")))
def test_image_references(name):
    try:
        reference = Reference.parse(name)
    except Invalid:
        return
    assert Reference.parse(str(reference)) == reference


@few
@given(
    made_of("a", "/", ":", "@", "22", "-", "%2e", start=("https://host.test", "git@host.test:", "ssh://[::1]", "/")),
    made_of("../", "./", "a", "@", ":", "-"),
)
def test_git_addresses(url, relative):
    with soon(Invalid):
        address = Address.parse(url)
        assert not str(address).startswith("-") and address.join(relative).site == address.site


@few
@given(made_of("\r", "1", "-", "size ", start=("", "size 1")), st.text("0af", min_size=63, max_size=64))
def test_lfs_pointers(end, oid):
    data = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\n{end}".encode()
    pointer = read_pointer(data)
    assert looks_like_pointer(data) and (pointer is None or (pointer.oid, str(pointer.size)) == (oid, end.split()[1]))


@settings(max_examples=15)
@given(
    made_of("\nurl = ../a", "\npath = lib", "\nupdate = none", '"', "\\", "[", start=('[submodule "a"]\npath=lib\n',))
)
def test_gitmodules(tmp_path, text):
    repo = pygit2.init_repository(tmp_path, bare=True)
    tree = repo.TreeBuilder()
    tree.insert(".gitmodules", repo.create_blob(text.encode()), pygit2.enums.FileMode.BLOB)
    tree.insert("lib", "1" * 40, pygit2.enums.FileMode.COMMIT)
    with soon(Invalid):
        found = find_links(repo, str(tree.write()), [".gitmodules", "lib"], submodules=True).submodules
        assert all(module.path == "lib" and module.url.startswith("../a") for module in found)


@few
@given(st.integers(0, 1100), st.binary(max_size=3))
@example(0, b"")
def test_a_backup_that_is_wrong_under_a_right_checksum(tmp_path, length, more):
    header = tarfile.TarInfo("member")
    header.size = 400
    data = (header.tobuf() + bytes(1024))[:length] + more
    (tmp_path / "backup").write_bytes(data + hashlib.sha256(data).digest())
    with soon(Invalid), open_checked(tmp_path / "backup") as reader:
        assert len(reader.open("member").read()) == 400
