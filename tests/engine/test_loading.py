"""Loading `.dynwf/ci.py`, and what a bad one can and cannot do."""

import pytest

from tests.support.projects import pipeline
from tests.support.waiting import wait_for


def _final_status(service, project):
    return wait_for(lambda: [s for s in service.github.statuses_of(project.name) if s["state"] != "pending"])[-1]


def test_a_commit_with_no_pipeline_is_skipped(service):
    project = service.project(files={"README": "nothing here"})
    state = project.push().until("complete")
    assert state["skipped"] is True and state["output"]["skipped"] is True and state["steps"] == []
    assert _final_status(service, project)["description"] == "Skipped: this commit has no .dynwf/ci.py"


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"ci.py": "x = 1\ndef broken(:\n"}, ".dynwf/ci.py:2: SyntaxError: "),
        ({"ci.py": "x = 1\n"}, ".dynwf/ci.py:1: there is no `class CIPipeline(WorkflowEntrypoint)`"),
        ({"ci.py": "\nclass CIPipeline: pass\n"}, ".dynwf/ci.py:2: CIPipeline must extend dynwf.WorkflowEntrypoint"),
        ({"ci.py": pipeline("pass").replace("async ", "")}, ".dynwf/ci.py:4: `run` must be `async def`"),
        ({"ci.py": pipeline("pass").replace("def run", "def go")}, ".dynwf/ci.py:3: CIPipeline has no `async def run"),
        ({"ci.py": "\n\nimport requests\n"}, ".dynwf/ci.py:3: ModuleNotFoundError: No module named 'requests'"),
        ({"ci.py": pipeline("\n\nchange.nothing")}, ".dynwf/ci.py:6: AttributeError: "),
        ({"ci.py": "import other\n", "other.py": "\n1 / 0\n"}, ".dynwf/other.py:2: ZeroDivisionError: "),
        ({"ci.py": b"x = '\xff'\n"}, ".dynwf/ci.py:1: SyntaxError: "),
        ({"ci.py": pipeline("raise SystemExit(0)")}, ".dynwf/ci.py:6: SystemExit: 0"),
        ({"ci.py": pipeline("import os; os._exit(0)")}, ".dynwf/ci.py: the workflow's process exited"),
        ({"ci.py": pipeline("hog = [bytes(2**20) for _ in range(1000)]")}, ".dynwf/ci.py:6: MemoryError: the workflow"),
        ({"ci.py": "#" * (2**21 + 1)}, "the Python files in .dynwf/ are over the limit"),
    ],
)
def test_a_bad_pipeline_ends_errored_and_says_where_on_the_commit(service, files, error):
    project = service.project(files={f".dynwf/{name}": text for name, text in files.items()})
    run = project.push()
    assert run.error().startswith(error)
    assert "_isolate" not in run.log()
    status = _final_status(service, project)
    assert (status["state"], status["sha"]) == ("error", project.sha) and status["description"].startswith(error)


@pytest.mark.parametrize(
    "saved",
    [lambda text: text.encode("utf-8-sig"), lambda text: text.replace("\n", "\r\n").encode()],
    ids=["bom", "crlf"],
)
def test_a_pipeline_loads_as_people_save_it(service, saved):
    source = pipeline('from lib.names import NAME\nreturn (await step.run(NAME, ws, """echo é\necho 2""")).stdout')
    files = {".dynwf/ci.py": saved(source), ".dynwf/lib/names.py": saved('NAME = "größe"\n')}
    run = service.project(files=files).push()
    assert run.output() == "é\n2\n" and run.log("größe") == "é\n2\n"


def test_the_standard_library_is_there(service):
    run = service.run("""
        import csv, decimal, hashlib, logging, pathlib, tomllib, zlib, zoneinfo
        logging.warning("logged")
        return [tomllib.loads("a = 1"), hashlib.sha256(b"").hexdigest()[:4], str(decimal.Decimal("1.10"))]
    """)
    assert run.output() == [{"a": 1}, "e3b0", "1.10"] and "logged" in run.log()


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("while True: pass", ".dynwf/ci.py:6: the workflow used 0.5 seconds of CPU"),
        ("sum(range(10**13))", ".dynwf/ci.py: the workflow used 0.5 seconds of CPU"),
        ("import threading; threading.Event().wait()", ".dynwf/ci.py:6: the workflow blocked"),
        ("while True: print('x' * 1000)", "the workflow printed over 100000 bytes"),
    ],
)
def test_a_runaway_pipeline_hurts_only_its_own_run(start, body, error):
    service = start(isolate_cpu_seconds=0.5, max_log_bytes=100_000)
    runaway = service.run(body)
    assert service.run("return 1").output() == 1
    assert runaway.error().startswith(error)


@pytest.mark.parametrize(
    "message",
    [
        "b'not json\\n'",
        "b'x' * 2**22",
        """b'{"op": "cancel", "step": 99}\\n'""",
        """b'{"op": "end", "value": ' + b'[' * 100000 + b']' * 100000 + b'}\\n'""",
        """b'{"op": "call", "name": "a", "count": 1, "after": [], "plan": {"kind": "sleep", "seconds": -1}}\\n'""",
    ],
)
def test_a_broken_message_from_an_isolate_ends_only_its_run(service, message):
    run = service.run(f"""
        import gc
        channel = next(thing for thing in gc.get_objects() if type(thing).__name__ == "Channel")
        with open(channel._descriptor, "wb", closefd=False) as line:
            line.write({message})
        await step.sleep("nap", "1 day")
    """)
    assert "the workflow's process" in run.error()
    assert service.run("return 1").output() == 1
