"""Every feature on a large input, through the webhook, the API, the command line and the pages."""

import random
import sqlite3
from contextlib import closing
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import database
from benchmarks.driving.server import checked
from benchmarks.inputs.cloning import RUN, clone
from benchmarks.inputs.repos import REF
from benchmarks.inputs.workflows import CHAIN, PARKING, PYTHON
from benchmarks.measuring.meter import Meter, expect, metered
from benchmarks.measuring.table import Row
from benchmarks.measuring.waiting import wait_for
from benchmarks.scenarios.pages import signed_in

_API = "/api/v1/runs/RUN"


def features(bench: Bench) -> list[Row]:
    """Each feature on an input far larger than usual. The first lines are of a small run, to compare with."""
    return metered(bench, small, history, big_files, big_values, tests, artifacts, long_run, wide_run, secrets, backlog)


def small(meter: Meter) -> None:
    with meter.serving():
        repo = meter.repo("small", 'await step.run("test", ws, "seq 100 | tee out", artifacts=["out"])')
        run = meter.build("Small: a first push", repo.push())
        meter.get(
            "Small", run, _API, "/runs/RUN", "/", f"/repos/{repo.name}", "/docs", "/api/v1/openapi.json", "/metrics"
        )
        meter.command("Small", run, "show RUN", "watch RUN", "artifacts get RUN", "restart RUN --watch")


def history(meter: Meter) -> None:
    about = "50,000 commits, 5,000 branches and 5,000 tags"
    with meter.serving() as dynwf:
        repo = meter.repo(
            "history",
            'await step.run("describe", ws, "git describe")',
            'await step.run("deploy", ws, "true", environment="production")',
        )
        checked(dynwf.http.put(f"/api/v1/repos/{repo.name}/environments/production", json={"refs": [REF]}))

        def deploy(label: str) -> None:
            push = repo.push()
            with meter(f"{about}: {label}, up to its gate"):
                dynwf.await_gate(run := dynwf.send(push)[1])
            meter.get(f"{about}: {label}", run, "/inbox")
            with meter(f"{about}: {label}, from its approval"):
                dynwf.approve(run)
                dynwf.follow(run)

        repo.grow(commits=10, refs=1)
        dynwf.await_gate(first := dynwf.send(repo.push())[1])
        dynwf.approve(first)
        dynwf.follow(first)
        repo.grow(commits=50_000, refs=5000)
        deploy("the push that brings them")
        deploy("the next push")
        with meter(f"{about}: a manual run, up to its gate"):
            dynwf.await_gate(dynwf.start(repo))
        meter.get(about, "", f"/repos/{repo.name}", f"/api/v1/repos/{repo.name}/inputs")


def big_files(meter: Meter) -> None:
    about, rng = "A binary file of 200 MB", random.Random(0)
    with meter.serving() as dynwf:
        repo = meter.repo(
            "binary",
            'await step.run("copy", ws, "cp model.bin copy.bin", inputs=["model.bin"], artifacts=["copy.bin"])',
            'await step.run("print", ws, "head -c 30M model.bin; echo; head -c 30M model.bin | base64 -w0")',
        )
        meter.build(f"{about}: the first run, which prints 70 MB", repo.add({"model.bin": rng.randbytes(200_000_000)}))
        run = meter.build(f"{about}: the next push", repo.push())
        meter.get(about, run, f"{_API}/artifacts/copy.bin", f"{_API}/artifacts?format=tar")
        meter.get("A log of 70 MB", run, f"{_API}/logs", "/runs/RUN/lines", "/runs/RUN/matches?text=nowhere")
        meter.command("A log of 70 MB", run, "logs RUN", "watch RUN")
        meter.delete("A log of 70 MB", f"/api/v1/runs/{run}")
        meter.delete(about, f"/api/v1/repos/{repo.name}")
        expect("The runs left", checked(dynwf.http.get("/api/v1/runs")).json()["items"], [])


def big_values(meter: Meter) -> None:
    with meter.serving() as dynwf:
        repo = meter.repo("hooked", 'return change.changed("docs/**")')
        meter.build("A small webhook", repo.push())
        paths = [f"packages/package-{n % 1000}/src/components/file-{n}.tsx" for n in range(190_000)]
        meter.build("A webhook of 20 MB", replace(repo.push(), paths=paths))
        meter.build("A push that adds 10,000 files", repo.add(dict.fromkeys(paths[:10_000], b"")))

        about, value = "Values of 1 MB", [{"n": n} for n in range(70_000)]
        source = PYTHON + "        for n in range(20):\n            await step.do('keep', lambda: event.payload)\n"
        source += "        return (await step.wait_for_event('go', type='go')).payload\n"
        with meter("A tenant's source of 1.5 MB"):
            dynwf.tenants.upload(
                "values", source + "".join(f"def f{n}(): return {n}  # {'.' * 120}\n" for n in range(10_000))
            )
        with meter(f"{about}: params and 20 results"):
            dynwf.follow(run := dynwf.tenants.create("values", items=value), "waiting")
        with meter(f"{about}: an event, a replay and an output"):
            dynwf.send_event(run, "go", value)
            dynwf.follow(run)
        meter.get(about, run, _API, "/runs/RUN")
        expect("The output", dynwf.get(run)["output"], value)


def tests(meter: Meter) -> None:
    about = "50,000 tests"
    failure = '<failure message="assert 1 == 2">' + "a line of its traceback\n" * 20 + "</failure>"
    cases = (
        f'<testcase classname="tests.module_{n // 50}" name="test_{n}" time="0.01">{failure * (n % 50 == 0)}</testcase>'
        for n in range(50_000)
    )
    with meter.serving() as dynwf:
        repo = meter.repo("tested", 'await step.run("test", ws, "cp given.xml report.xml", junit="report.xml")')
        run = meter.build(
            f"{about}: a run", repo.add({"given.xml": f"<testsuite>{''.join(cases)}</testsuite>".encode()})
        )
        expect("The failures", checked(dynwf.http.get(f"/api/v1/runs/{run}/tests")).json()["counts"]["failed"], 1000)
        meter.get(about, run, f"{_API}/tests", f"{_API}/tests?status=flaky", "/runs/RUN", f"/repos/{repo.name}")
        meter.command(about, run, "tests RUN", "tests RUN --status passed --limit 10000", "restart RUN --watch")
        meter.delete(about, f"/api/v1/runs/{run}")


def artifacts(meter: Meter) -> None:
    about = "20,000 artifacts"
    with meter.serving():
        script = "mkdir -p site; for n in {1..20000}; do echo $n > site/$n.html; done"
        repo = meter.repo("site", f'await step.run("build", ws, {script!r}, artifacts=["site"], caches=["site"])')
        meter.build(f"{about}: a run", repo.push())
        run = meter.build(f"{about}: the next, from its cache", repo.push())
        meter.get(
            about,
            run,
            f"{_API}/artifacts",
            f"{_API}/artifacts?format=tar",
            f"{_API}/artifacts/site/9.html",
            "/runs/RUN",
        )
        meter.command(about, run, "artifacts list RUN", "artifacts get RUN", "backup saved --data data")
        expect("The files downloaded", len(list(meter.home.glob("artifacts/build/site/*"))), 20_000)
        meter.delete(about, f"/api/v1/runs/{run}")


def long_run(meter: Meter) -> None:
    about = "10,000 steps"
    with meter.serving() as dynwf:
        dynwf.tenants.upload("long", CHAIN["dynwf"])
        with meter(f"{about}: a run"):
            dynwf.follow(run := dynwf.tenants.create("long", steps=9998))
        meter.get(about, run, _API, f"{_API}/logs", f"{_API}/stream", "/runs/RUN")
        meter.command(about, run, "show RUN", "watch RUN", "restart RUN --from step-9990 --watch")
        with signed_in(dynwf) as page:
            with meter(f"{about}: its page, in a browser"):
                page.goto(f"/runs/{run}")
                page.wait_for_function("() => tally.textContent == '10000 of 10000 passed'", timeout=600_000)
            with meter(f"{about}: ten steps chosen there by key"):
                page.focus(".step[aria-current]")
                for _ in range(10):
                    page.keyboard.press("ArrowUp")
                expect("The step chosen", page.text_content("#step-name"), "step-9988")
            meter.command(f"{about}, with its page open", run, "restart RUN --from step-5000 --watch")
        meter.delete(about, f"/api/v1/runs/{run}")


def wide_run(meter: Meter) -> None:
    about = "5,000 steps at once"
    source = (
        "import asyncio\n"
        + PYTHON
        + (
            "        await asyncio.gather(*(step.do(f'do {n}', lambda: 1) for n in range(5000)))\n"
            "        await asyncio.gather(*(step.wait_for_event(f'wait {n}', type='go') for n in range(200)))\n"
        )
    )
    with meter.serving() as dynwf:
        dynwf.tenants.upload("wide", source)
        with meter(f"{about}, then 200 waits"):
            dynwf.follow(run := dynwf.tenants.create("wide"), "waiting")
        meter.get(about, run, _API, "/inbox")
        meter.command(about, run, "cancel RUN")
        dynwf.tenants.upload("parking", PARKING)
        with meter("A batch of 100 runs, until each is parked"):
            body = {"runs": [{"params": {"steps": 5}}] * 100}
            for created in checked(dynwf.http.post("/api/v1/tenants/parking/runs/batch", json=body)).json()["items"]:
                dynwf.follow(created["id"], "waiting")
        meter.delete("A tenant with 100 parked runs", "/api/v1/tenants/parking")


def secrets(meter: Meter) -> None:
    about, rng, names = "500 secrets", random.Random(0), [f"KEY_{n}" for n in range(500)]
    report = "<testsuite>" + "".join(f'<testcase name="t{n}"/>' for n in range(2000)) + "</testsuite>"
    with meter.serving() as dynwf:
        script = "seq -f 'line %.0f of the output of a long build' 200000; echo $KEY_499"
        repo = meter.repo("guarded", f'await step.run("use", ws, {script!r}, secrets={names!r}, junit="report.xml")')
        with meter(f"{about}: setting them"):
            for name in names:
                dynwf.set_secret(repo, name, rng.randbytes(24).hex())
        run = meter.build(f"{about}: a run that masks 8 MB and 2,000 tests", repo.add({"report.xml": report.encode()}))
        expect("The last line", dynwf.output(run, "use").splitlines()[-1], "***")
        meter.get(about, run, f"/repos/{repo.name}")
        meter.command(about, run, f"secret list -R {repo.name}")


def backlog(meter: Meter) -> None:
    about = "20,000 runs and 500,000 audit entries"
    with meter.serving() as dynwf:
        repo = meter.repo("old", *(f'await step.run("step {n}", ws, "seq 300")' for n in range(5)))
        _, run = dynwf.build(repo.push())
    with closing(sqlite3.connect(database(meter.home))) as db, db:
        db.execute("UPDATE builds SET event_key = NULL")
        entries = ((n, f"token-{n % 20}", "run.approve", f"run {n}", "{}", "done") for n in range(500_000))
        db.executemany(
            "INSERT INTO audit (at, actor, action, target, details, outcome) VALUES (?, ?, ?, ?, ?, ?)", entries
        )
    clone(database(meter.home), RUN | {"builds": "run_id"}, run, 20_000)
    with meter.serving():
        audit = "/api/v1/audit"
        meter.get(about, run, "/metrics", audit, f"{audit}?action=repo.add", f"{audit}?actor=token-3")
        meter.command(about, run, "audit --limit 5000", "runs --all --limit 5000", "backup saved --data data")
    with meter.serving(DYNWF_KEEP_RUNS_DAYS="0.00001") as dynwf, meter(f"{about}: retention removes the runs"):
        wait_for("retention", lambda: not checked(dynwf.http.get("/api/v1/runs?limit=1")).json()["items"])
