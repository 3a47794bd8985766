"""The paths that differ between two trees are those that libgit2's own diff gives."""

import random

import pygit2
from pygit2.enums import FileMode

from ci_service.workspaces.git.differences import paths_that_differ


def test_random_trees_differ_as_libgit2_says(tmp_path):
    repo, rng = pygit2.init_repository(tmp_path, bare=True), random.Random(0)
    blobs = [repo.create_blob(data) for data in (b"one", b"two")]

    def tree(depth):
        builder = repo.TreeBuilder()
        for name in rng.sample(["a", "a.b", "é c"], rng.randint(1, 3)):
            mode = rng.choice([FileMode.BLOB, FileMode.BLOB_EXECUTABLE, FileMode.LINK, FileMode.COMMIT])
            is_folder = depth and rng.random() < 0.5
            builder.insert(name, *((tree(depth - 1).id, FileMode.TREE) if is_folder else (rng.choice(blobs), mode)))
        return repo[builder.write()]

    trees = [tree(2) for _ in range(12)]
    for old in trees:
        for new in trees:
            assert paths_that_differ(old, new) == sorted({each.new_file.path for each in old.diff_to_tree(new).deltas})
