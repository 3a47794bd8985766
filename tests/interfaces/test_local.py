"""`dynwf run`, `check` and `shell`, in a checkout and with no service."""

import json
import os
import select
import signal
import subprocess

import psutil
import pytest

from ci_service.local.mistakes import find_mistakes
from tests.interfaces.test_docs import PIPELINES, ROOT
from tests.support.forking import ForkedCommand
from tests.support.processes import children
from tests.support.projects import pipeline
from tests.support.services import DYNWF, clean_env
from tests.support.waiting import wait_for


class Laptop:
    def __init__(self, folder, body, files=None):
        self.root = folder / "my prøject"
        self.env = clean_env(XDG_CACHE_HOME=str(folder / "cache"), GIT_CONFIG_GLOBAL="/dev/null")
        self.write({".dynwf/ci.py": pipeline(body), **(files or {})})
        self.git("init", "--initial-branch=main")

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(text.encode())

    def git(self, *arguments, at="."):
        argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *arguments]
        subprocess.run(argv, cwd=self.root / at, env=self.env, check=True, capture_output=True)

    def commit(self, at="."):
        self.git("add", "--all", at=at)
        self.git("commit", "--message=All", at=at)

    def start(self, *arguments, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([DYNWF, *arguments], cwd=self.root, env=self.env, **streams | options)

    def dynwf(self, *arguments, at=".", env=None, input="", code=0):
        process = ForkedCommand(arguments, self.env | (env or {}), self.root / at, input, join_stderr=True)
        printed = process.communicate()[0]
        assert process.returncode == code, printed
        return printed

    def contents(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


def test_it_runs_the_working_tree_keeps_its_caches_and_changes_nothing(folder):
    body = """
        await step.run("install", ws, "cp lock installed", inputs=["lock"])
        await step.run("look", ws, "echo $(ls -A) $(cat edited library/file); git describe --tags; rm edited")
        print(change.trigger, change.branch, change.pr and [change.changed("edited"), change.changed("lock")])
    """
    files = {"lock": "1", "edited": "old", "gone": "", ".gitignore": "ignored", "library/file": "old"}
    laptop = Laptop(folder, body, files)
    laptop.git("init", at="library")
    laptop.commit(at="library")
    laptop.git("submodule", "add", "./library", "library")
    laptop.commit()
    laptop.git("tag", "v1")
    laptop.git("checkout", "-b", "größe")
    laptop.write({"edited": "new", "library/file": "inner", "untracked": "", "ignored": "", ".env": "KEY=value"})
    (laptop.root / "gone").unlink()
    before = laptop.contents()
    first = laptop.dynwf("run", "--event", "pull_request", at=".dynwf")
    assert ".dynwf .git .gitignore .gitmodules edited installed library lock untracked newinner\n" in first
    assert first.endswith("The run is complete.\n")
    assert "| v1-1-g" in first and "pull_request None [True, False]" in first and "\x1b" not in first
    events = list(map(json.loads, laptop.dynwf("run", "--event", "pull_request", "--json").splitlines()))
    assert (
        any(event.get("cached") for event in events) and {"event": "run", "status": "complete", "error": None} in events
    )
    assert laptop.contents() == before


def test_it_asks_before_a_deploy_and_stores_no_secret(folder):
    body = """
        await step.wait_for_event("go", type="go")
        plan = Environment("production", "2 to add")
        await step.run("deploy", ws, "echo ${#FILED} ${#SET} $SET ${OTHER-unset}", secrets=["FILED", "SET"], environment=plan)
    """
    laptop = Laptop(folder, body, {".env": '\ufeffFILED="from $a fïle"\r\nSET=overruled\r\n'})
    options = {"env": {"SET": "from-the-shell", "OTHER": "x"}}
    printed = laptop.dynwf("run", "--send", "go", input="y\n", **options)
    assert "2 to add" in printed and "| 12 14 *** unset\n" in printed
    assert "It really runs. [y/N] \n" in printed and "waiting" not in printed.partition("[y/N]")[2].partition("|")[0]
    assert "pass --approve" in laptop.dynwf("run", "--send", "go={}", code=1, **options)
    laptop.write({".env": ""})
    assert "the secret FILED is not set" in laptop.dynwf("run", "--send", "go", "--approve", code=1, **options)
    for path in (folder / "cache").rglob("dynwf.db*"):
        assert b"from-the-shell" not in path.read_bytes()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing_running(folder, ending):
    laptop = Laptop(folder, 'await step.run("slow", ws, "sleep 600 & sleep 600")')
    with laptop.start("run") as process:
        wait_for(lambda: len(children(process.pid, lambda child: child.name() == "sleep")) == 2)
        started = psutil.Process(process.pid).children(recursive=True)
        if ending == signal.SIGINT:
            assert "another `dynwf run`" in laptop.dynwf("run", code=1)
        process.send_signal(ending)
        assert process.wait() == (130 if ending == signal.SIGINT else -9)
    if ending == signal.SIGKILL:
        laptop.write({".dynwf/ci.py": pipeline("pass")})
        assert "slow" not in laptop.dynwf("run")
    assert not psutil.wait_procs(started, timeout=5)[1]


FAILS = """
    await asyncio.gather(step.run("build", ws, "mkdir out; echo built > out/file"), step.run("other", ws, "true"))
    asyncio.create_task(step.run("beside", ws, "touch beside"))
    await step.run("test", ws, "echo half > core; exit 3", cwd="out", env={"MODE": "fast"}, secrets=["KEY"])
"""
LOOK = "echo $(cat file core) $(ls ..) $MODE ${KEY-unset}; touch mark; exit 7"


def test_a_shell_on_a_terminal_has_the_failed_steps_files(folder):
    laptop = Laptop(folder, FAILS)
    assert "`dynwf shell` opens" in laptop.dynwf("run", code=1, env={"KEY": "the-value"})
    ours, theirs = os.openpty()
    with laptop.start("shell", stdin=theirs, stdout=theirs) as process, open(ours, "r+b", 0) as terminal:
        os.close(theirs)

        def read_until(text, seen=b""):
            while text not in seen:
                assert select.select([terminal], [], [], 30)[0], seen
                seen += terminal.read(1000)
            return seen

        assert b"job control" not in read_until(b"dynwf:/ci/workspace/out$ ")
        terminal.write(b"sleep 600\r")
        wait_for(lambda: children(process.pid, lambda child: child.name() == "sleep"))
        terminal.write(b"\x03")
        read_until(b"$ ")
        terminal.write(f"{LOOK}\r".encode())
        read_until(b"built half out fast unset")
        assert process.wait() == 7


def test_a_shell_opens_beside_a_running_service_and_keeps_nothing(service, folder):
    project = service.project(FAILS)
    project.secret("KEY", "the-value")
    run, laptop = project.push(), Laptop(folder, "pass")
    run.error()
    where = ("--data", service.data)
    assert laptop.dynwf("shell", run.id[-8:], "test", *where, "-c", LOOK, code=7) == "built half out fast unset\n"
    assert laptop.dynwf("shell", run.id, "build", *where, "-c", "ls out") == "file\n"
    assert "choose from: build, other" in laptop.dynwf("shell", run.id, "tset", *where, code=1)
    assert list((service.data / "work/shells").iterdir()) == []


def test_check_reports_mistakes_by_line(folder):
    laptop = Laptop(folder, "pass")
    source = pipeline('if change.tag:\n    await step.sleep("nap", "5 parsecs")', "schedules = {'a': 'often'}")
    laptop.write({".dynwf/ci.py": "\ufeff" + source.replace("\n", "\r\n"), ".dynwf/lib/broken.py": "\n\ndef f(:"})
    found = json.loads(laptop.dynwf("check", "--json", code=1))
    assert [(item["file"], item["line"]) for item in found] == [
        (".dynwf/ci.py", 7),
        (".dynwf/ci.py", 8),
        (".dynwf/lib/broken.py", 3),
    ]
    assert "looks right" in laptop.dynwf("check", ROOT / "repo_fixtures/python_project/.dynwf/ci.py")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('await step.run("a", 1, "make", secret=["A"])', "no option 'secret'"),
        ('await step.run("a", "make")', "missing a required argument: 'command'"),
        ('await step.wait_for_event("a")', "'type'"),
        ('await step.wait("a")', "there is no step.wait"),
        ('step.sleep("a", 1)', "never awaited"),
        ('await step.do("a", self.env.storage.get("k"))', "outside a step"),
        ("await asyncio.sleep(5)", "use step.sleep"),
        ('await step.run("a", 1, "echo a=1 >> $GITHUB_OUTPUT")', "only GitHub Actions has $GITHUB_OUTPUT"),
        ('await step.run("a", 1, "make", env={"A": "${{ matrix.os }}"})', "has ${{ matrix.os }}"),
        ("return chnage", "undefined name 'chnage'"),
    ],
)
def test_a_mistake_on_a_path_that_no_run_has_taken_is_found(line, words):
    [mistake] = find_mistakes("ci.py", pipeline(line).replace("import *", "import WorkflowEntrypoint").encode())
    assert mistake.line == 6 and words in mistake.message


def test_no_mistake_is_found_in_the_examples():
    fixtures = [path.read_text() for path in ROOT.glob("repo_fixtures/*/.dynwf/*.py")]
    assert fixtures and not [m for source in (*PIPELINES, *fixtures) for m in find_mistakes("ci.py", source.encode())]


def test_a_file_and_a_folder_can_change_places_and_a_staged_secret_stays_out(folder):
    body = """await step.run("look", ws, "echo $(cat file/inner folder linked/inner .env) $(ls)")"""
    laptop = Laptop(folder, body, {"file": "", "folder/inner": "", "linked/inner": "", ".env": "KEY=example"})
    laptop.commit()
    laptop.git("rm", "-r", "file", "folder", "linked")
    laptop.git("reset")
    laptop.write({"file/inner": "1 ", "folder": "2 ", ".env": "KEY=real", "keys": "OTHER=real"})
    (laptop.root / "linked").symlink_to("file")
    laptop.git("add", ".env", "keys")
    assert "| 1 2 1 KEY=example file folder linked\n" in laptop.dynwf("run", "--env-file", "keys")
    (laptop.root / ".env").write_bytes("KEY=größe".encode("utf-16"))
    assert ".env cannot be read: it is not UTF-8" in laptop.dynwf("run", code=1)


def test_every_push_has_changed_everything_and_a_manual_run_takes_inputs(folder):
    laptop = Laptop(folder, "pass")
    body = 'print(change.trigger, change.default_branch, change.changed("src"), change.inputs)'
    laptop.write({".dynwf/ci.py": pipeline(body, "inputs = {'count': 1}")})
    laptop.commit()
    for _ in range(2):
        assert "push main True" in laptop.dynwf("run")
    assert "manual main True {'count': 3}" in laptop.dynwf("run", "-i", "count=3")
    assert "takes no --input" in laptop.dynwf("run", "--event", "push", "-i", "count=3", code=2)


@pytest.mark.parametrize(
    "line", ['return [step.strip() for step in ("a ", "b")]', "def build_images(): pass\nbuild_images()"]
)
def test_a_name_that_only_looks_like_the_sdks_is_no_mistake(line):
    assert not find_mistakes("ci.py", pipeline(line).encode())
