import hashlib
import os
import random
import stat
import subprocess
import sys

import pytest
import zstandard

from ci_service.errors import TooLarge
from ci_service.workspaces.disk import Owner, all_paths
from ci_service.workspaces.layers.overlay import OPAQUE, is_opaque
from ci_service.workspaces.sharing.packing import EXTENT, HEAD, MAGIC, Kind, pack
from ci_service.workspaces.sharing.unpacking import Damaged, unpack
from tests.support.users import as_ordinary_user

ROOM = 2**30
NAMES = [b"a", b"b c", "é".encode(), b"\xff\xfe", b"new\nline", b"...", b".wh.x", b"-", b"n" * 255]


def grow(root, seed, count=25):
    chance, folders, files = random.Random(seed), [os.fsencode(root)], []
    root.mkdir()
    for _ in range(count):
        path, kind = chance.choice(folders) + b"/" + chance.choice(NAMES), chance.randrange(9)
        if os.path.lexists(path):
            continue
        if kind < 2:
            os.mkdir(path)
            folders.append(path)
            if kind:
                os.setxattr(path, OPAQUE, b"y")
        elif kind == 2:
            os.symlink(chance.choice([b"/etc/passwd", b"../..", b"\xff"]), path)
        elif kind == 3:
            os.mknod(path, chance.choice([stat.S_IFCHR, stat.S_IFIFO, stat.S_IFSOCK]), 0)
        elif kind == 4 and files:
            os.link(chance.choice(files), path)
        else:
            with open(path, "wb") as file:
                for _ in range(chance.randrange(3)):
                    file.seek(chance.choice([0, 100_000]), os.SEEK_CUR)
                    file.write(chance.randbytes(chance.choice([1, 5000, 5000, 1_100_000])))
                file.truncate(file.tell() + chance.choice([0, 70_000]))
            os.chmod(path, chance.choice([0o644, 0o755, 0o444, 0]))
            files.append(path)
    for path in folders[1:]:
        os.chmod(path, chance.choice([0o755, 0o555, 0o700, 0o1777]))
    for path in all_paths(root):
        os.utime(path, ns=(0, chance.randrange(-(10**18), 4 * 10**18)), follow_symlinks=False)


def described(root):
    found, first_names = {}, {}
    for path in sorted(all_paths(root)):
        status, name, content = os.lstat(path), path.removeprefix(str(root)), is_opaque(path)
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            os.chmod(path, 0o400)
            with open(path, "rb") as file:
                content = hashlib.file_digest(file, "sha256").digest(), first_names.setdefault(status.st_ino, name)
            os.chmod(path, status.st_mode)
        found[name] = status.st_mode, status.st_mtime_ns, status.st_rdev, content
    return found


def sealed(records):
    body = zstandard.compress(records)
    return MAGIC + hashlib.sha256(body).digest() + body


def record(kind, path, target=b"", mode=0o755, data=b""):
    head = HEAD.pack(kind, mode, 0, 0, len(data), len(path), len(target)) + path + target
    return head + ((EXTENT.pack(0, len(data)) + data if data else b"") + bytes(EXTENT.size)) * (kind == Kind.FILE)


def unpack_bytes(folder, data, room=ROOM):
    (folder / "archive").write_bytes(data)
    unpack(folder / "archive", folder / "out", Owner(None), room)


@pytest.mark.parametrize("seed", range(12))
def test_a_folder_comes_back_as_it_was(folder, seed):
    grow(folder / "in", seed)
    pack(folder / "in", folder / "archive")
    unpack(folder / "archive", folder / "out", owner := Owner.of_commands(61803), ROOM)
    assert described(folder / "out") == described(folder / "in")
    assert {os.lstat(path).st_uid for path in all_paths(folder / "out")} == {owner.uid or os.geteuid()}


def test_an_ordinary_user_takes_and_gives_the_same_folder(folder):
    grow(folder / "in", 1, count=100)
    pack(folder / "in", folder / "first")
    script = """if True:
        import sys, pathlib
        from ci_service.workspaces import disk
        from ci_service.workspaces.sharing import packing
        from ci_service.workspaces.sharing import unpacking
        folder = pathlib.Path(sys.argv[1])
        unpacking.unpack(folder / "first", folder / "theirs", disk.Owner(None), 2**30)
        packing.pack(folder / "theirs", folder / "second")
    """
    subprocess.run(
        [*(as_ordinary_user(folder) if os.geteuid() == 0 else ()), sys.executable, "-c", script, folder], check=True
    )
    unpack(folder / "second", folder / "out", Owner(None), ROOM)
    assert stat.S_IFREG in [mode for mode, *_ in described(folder / "in").values()]
    assert described(folder / "out") == described(folder / "theirs") == described(folder / "in")


def test_holes_take_no_room_and_set_id_bits_are_dropped(folder):
    (folder / "in").mkdir()
    with open(folder / "in/sparse", "wb") as file:
        file.seek(2**36)
        file.write(b"end")
    os.chmod(folder / "in/sparse", 0o6755)
    pack(folder / "in", folder / "archive")
    unpack(folder / "archive", folder / "out", Owner(None), 100_000)
    status = (folder / "out/sparse").stat()
    assert (status.st_size, stat.S_IMODE(status.st_mode)) == (2**36 + 3, 0o755) and status.st_blocks < 100


def test_a_damaged_or_cut_archive_leaves_nothing(folder):
    grow(folder / "in", 3)
    pack(folder / "in", folder / "archive")
    whole, chance = (folder / "archive").read_bytes(), random.Random(0)
    for at in [0, 9, len(whole) - 1, *(chance.randrange(len(whole)) for _ in range(15))]:
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            with pytest.raises(Damaged):
                unpack_bytes(folder, data)
    assert sorted(os.listdir(folder)) == ["archive", "in"]


def test_wrong_records_under_a_right_checksum_leave_nothing(folder):
    (folder / "outside").write_text("untouched")
    top, end, here = record(Kind.FOLDER, b"."), bytes(HEAD.size), os.fsencode(folder)
    for records in [
        record(Kind.FILE, b"./../escaped") + end,
        record(Kind.FILE, here + b"/escaped") + end,
        record(Kind.FOLDER, b"./..") + end,
        record(Kind.SYMLINK, b"./link", here) + record(Kind.FILE, b"./link/escaped") + end,
        record(Kind.SYMLINK, b"./link", here + b"/outside") + record(Kind.FILE, b"./link", data=b"x") + end,
        record(Kind.HARD_LINK, b"./link", b"../outside") + end,
        record(Kind.FILE, b"./a\0b") + end,
        record(99, b"./device") + end,
        HEAD.pack(Kind.FILE, 0, 0, 0, 2**62, 3, 0) + b"./a" + bytes(EXTENT.size),
        record(Kind.FILE, b"./file", data=b"no end"),
    ]:
        with pytest.raises(Damaged):
            unpack_bytes(folder, sealed(top + records))
    with pytest.raises(TooLarge):
        unpack_bytes(folder, sealed(top + record(Kind.FILE, b"./big", data=bytes(500_000)) + end), room=400_000)
    assert sorted(os.listdir(folder)) == ["archive", "outside"] and (folder / "outside").read_text() == "untouched"
