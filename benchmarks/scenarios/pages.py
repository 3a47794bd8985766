"""The web pages: with many runs stored, and in a browser."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import Dynwf, after_checkout, database, pipeline, start_dynwf
from benchmarks.driving.server import checked
from benchmarks.inputs.cloning import RUN, clone
from benchmarks.inputs.repos import Repo
from benchmarks.measuring.table import Row, Timing
from benchmarks.measuring.waiting import BenchmarkError

STORED_RUNS, REPOS, LOG_LINES = 100_000, 10, 1_000_000

# Each line is the time at which it was printed, and its delay is taken when the next frame is drawn.
_WATCH = """() => {
    window.delays = new Map();
    new MutationObserver(() => requestAnimationFrame(() => {
        for (const { textContent } of document.querySelectorAll(".line > span"))
            if (+textContent && !delays.has(textContent)) delays.set(textContent, Date.now() / 1000 - textContent);
    })).observe(document.querySelector(".lines"), { childList: true });
}"""


def pages(bench: Bench) -> list[Row]:
    """Pages with 100,000 runs in 10 repos. Half are of one repo, half on main, and an eighth have failed."""
    source = pipeline({name: ["true"] for name in ("lint", "test", "build")})
    repos = [Repo(bench.home, f"pages-{n}", files=5, pipeline=source) for n in range(REPOS)]
    with start_dynwf(bench.home) as dynwf:
        for repo in repos:
            dynwf.add(repo)
        _, run = dynwf.build(repos[0].push())
    _store_runs(database(bench.home), run)
    big, small = repos[0].name, repos[1].name
    with start_dynwf(bench.home) as dynwf:
        body = {"name": "viewer", "role": "viewer", "repos": [repo.name for repo in repos[:5]]}
        scoped = {"Authorization": f"Bearer {checked(dynwf.http.post('/api/v1/tokens', json=body)).json()['token']}"}

        def timed(path: str, headers: dict[str, str] | None = None) -> list[float]:
            samples = []
            for _ in range(bench.rounds + 1):
                start = time.perf_counter()
                checked(dynwf.http.get(path, headers=headers))
                samples.append(time.perf_counter() - start)
            return samples[1:]

        bench.machine.settle()
        filtered = {
            f"{who} {path}": timed(path, headers)
            for who, headers in (("admin", None), ("viewer of 5 repos", scoped))
            for repo in ("", big, small)
            for branch in ("", "main", "topic-7", "none")
            for status in ("", "complete", "errored", "terminated", "running")
            for path in [f"/?repo={repo}&branch={branch}&status={status}"]
        }
        slowest = max(filtered, key=lambda key: sorted(filtered[key])[bench.rounds // 2])
        return [
            Timing("The list of runs", {dynwf.name: timed("/")}),
            Timing(f"The slowest of {len(filtered)} filters: {slowest}", {dynwf.name: filtered[slowest]}),
            Timing("A run's page", {dynwf.name: timed(f"/runs/{run}")}),
            Timing("The inbox", {dynwf.name: timed("/inbox")}),
        ]


def _store_runs(path: Path, original: str) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE builds SET event_key = NULL")
    clone(path, {"runs": RUN["runs"], "steps": RUN["steps"], "builds": "run_id"}, original, STORED_RUNS)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE builds SET repo_id = 2 + rowid % ? WHERE rowid % 2 = 0", [REPOS - 1])
        db.execute("UPDATE builds SET ref = 'refs/heads/topic-' || (rowid % 499) WHERE rowid % 4 > 1")
        db.execute("UPDATE runs SET status = 'terminated' WHERE rowid % 13 = 0")
        db.execute("UPDATE runs SET status = 'errored' WHERE rowid % 17 IN (2, 3)")


def browser(bench: Bench) -> list[Row]:
    """Logs in Chromium: from a command's line to the screen, and from a link to the end of a million lines."""
    ticks = f"sleep 1; for n in $(seq {bench.rounds * 5}); do date +%s.%N; sleep 0.3; done"
    flood = f"seq -f 'line %.0f of the output of a long build, with a path and a few words' {LOG_LINES}"
    waits = 'await step.wait_for_event("go", type="go")'
    live = Repo(bench.home, "live", files=5, pipeline=after_checkout(waits, f"await step.run('tick', ws, {ticks!r})"))
    long = Repo(bench.home, "long", files=5, pipeline=after_checkout(f"await step.run('print', ws, {flood!r})"))
    with start_dynwf(bench.home) as dynwf, signed_in(dynwf) as page:
        dynwf.add(live)
        dynwf.add(long)
        _, run = dynwf.send(live.push())
        page.goto(f"/runs/{run}")
        page.evaluate(_WATCH)
        bench.machine.settle()
        dynwf.send_event(run, "go", None)
        dynwf.wait(run)
        delays = page.evaluate("[...delays.values()]")
        if len(delays) != bench.rounds * 5:
            raise BenchmarkError(f"The browser showed {len(delays)} lines of {bench.rounds * 5}.")

        opens, searches = [], []
        for _ in range(bench.rounds):
            _, run = dynwf.build(long.push())  # A new one, so that the service has not yet counted its lines.
            bench.machine.settle()
            page.goto(f"/runs/{run}", wait_until="commit")
            opens.append(_shown_at(page, ".line:last-child", f"line {LOG_LINES} of"))
            page.get_by_label("Search the log").fill("line 987654 of")
            start = page.evaluate("performance.now() / 1000")
            page.keyboard.press("Enter")
            searches.append(_shown_at(page, ".marked", "line 987654 of") - start)
    return [
        Timing("A log line, from the command to the screen", {dynwf.name: delays}),
        Timing(f"Opening a log of {LOG_LINES:,} lines", {dynwf.name: opens}),
        Timing("Searching it", {dynwf.name: searches}),
    ]


def _shown_at(page: Page, selector: str, text: str) -> float:
    """In seconds since the browser began to load the page."""
    look = """([selector, text]) => new Promise(function look(done) {
        if (document.querySelector(selector)?.textContent.includes(text)) done(performance.now() / 1000);
        else if (performance.now() > 60000) done(null);
        else requestAnimationFrame(() => look(done));
    })"""
    if (seconds := page.evaluate(look, [selector, text])) is None:
        raise BenchmarkError(f"The browser never showed {text!r}.")
    return float(seconds)


@contextmanager
def signed_in(dynwf: Dynwf) -> Iterator[Page]:
    if (path := shutil.which("chromium")) is None:
        raise BenchmarkError("This scenario needs `chromium` on the PATH.")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        page = chromium.new_page(base_url=str(dynwf.http.base_url))
        page.goto("/login")
        page.get_by_label("Token").fill(dynwf.http.headers["Authorization"].removeprefix("Bearer "))
        page.keyboard.press("Enter")
        page.wait_for_selector("#sign-out")
        yield page
