"""One chaos run: set the scene, let the users work while the service is killed, then look at the evidence."""

import json
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil

from ci_service.sandboxes.toolchains import find_toolchains
from ci_service.settings import Settings
from tests.faults.chaos import leftovers, promises
from tests.faults.chaos.forge import UnsteadyGitHub
from tests.faults.chaos.jobs import deal
from tests.faults.chaos.ledger import open_ledger
from tests.faults.chaos.points import DOCKER_POINTS, POINTS
from tests.faults.chaos.users import Repo, User
from tests.faults.chaos.victim import AT_RANDOM, Victim
from tests.support import github
from tests.support.docker import BUSYBOX
from tests.support.github.loopback import served
from tests.support.projects import ENDED

_USERS, _FORGE_ERROR_RATE, _SHORT_HOUR = 8, 0.1, 0.2


class Chaos(ExitStack):
    def __init__(self, folder, seed, pipelines, kills, patience, engine=None):
        super().__init__()
        self._folder, self._seed, self._kills, self._patience, self._engine = folder, seed, kills, patience, engine
        self._to_do = deque(deal(seed, pipelines, docker=bool(engine)))
        self._pipelines, self._containers_started = pipelines, Counter()
        self.points = list(POINTS | DOCKER_POINTS if engine else POINTS)
        self.jobs, self.problems, self._first_tools = [], [], self._tools()

    def run(self):
        with self:
            self._set_the_scene()
            self._work_under_fire()
            if not self.problems:
                self._judge()
                self._clear_up()
            self.problems += promises.the_service_met_no_fault(self.service.log.read_text())
        return self

    def progress(self):
        return 1 - len(self._to_do) / self._pipelines

    def is_slow(self):
        return any(user.has_waited(self._patience / 5) for user in self._users)

    def figures(self):
        kills = self.service.kills
        return {
            "pipelines": self._pipelines,
            "runs, with children and superseded ones": len(self.jobs),
            "commands": sum(line.verb == "began" for line in self._ledger.lines),
            "containers": self._containers_started.total(),
            "deploys": sum((line.step, line.verb) == ("deploy", "began") for line in self._ledger.lines),
            "deploys interrupted before they began": sum(bool(job.state) and job.was_interrupted for job in self.jobs),
            "duplicate webhooks": sum(job.deliveries > 1 for job in self.jobs),
            "errors from the forge": self._github.errors,
            "kills": kills.total(),
            **{f"  {name}": kills[name] for name in (AT_RANDOM, *self.points)},
        }

    def _set_the_scene(self):
        self._ledger, self._github = self.enter_context(open_ledger()), UnsteadyGitHub(self._seed)
        env = {
            "DYNWF_GITHUB_API_URL": f"{self.enter_context(served(self._github.handle))}/api/v3",
            "DYNWF_GITHUB_TOKEN": github.TOKEN,
            "DYNWF_TOOLCHAINS": str(self._ledger.pipe.parent),
            "DYNWF_COMMAND_ENV": json.dumps({"LEDGER": str(self._ledger.pipe)}),
            "DYNWF_SLOTS": str(_USERS),
            "DOCKER_HOST": self._engine.host if self._engine else f"unix://{self._folder}/no-engine",
        }
        self.service = Victim(self._folder, self._github, **env)
        self.callback(self._end_processes)
        self.enter_context(self.service)
        self._repos = [
            Repo(self.service, "team/checks", has_app=True),
            Repo(self.service, "team/statuses", has_app=False),
        ]
        self._users = [
            User(self.service, self._ledger, self._repos[number % 2], f"user-{number}", self._patience)
            for number in range(_USERS)
        ]
        if self._engine:
            client = self._engine.client
            events = client.events(decode=True, filters={"event": "start", "image": client.images.get(BUSYBOX).id})
            threading.Thread(target=self._count_containers, args=[events], daemon=True).start()
            self.callback(events.close)

    def _count_containers(self, events):
        for event in events:
            folder = event["Actor"]["Attributes"].get("dynwf.folder", "")
            self._containers_started[folder.removeprefix("commands/").partition("-")[0]] += 1

    def _work_under_fire(self):
        self._github.error_rate = _FORGE_ERROR_RATE
        self.service.stop()
        with ThreadPoolExecutor(_USERS) as pool:
            working = [pool.submit(self._work, user) for user in self._users]
            try:
                self.service.kill_repeatedly(self._seed, self._kills, self.points, self)
            except BaseException:
                self._to_do.clear()
                raise
            self._github.error_rate = 0
            for user in working:
                user.result()

    def _work(self, user):
        with suppress(IndexError):
            while job := self._to_do.popleft():
                self.jobs.append(job)
                try:
                    user.see_through(job, self.jobs)
                except AssertionError as error:  # Others may be stuck behind it, so the run ends here.
                    self.problems.append(f"{job.name}: {error}: {job.run_ids}")
                    self._to_do.clear()

    def _tools(self):
        """Caches are keyed by them, and someone may install a program during a long run."""
        return find_toolchains(Settings(data=self._folder / "data"), self._folder / "data/work").fingerprint({})

    def _runs(self):
        page = {"items": [], "next": ""}
        while page["next"] is not None:
            page = self._get("/api/v1/runs", limit=1000, cursor=page["next"]).json()
            yield from page["items"]

    def _get(self, path, **query):
        return self.service.http.get(path, params=query).raise_for_status()

    def _judge(self):
        jobs, ledger, http = self.jobs, self._ledger, self.service.http
        for job in jobs:
            if job.kind == "left" and not (self._get(job.api).json()["awaiting"] and http.post(f"{job.api}/terminate")):
                self.problems.append(f"{job.name}: it no longer waits for its approval")
        self._in_the_end(
            lambda: (f"{run['id']} is {run['status']}" for run in self._runs() if run["status"] not in ENDED)
        )
        listed = list(self._runs())
        for parent in [job for job in jobs if job.kind == "parent"]:
            children = [run["id"] for run in listed if run["parent"] in parent.run_ids]
            if len(children) != 2:
                self.problems.append(f"{parent.name}: it has {len(children)} children")
            logs = {run_id: self._get(f"/api/v1/runs/{run_id}/logs").text for run_id in children}
            for child in (parent.relative("a-child"), parent.relative("b-child")):
                nonces = [line.nonce for line in ledger.began(child.name)]
                child.run_ids = {run_id for run_id, log in logs.items() if any(nonce in log for nonce in nonces)}
                jobs += [child] if child.run_ids else []
        for job in jobs:
            job.state, job.log = self._get(job.api).json(), self._get(f"{job.api}/logs").text
        self._in_the_end(lambda: promises.the_forge_knows_the_end(jobs, self._github))
        self._in_the_end(lambda: leftovers.files(self.service, "commands"))
        self.problems += [
            *promises.runs_end_as_they_should(jobs, listed),
            *promises.events_arrive_in_order(jobs),
            *promises.commands_run_once(jobs, ledger, self._containers_started),
            *promises.commands_see_the_right_files(jobs, ledger, caches_may_be_cold=self._tools() != self._first_tools),
            *promises.output_is_kept_once(jobs, ledger, http),
            *promises.deploys_follow_approval(ledger),
            *promises.holders_take_turns(jobs, ledger),
        ]

    def _clear_up(self):
        """With everything deleted and the hourly cleaning done, nothing may be left."""
        service = self.service
        if self.problems:
            return
        for job in self.jobs:
            service.http.delete(job.api).raise_for_status()
        self._in_the_end(lambda: leftovers.files(service, "runs", "artifacts", "scratch", "l"))
        for repo in self._repos:
            service.http.delete(repo.api).raise_for_status()
        service.stop()
        service.start(hour=_SHORT_HOUR)
        self._in_the_end(lambda: leftovers.files(service, "*"))
        service.stop()
        self._in_the_end(lambda: [*leftovers.processes(service), *leftovers.mounts(service)])
        if self._engine:
            self.problems += leftovers.containers(service, self._engine)

    def _in_the_end(self, find_problems):
        deadline = time.monotonic() + self._patience
        while (found := list(find_problems())) and time.monotonic() < deadline:
            time.sleep(0.1 + self._pipelines / 1000)
        self.problems += found

    def _end_processes(self):
        for process in leftovers.descendants(self.service):
            with suppress(psutil.NoSuchProcess):
                process.kill()
