"""Heavy jobs, beside the plain way. Each scenario checks that the work was really done."""

import secrets
import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.bench import Bench
from benchmarks.driving.dynwf_service import Dynwf, after_checkout, pipeline, seconds, start_dynwf
from benchmarks.inputs.packages import QUIETLY, npm_project
from benchmarks.inputs.repos import Push, Repo
from benchmarks.measuring.table import Change, Rate, Row, Size, Timing
from benchmarks.measuring.waiting import BenchmarkError
from benchmarks.peers.by_hand import PLAIN, disk_used, need, timed
from benchmarks.scenarios.ci import CLOCK, WARM_UPS, printed_time
from tests.support.docker import BUSYBOX, DockerEngine

FORKS = 20
DOCKER_STEPS = 3
LOG_BYTES = 200_000_000
API_POLL_SECONDS = 0.02

PNPM_FIXTURE = Path(__file__).parents[2] / "repo_fixtures" / "pnpm_project"


def cache(bench: Bench) -> list[Row]:
    """From the call of a cached install, on a new commit, to the start of the command after it."""
    need("npm")
    small, large = (npm_project(bench.home / f"install-{files}", files) for files in (200, 20_000))
    with start_dynwf(bench.home / "dynwf") as dynwf:
        few, many = (_cache_hits(bench, dynwf, project) for project in (small, large))
    bench.machine.settle()
    by_npm = [timed(large, f"npm ci {QUIETLY} --cache ../npm-cache")]
    timed(large, "tar -cf ../cache.tar node_modules; mkdir unpacked")
    bench.machine.settle()
    by_tar = [timed(large / "unpacked", "tar -xf ../../cache.tar")]
    return [
        Timing("Cache hit, 200 files", {dynwf.name: few}),
        Timing("Cache hit, 20,000 files; plain is `npm ci`, cache warm", {dynwf.name: many, PLAIN: by_npm}),
        Timing("Cache hit, 20,000 files; plain unpacks a local tar", {dynwf.name: many, PLAIN: by_tar}),
    ]


def _cache_hits(bench: Bench, dynwf: Dynwf, project: Path) -> list[float]:
    command = f"{CLOCK[-1]} && test -s node_modules/package-1/lib/0/module-0.js"
    source = after_checkout(
        f'await step.run("install", ws, "npm ci {QUIETLY}", inputs=["package*.json", "vendor/*"])',
        f'await step.run("next", ws, ["sh", "-c", {command!r}])',
    )
    dynwf.add(repo := Repo(bench.home, project.name, files=50, pipeline=source, project=project))
    for _ in range(WARM_UPS):
        dynwf.build(repo.push())
    samples = []
    for _ in range(bench.rounds):
        push = repo.push()
        bench.machine.settle()
        _, run = dynwf.build(push)
        if not (install := dynwf.step(run, "install"))["cached"]:
            raise BenchmarkError(f"The install of run {run} was not a cache hit.")
        samples.append(printed_time(dynwf, run, "next", push) - seconds(install["started_at"]))
    return samples


def pnpm(bench: Bench) -> list[Row]:
    """The fixture's own pipeline on a branch, where it does not deploy, beside its scripts in an installed copy."""
    need("pnpm")
    source, branch = (PNPM_FIXTURE / ".dynwf/ci.py").read_text(), "refs/heads/feature"
    copy = shutil.copytree(PNPM_FIXTURE, bench.home / "copy", ignore=shutil.ignore_patterns("node_modules", "dist"))
    cached = source.replace('["pnpm", "install"]', '["pnpm", "install"], inputs=["package.json", "pnpm-lock.yaml"]')
    repos = {
        label: Repo(bench.home, name, files=2, pipeline=text, project=copy)
        for name, label, text in (("pnpm", "as it is", source), ("cached", "with `inputs=`", cached))
    }
    scripts = ["pnpm lint", "pnpm test", "pnpm build"]
    timed(copy, "; ".join(["pnpm install --store-dir ../store", *scripts]))
    ours: dict[str, list[float]] = {label: [] for label in repos}
    by_hand: dict[str, list[float]] = {"in turn": [], "at once": []}
    with start_dynwf(bench.home / "dynwf") as dynwf:
        for repo in repos.values():
            dynwf.add(repo)
            for _ in range(WARM_UPS):
                dynwf.build(repo.push(branch))
        for _ in range(bench.rounds):
            for label, repo in repos.items():
                push = repo.push(branch)
                bench.machine.settle()
                sent, run = dynwf.build(push)
                ours[label].append(seconds(dynwf.get(run)["finished_at"]) - sent)
            bench.machine.settle()
            by_hand["in turn"].append(timed(copy, "; ".join(scripts)))
            by_hand["at once"].append(timed(copy, *scripts))
    return [
        Timing(f"pnpm {label}, webhook to green; plain runs the scripts {how}", {dynwf.name: times, PLAIN: plain})
        for label, times in ours.items()
        for how, plain in by_hand.items()
    ]


def forks(bench: Bench) -> list[Row]:
    """From twenty webhooks until each run's command has started on its own commit, beside twenty local clones."""
    repo = Repo(bench.home, "large", files=7000, pipeline=pipeline({"first": CLOCK}))
    work, clones = bench.home / "dynwf/data/work", bench.home / "clones"
    our_times, our_growth, our_disk = [], [], []
    with start_dynwf(bench.home / "dynwf") as dynwf:
        dynwf.add(repo)
        for _ in range(WARM_UPS):
            dynwf.build(repo.push())
        for _ in range(bench.rounds):
            pushes, before = [repo.push() for _ in range(FORKS)], disk_used(work)
            bench.machine.settle()
            our_times.append(_all_at_once(dynwf, pushes))
            bench.machine.settle()
            our_disk.append(disk_used(work))
            our_growth.append(our_disk[-1] - before)
    clones.mkdir()
    clone = f"git clone -q --no-checkout {shlex.quote(str(repo.path))} {{0}}; git -C {{0}} checkout -q {{0}}"
    bench.machine.settle()
    their_times = [timed(clones, *(clone.format(push.after) for push in pushes))]
    their_disk = [disk_used(clones)]
    label = f"{FORKS} commits of 7,000 files"
    return [
        Timing(f"{label}; plain is {FORKS} clones", {dynwf.name: our_times, PLAIN: their_times}),
        Size(f"{label}: disk added", {dynwf.name: our_growth, PLAIN: their_disk}),
        Size(f"{label}: disk with mirror and bases", {dynwf.name: our_disk, PLAIN: their_disk}),
    ]


def _all_at_once(dynwf: Dynwf, pushes: list[Push]) -> float:
    with ThreadPoolExecutor(len(pushes)) as pool:
        times, runs = zip(*pool.map(dynwf.send, pushes), strict=True)
    for run in reversed(runs):
        if not dynwf.get(run)["finished_at"]:
            dynwf.wait(run)
    return max(printed_time(dynwf, run, "first", push) for run, push in zip(runs, pushes, strict=True)) - min(times)


def docker(bench: Bench) -> list[Row]:
    """The whole cost of a step that runs `true` in a container, beside the client on the same engine and image."""
    client = shutil.which("docker", path="/usr/bin") or "docker"  # The one that was packaged with the engine.
    need(client)
    source = after_checkout(
        *(f'await step.run("true-{n}", ws, ["true"], image={BUSYBOX!r})' for n in range(DOCKER_STEPS))
    )
    repo = Repo(bench.home, "docker", files=50, pipeline=source)
    ours, theirs = [], []
    with DockerEngine() as engine, start_dynwf(bench.home / "dynwf", DOCKER_HOST=engine.host) as dynwf:
        by_hand = "; ".join([shlex.join([client, "-H", engine.host, "run", "--rm", BUSYBOX, "true"])] * DOCKER_STEPS)
        dynwf.add(repo)
        dynwf.build(repo.push())
        timed(bench.home, by_hand)
        for _ in range(bench.rounds):
            push = repo.push()
            bench.machine.settle()
            _, first, *_, last = dynwf.get(dynwf.build(push)[1])["steps"]
            ours.append((seconds(last["finished_at"]) - seconds(first["started_at"])) / DOCKER_STEPS)
            bench.machine.settle()
            theirs.append(timed(bench.home, by_hand) / DOCKER_STEPS)
    return [Timing("One Docker step; plain is `docker run --rm`", {dynwf.name: ours, PLAIN: theirs})]


def logs(bench: Bench) -> list[Row]:
    """A command prints as fast as it can, a secret on every thousandth line, until its step is recorded."""
    secret = secrets.token_hex()
    lines = "seq -f 'tests/test_module.py::test_case[%08.0f] PASSED' 999; echo token $TOKEN"
    command = f'head -c {LOG_BYTES} < <(yes "$({lines})")'
    source = after_checkout(f'await step.run("print", ws, {command!r}, secrets=["TOKEN"])')
    repo = Repo(bench.home, "noisy", files=50, pipeline=source)
    quiet = Repo(bench.home, "quiet", files=50, pipeline=pipeline({"first": CLOCK}))
    ours, theirs, busy, resident = [], [], [], []
    with start_dynwf(bench.home / "dynwf") as dynwf:
        for each in (repo, quiet):
            dynwf.add(each)
        dynwf.set_secret(repo, "TOKEN", secret)
        _, run = dynwf.build(quiet.push())
        idle = [_poll(dynwf, run)[0] for _ in range(25)]
        service = psutil.Process(dynwf.pid)
        before = service.memory_info().rss
        for _ in range(bench.rounds):
            push, ended = repo.push(), False
            bench.machine.settle()
            _, run = dynwf.send(push)
            while not ended:
                latency, ended = _poll(dynwf, run)
                busy.append(latency)
                resident.append(service.memory_info().rss)
            step = dynwf.step(run, "print")
            ours.append(LOG_BYTES / 1e6 / (seconds(step["finished_at"]) - seconds(step["started_at"])))
            _check_masked(dynwf, run, secret)
            bench.machine.settle()
            by_hand = f"TOKEN={secret}; {command} | sed s/$TOKEN/***/g > log; sync log"
            theirs.append(LOG_BYTES / 1e6 / timed(bench.home, by_hand))
    label = f"{LOG_BYTES // 10**6} MB of log"
    return [
        Rate(f"{label}, masked, in MB; plain is `sed` to a file", {dynwf.name: ours, PLAIN: theirs}),
        Change(f"{label}: resident MiB, before → peak", round(before / 2**20), round(max(resident) / 2**20)),
        Timing(f"{label}: GET /runs/{{id}}; plain is when idle", {dynwf.name: busy, PLAIN: idle}),
    ]


def _poll(dynwf: Dynwf, run: str) -> tuple[float, bool]:
    """How long the API took, and whether the run has ended."""
    time.sleep(API_POLL_SECONDS)
    start = time.perf_counter()
    ended = bool(dynwf.get(run)["finished_at"])
    return time.perf_counter() - start, ended


def _check_masked(dynwf: Dynwf, run: str, secret: str) -> None:
    size, masks = 0, 0
    with dynwf.http.stream("GET", f"/api/v1/runs/{run}/logs", params={"step": "print"}) as response:
        for chunk in response.iter_bytes():
            size, masks = size + len(chunk), masks + chunk.count(b"token ***")
            if secret.encode() in chunk:
                raise BenchmarkError(f"The log of run {run} shows the secret.")
    if size < LOG_BYTES * 0.99 or not masks:
        raise BenchmarkError(f"The log of run {run} has {size} bytes of {LOG_BYTES}, and {masks} masks.")
