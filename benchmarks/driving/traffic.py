"""A day's work in small: each action starts one run, and follows it to its end."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.driving.dynwf_service import Dynwf, after_checkout
from benchmarks.driving.server import checked
from benchmarks.inputs.repos import MARKER, Repo
from benchmarks.inputs.workflows import PARKING, one_step
from benchmarks.measuring.waiting import BenchmarkError

_REPORT = "<testsuite>" + "".join(f'<testcase name="t{n}"/>' for n in range(50)) + "</testsuite>"
_PIPELINE = after_checkout(
    'await step.run("install", ws, "seq 2000 > ~/installed", inputs=[".dynwf/ci.py"])',
    "await step.all(",
    '    build=step.run("build", ws, "mkdir -p out; seq 9000 | tee out/$DYNWF_SHA | tail -n 200", artifacts=["out"]),',
    f'    test=step.run("test", ws, {f"echo {_REPORT!r} > report.xml"!r}, junit="report.xml"),',
    f'    lint=step.run("lint", ws, "mkdir -p ~/.lint; seq 9000 | cat - {MARKER} > ~/.lint/seen", caches=["~/.lint"]),',
    ")",
    "if change.pr:",
    '    await step.do("comment", lambda: self.env.github.comment_on_pr(change.repo, change.pr, "Passed."))',
    'elif change.branch == "main":',
    '    await step.run("deploy", ws, "test $KEY", secrets=["KEY"], environment="production")',
)
_FETCH = """

async def fetch(request, env):
    print("fetched")
    return Response.json(await env.storage.increment("visits"))
"""


class Traffic:
    def __init__(self, dynwf: Dynwf, home: Path) -> None:
        self._dynwf, self._turn = dynwf, 0
        self._repo = Repo(home, "busy", files=50, pipeline=_PIPELINE)
        self._failing = Repo(
            home, "failing", files=5, pipeline=after_checkout('await step.run("a", ws, "ls >a; false")')
        )
        self._slow = Repo(
            home, "slow", files=5, pipeline=after_checkout('await step.run("a", ws, "echo go; sleep 60")')
        )
        for repo in (self._repo, self._failing, self._slow):
            dynwf.add(repo)
        checked(dynwf.http.put(f"/api/v1/repos/{self._repo.name}/environments/production", json={}))
        dynwf.set_secret(self._repo, "KEY", "the-deploy-key", "production")
        dynwf.tenants.upload("parking", "from dynwf import Response\n" + PARKING + _FETCH)
        self._actions: list[Callable[[], str]] = [
            *(self._deploy, self._park, self._pull_request, self._new_tenant),
            *(self._fail_twice, self._park, self._terminate, self._new_tenant),
        ]

    def next(self) -> None:
        self._turn += 1
        run = self._actions[self._turn % len(self._actions)]()
        pages = ["/", "/inbox", "/metrics", "/readyz", "/repos", f"/repos/{self._repo.name}", "/api/v1/audit"]
        for path in (pages[self._turn % len(pages)], f"/runs/{run}", f"/runs/{run}/lines", f"/api/v1/runs/{run}/logs"):
            checked(self._dynwf.http.get(path))

    def _deploy(self) -> str:
        _, run = self._dynwf.send(self._repo.push())
        self._dynwf.await_gate(run)
        self._drop_stream(run)
        self._dynwf.approve(run)
        self._dynwf.follow(run)
        checked(self._dynwf.http.get(f"/api/v1/runs/{run}/artifacts", params={"format": "tar"}))
        return run

    def _pull_request(self) -> str:
        push = self._repo.push(f"refs/pull/{self._turn}/head")
        repo = {"full_name": self._repo.name, "default_branch": "main"}
        head = {"ref": f"topic-{self._turn}", "sha": push.after, "repo": repo}
        pull = {"number": self._turn, "head": head, "base": {"ref": "main", "sha": push.before, "repo": repo}}
        payload = {"pull_request": pull, "repository": repo}
        run: str = self._dynwf.tell("pull_request", payload | {"action": "opened"})
        self._dynwf.follow(run)
        self._dynwf.tell("pull_request", payload | {"action": "closed"})
        return run

    def _park(self) -> str:
        run = self._dynwf.tenants.create("parking", steps=10)
        self._dynwf.follow(run, "waiting")
        self._drop_stream(run)
        self._dynwf.send_event(run, "wake", None)
        self._dynwf.follow(run)
        checked(self._dynwf.http.get("/api/v1/tenants/parking/fetch/"))
        return run

    def _new_tenant(self) -> str:
        """It takes the place of the one before it."""
        tenant = f"tenant-{self._turn}"
        self._dynwf.tenants.upload(tenant, one_step("dynwf", tenant))
        self._dynwf.follow(run := self._dynwf.tenants.create(tenant, n=0))
        if (earlier := self._turn - 4) > 0:
            checked(self._dynwf.http.delete(f"/api/v1/tenants/tenant-{earlier}"))
        return run

    def _fail_twice(self) -> str:
        self._dynwf.follow(run := self._dynwf.start(self._failing), "errored")
        checked(self._dynwf.http.post(f"/api/v1/runs/{run}/retry"))
        self._dynwf.follow(run, "errored")
        if "CommandFailed" not in (error := checked(self._dynwf.http.get(f"/api/v1/runs/{run}")).json()["error"]):
            raise BenchmarkError(f"dynwf's run {run} should fail in its command, not with {error!r}.")
        return run

    def _terminate(self) -> str:
        _, run = self._dynwf.send(self._slow.push())
        with self._dynwf.http.stream("GET", f"/api/v1/runs/{run}/stream") as stream:
            next(line for line in stream.iter_lines() if '"go\\n"' in line)
        checked(self._dynwf.http.post(f"/api/v1/runs/{run}/terminate"))
        return run

    def _drop_stream(self, run: str) -> None:
        """As a browser's tab that is closed."""
        with self._dynwf.http.stream("GET", f"/runs/{run}/changes") as stream:
            next(stream.iter_lines())
