"""A step sees the files of exactly the steps that it awaited."""

import textwrap

import pytest

from tests.support.waiting import wait_for

LIST = "find . -path ./.git -prune -o -path ./.dynwf -prune -o -type f -print | sort | xargs"
SEES = f"""
async def sees():
    return (await step.run("look", ws, {LIST!r})).stdout.replace("./", "").strip()
def make(name, then="true"):
    return step.run(name, ws, f"touch {{name}}; {{then}}")
"""


def _seen(service, body, files=None):
    return service.run(SEES + textwrap.dedent(body), files).output()


def test_matrix_cells_that_write_the_same_path_each_read_their_own(either_user):
    run = either_user.run("""
        async def cell(version, delay):
            await step.run("write", ws, f"sleep {delay}; echo {version} > out; echo {version} > ~/out")
            await step.sleep("let the other write", 0.2)
            return (await step.run("read", ws, "cat out ~/out")).stdout
        cells = await asyncio.gather(cell("a", 0), cell("b", 0.1))
        return [*cells, (await step.run("joined", ws, "cat out")).stdout]
    """)
    assert run.output() == ["a\na\n", "b\nb\n", "b\n"]
    assert run.step("joined")["conflicts"] == ["out", "~/out"]


@pytest.mark.parametrize(
    ("body", "seen"),
    [
        ('await make("a")\nawait make("b")', "a b"),
        ('asyncio.create_task(make("a"))\nawait step.sleep("z", 0.2)', ""),
        (
            'both = asyncio.gather(make("a"), make("b"))\nawait step.sleep("z", 0.2)\nreturn (await sees(), await both)[0]',
            "",
        ),
        ('task = asyncio.create_task(make("a"))\nawait step.sleep("z", 0.2)\nawait task', "a"),
        ('await asyncio.gather(make("a"), asyncio.gather(make("b"), make("c")))', "a b c"),
        ('await asyncio.shield(make("a"))', "a"),
        ('await step.all(a=make("a"), b=make("b"))', "a b"),
        ('for done in asyncio.as_completed([make("a"), make("b")]): await done', "a b"),
        (
            'await asyncio.wait(map(asyncio.create_task, [make("a"), make("b", "sleep 1")]), return_when="FIRST_COMPLETED")',
            "a",
        ),
        ('async with asyncio.TaskGroup() as group:\n  group.create_task(make("a"))\n  await step.sleep("z", 0.2)', "a"),
        (
            'async with asyncio.TaskGroup() as group:\n  group.create_task(make("a"))\n  await step.sleep("z", 0.2)\n  return await sees()',
            "",
        ),
        ('try: await make("a", "false")\nexcept CommandFailed: pass', ""),
        ('try: await asyncio.gather(make("a"), make("b", "sleep 0.2; false"))\nexcept CommandFailed: pass', ""),
        ('await step.run("a", ws, "touch a; false", check=False)', "a"),
        ('await make("a", "touch /tmp/t")\nawait make("b", "test ! -e /tmp/t; rm a")', "b"),
        ('await make("a")\nawait step.sleep("z", 0.4)', "a"),
        (
            'other = await step.do("fork", lambda: self.env.artifacts.fork(change.repo, sha=change.sha))\nawait step.run("a", other, "touch a")',
            "",
        ),
    ],
)
def test_what_a_step_sees(service, body, seen):
    assert _seen(service, body + "\nreturn await sees()") == seen


def test_a_semaphore_passes_no_files_on(service):
    body = """
        one_at_a_time = asyncio.Semaphore(1)
        async def cell(name):
            async with one_at_a_time:
                await make(name)
                return await sees()
        return await asyncio.gather(cell("a"), cell("b"))
    """
    assert _seen(service, body) == ["a", "b"]


def test_branches_merge_in_the_order_that_they_were_started(service):
    run = service.run("""
        async def first():
            await step.run("slow", ws, "sleep 0.3")
            await step.run("first", ws, "echo first > out; echo same > agreed")
        await asyncio.gather(first(), step.run("second", ws, "echo second > out; echo same > agreed"))
        return (await step.run("joined", ws, "cat out")).stdout
    """)
    assert run.output() == "second\n"
    assert run.step("joined")["conflicts"] == ["out"]


def test_a_retry_starts_clean_and_sees_its_own_earlier_commands(service):
    run = service.run("""
        async def flaky(context):
            await run_in_sandbox(ws, f"test ! -e out; echo {context.attempt} > out")
            result = await run_in_sandbox(ws, "cat out")
            assert context.attempt == 2
            return result.stdout
        return await step.do("flaky", flaky, retries=Retry(1, delay=0))
    """)
    assert run.output() == "2\n"


def test_a_folder_renamed_into_place_does_not_hide_a_siblings(either_user):
    body = """
        await asyncio.gather(*(step.run(n, ws, f"mkdir t; touch t/{n}; mv t target") for n in "ab"))
        return await sees()
    """
    assert _seen(either_user, body) == "target/a target/b"


def test_a_replaced_folder_hides_what_it_replaced(either_user):
    body = """
        await step.run("a", ws, "rm -r dist; mkdir dist; touch dist/new")
        return await sees()
    """
    assert _seen(either_user, body, {"dist/old": ""}) == "dist/new"


@pytest.mark.parametrize("harmless", ["chmod -R u+w .", "exec 3<>src/file", "touch src/file", "echo old > src/file"])
def test_an_unchanged_copy_does_not_undo_a_siblings_edit(either_user, harmless):
    body = f"""
        await asyncio.gather(step.run("edit", ws, "echo new > src/file"), step.run("harmless", ws, {harmless!r}))
        return (await step.run("joined", ws, "cat src/file")).stdout
    """
    run = either_user.run(body, {"src/file": "old\n"})
    assert run.output() == "new\n" and run.step("joined")["conflicts"] == []


def test_a_touch_of_a_file_in_a_folded_layer_is_kept_and_yields_to_an_edit(service):
    body = """
        for n in range(33):
            await step.run("write", ws, f"echo old > {n}")
        await asyncio.gather(step.run("edit", ws, "echo new > 1"), step.run("touch", ws, "touch -d @2000000000 1 2"))
        return (await step.run("joined", ws, "cat 1; stat -c %Y 2")).stdout
    """
    assert service.run(body).output() == "new\n2000000000\n"


def test_a_touch_is_kept(service):
    body = 'await step.run("a", ws, "touch -d @2000000000 file")\nreturn (await step.run("b", ws, "stat -c %Y file")).stdout'
    assert service.run(body, {"file": "x"}).output() == "2000000000\n"


def test_many_layers_show_the_same_files_as_few(either_user):
    body = """
        await step.run("first", ws, "rm gone; rm -r dir; mkdir dir; ln -s 0 link; mkdir -m 555 locked")
        for n in range(100):
            await step.run("next", ws, f"touch dir/{n}; rm -f dir/{n - 2}; echo {n} >> count")
        check = "wc -l < count; readlink link; stat -c %a locked"
        return [await sees(), (await step.run("check", ws, check)).stdout.split()]
    """
    assert _seen(either_user, body, {"gone": "", "dir/old": ""}) == ["count dir/98 dir/99", ["100", "0", "555"]]


def test_awkward_files_are_kept_and_scratch_space_is_removed(either_user):
    run = either_user.run("""
        await step.run("a", ws, "mkdir -p ro/in /tmp/no; echo x > ro/in/f; echo y > $'\\\\xff'; mkfifo pipe; touch hidden; chmod 0 hidden /tmp/no; chmod -R a-w ro; ln $'\\\\xff' ~/hard")
        return (await step.run("b", ws, "cat ro/in/f ~/hard; stat -c %a ro/in hidden; stat -c %h ~/hard; test -p pipe")).stdout.split()
    """)
    assert run.output() == ["x", "y", "555", "0", "2"]
    wait_for(lambda: not [*either_user.data.glob("work/commands/*"), *either_user.data.glob("work/scratch/*")])


def test_a_file_deleted_before_many_layers_stays_deleted(service):
    run = service.run("""
        await step.run("make", ws, "mkdir out; touch out/a out/b")
        await step.run("remove", ws, "rm out/a")
        for n in range(34):
            await step.run("next", ws, f"touch {n}")
        return (await step.run("list", ws, "ls out; cp -r out /tmp")).stdout
    """)
    assert run.output() == "b\n"


def test_a_later_join_keeps_an_order_that_was_settled(service):
    run = service.run("""
        a, b = (asyncio.create_task(step.run(name, ws, f"echo {name} > f")) for name in "ab")
        async def after(*tasks):
            await asyncio.gather(*tasks)
            await step.run("next", ws, "touch $RANDOM")
        await asyncio.gather(after(b), after(a, b), after(b))
        return (await step.run("read", ws, "cat f")).stdout
    """)
    assert run.output() == "b\n"


def test_a_join_keeps_a_branchs_own_newer_time(service):
    run = service.run("""
        async def branch():
            await step.run("write", ws, "echo same > out")
            await step.run("again", ws, "touch -d @2000000000 out")
        await asyncio.gather(branch(), step.run("other", ws, "touch other"))
        return (await step.run("read", ws, "stat -c %Y out")).stdout
    """)
    assert run.output() == "2000000000\n"


def test_looking_at_git_does_not_undo_a_siblings_commit(service):
    body = """
        commit = "echo 2 > v; git -c user.name=a -c user.email=a@b commit -qam bump"
        await asyncio.gather(step.run("commit", ws, commit), step.run("look", ws, "touch -d @1500000000 w; git status"))
        return (await step.run("status", ws, "git status --porcelain")).stdout
    """
    assert service.run(body, {"v": "1", "w": ""}).output() == ""


def test_one_steps_parallel_commands_merge_in_the_order_that_they_were_started(service):
    run = service.run("""
        scripts = ["sleep 0.3; echo first > f", "echo second > f"]
        await step.do("both", lambda: asyncio.gather(*(run_in_sandbox(ws, script) for script in scripts)))
        return await step.run("read", ws, "cat f")
    """)
    assert run.output()["stdout"] == "second\n"


def test_a_plain_copy_can_rename_folders_and_still_merges(either_user):
    body = """
        await step.run("make", ws, "mkdir -p made/deep; touch made/deep/x")
        rename = "git mv tracked moved; python3 -c 'import os; os.rename(\\"made\\", \\"renamed\\")'; rm gone"
        await asyncio.gather(step.run("edit", ws, "echo new > kept; touch sibling"), step.run("rename", ws, rename, copy=True))
        return [await sees(), (await step.run("read", ws, "cat kept")).stdout]
    """
    files = {"tracked/f": "", "gone": "", "kept": "old\n"}
    assert _seen(either_user, body, files) == ["kept moved/f renamed/deep/x sibling", "new\n"]


def test_a_refused_rename_points_to_the_plain_copy(service):
    run = service.run('await step.run("a", ws, "git mv dir other")', {"dir/f": ""})
    run.error()
    assert "pass copy=True" in run.log("a")


def test_read_file_follows_links_only_inside_and_masks(service):
    project = service.project("""
        await step.run("a", ws, "echo é $KEY > ~/real; ln -s ../home/real in; ln -s /etc/passwd out; ln -s ../../.. up", secrets=["KEY"])
        names = ["in", "~/real", "out", "up/etc/passwd", "../../etc/passwd", "missing"]
        read = await asyncio.gather(*(step.do("read", lambda n=n: read_file(ws, n)) for n in names), return_exceptions=True)
        return [text if isinstance(text, str) else None for text in read]
    """)
    project.secret("KEY", "a-secret")
    assert project.push().output() == ["é ***\n", "é ***\n", None, None, None, None]
