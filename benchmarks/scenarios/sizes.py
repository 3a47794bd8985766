"""Jobs of the usual size and of ten times that, which should cost at most ten times as much."""

from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import after_checkout
from benchmarks.driving.server import checked
from benchmarks.inputs.repos import MARKER, Repo
from benchmarks.measuring.meter import Meter, expect, metered
from benchmarks.measuring.table import Row


def big_repo(bench: Bench) -> list[Row]:
    """7,000 and 70,000 short files: a clean `git status`, a cached command on a tenth of them, and a cached folder."""
    return metered(bench, _big_repo)


def _big_repo(meter: Meter) -> None:
    lines = (
        f'seen = await step.run("read", ws, "git status --porcelain; cat {MARKER}", artifacts=["**/{MARKER}"])',
        'await step.run("cached", ws, "find . -type f | wc -l > count", inputs=["**/*7.py"])',
        'await step.run("warm", ws, "mkdir -p target; date > target/built", caches=["target"])',
        'return [seen.stdout, change.changed("**/*.md")]',
    )
    with meter.serving() as dynwf:
        for files in (7000, 70_000):
            repo = meter.repo(f"files-{files}", *lines, files=files)
            meter.build(f"{files:,} files: the first run", repo.push())
            run = meter.build(f"{files:,} files: the next push", push := repo.push())
            expect("The output", dynwf.get(run)["output"], [f"{push.marker}\n", False])


def matrix(bench: Bench) -> list[Row]:
    """50 and 500 cells, each of which writes 100 files and keeps them. A last step reads them all."""
    return metered(bench, _matrix)


def _matrix(meter: Meter) -> None:
    with meter.serving() as dynwf:
        for cells in (50, 500):
            repo = meter.repo(
                f"matrix-{cells}",
                'await step.run("install", ws, "mkdir out; seq 100 > installed")',
                'script = "split -l1 installed out/{0}-"',
                'cell = lambda n: step.run(f"cell {n}", ws, script.format(n), artifacts=["out"])',
                f"await step.all(**{{str(n): cell(n) for n in range({cells})}})",
                'return (await step.run("merge", ws, "find out -type f | wc -l")).stdout',
            )
            run = meter.build(f"{cells} cells", repo.push())
            expect("The merged count", dynwf.get(run)["output"], f"{cells * 100}\n")


def chain(bench: Bench) -> list[Row]:
    """30 and 300 steps in a row, each of which writes 20 new files and adds to one that all share."""
    return metered(bench, _chain)


def _chain(meter: Meter) -> None:
    with meter.serving() as dynwf:
        for steps in (30, 300):
            repo = meter.repo(
                f"chain-{steps}",
                'script = "for n in {1..20}; do echo $n > out/$STEP-$n; done; echo $STEP >> all"',
                'await step.run("begin", ws, "mkdir out")',
                f"for n in range({steps}):",
                '    await step.run(f"step {n}", ws, script, env={"STEP": str(n)})',
                'return (await step.run("count", ws, "ls out | wc -l; wc -l < all")).stdout',
            )
            run = meter.build(f"{steps} steps", repo.push())
            expect("The counts", dynwf.get(run)["output"], f"{steps * 20}\n{steps}\n")


def many_repos(bench: Bench) -> list[Row]:
    """100 and 1,000 repos are added, and each has a first push. Then they are listed."""
    return metered(bench, _many_repos)


def _many_repos(meter: Meter) -> None:
    origin = Repo(meter.home, "origin", files=20, pipeline=after_checkout('await step.run("test", ws, "date > out")'))
    push, added = origin.push(), 0
    with meter.serving() as dynwf:
        for total in (100, 1000):
            names, added = [f"team-{n % 30}/project-{n}" for n in range(added, total)], total
            about = f"{total:,} repos"
            with meter(f"{about}: adding the last {len(names)}"):
                for name in names:
                    dynwf.add(origin, name)
            with meter(f"{about}: their first pushes, all at once"):
                for run in [dynwf.send(replace(push, repo=name))[1] for name in names]:
                    dynwf.follow(run)
            meter.build(f"{about}: one more push", replace(origin.push(), repo=names[0]))
            with meter(f"{about}: an organisation's ping"):
                dynwf.tell("ping", {"zen": "It names no repo."})
            meter.get(about, "", "/", "/repos", "/repos?q=99", "/api/v1/repos", "/api/v1/runs?limit=1000", "/metrics")
            meter.command(about, "", "repo list")
            expect("The repos listed", len(checked(dynwf.http.get("/api/v1/repos")).json()["items"]), total)
