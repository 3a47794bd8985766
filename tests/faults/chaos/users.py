"""People and a forge at work on the service. They ask again until they are answered, and never after."""

import threading
import time
import uuid
from pathlib import Path

import httpx

from tests.support.intake import APP_SECRET, about, as_app, put_app
from tests.support.projects import ENDED, WEBHOOK_SECRET, Project, deliver

_INSTALLATION, _PAUSE_SECONDS, _SHARE_DUPLICATED = 11, 0.2, 0.3
_FOLDER = Path(__file__).with_name("project")


class Repo(Project):
    def __init__(self, service, name, *, has_app):
        files = {name: (_FOLDER / name).read_text() for name in (".dynwf/ci.py", "work.sh", "install.sh")}
        super().__init__(service, files=files | {"marks/.keep": ""}, name=name)
        self.has_app, self.turn = has_app, threading.Lock()
        self.environment(refs=["refs/heads/*"], required_approvals=1)
        self.secret("KEY", "a-secret-value", environment="production")
        if has_app:
            service.github.installations[_INSTALLATION] = {"account": "team", "repos": [name]}
            put_app(service)
            news = {"action": "created", "installation": {"id": _INSTALLATION, "account": {"login": "team"}}}
            as_app(service, "installation", news | {"repositories": [{"id": self.id, "full_name": name}]})

    @property
    def id(self):
        return self.service.github.repo_id(self.name)

    def change(self, job, parent="main", pull=None):
        """Makes the job's commit, and returns the webhook's event, payload and secret."""
        with self.turn:
            self.git("checkout", "-B", job.branch, parent)
            files = {"commit": f"{job.name}\n", "lock": f"{job.lock}\n"}
            job.sha = self.commit(files=files, message=f"{job.name} {job.seconds}")
            payload = (
                self.pull_request_payload(pull, job.branch) if pull else self.push_payload(f"refs/heads/{job.branch}")
            )
        payload = about(payload, self.name, self.id, self.has_app and _INSTALLATION)
        return "pull_request" if pull else "push", payload, APP_SECRET if self.has_app else WEBHOOK_SECRET


class User:
    """Sees one job through after another, on a branch of their own."""

    def __init__(self, service, ledger, repo, branch, patience):
        self._service, self._ledger, self._repo, self._branch = service, ledger, repo, branch
        self._patience, self._waits = patience, []

    def has_waited(self, seconds):
        return any(time.monotonic() > since + seconds for since in self._waits[:1])

    def see_through(self, job, jobs):
        """Adds to `jobs` those that come with this one."""
        job.project, job.branch, job.lock = self._repo, self._branch, job.chance.randrange(2) + len(jobs) // 200
        if job.kind == "pull":
            jobs.append(older := job.relative("superseded"))
            self._supersede(older, job)
        else:
            self._deliver(job, self._repo.change(job))
        match job.kind:
            case "listening":
                for payload in ("one", "two", "last"):
                    job.sent[payload] = self._post(job, "events", type="news", payload=payload)
            case "terminated":
                self._until(lambda: self._ledger.began(job.name), "its command")
                self._post(job, "terminate")
            case "approved" | "rejected" | "left":
                self._until(lambda: self._look(job)["awaiting"] or job.state["status"] in ENDED, "its gate")
                if job.kind == "left":
                    return
                self._ledger.write(f"{job.name} gate - {job.kind}")
                self._post(job, "approve" if job.kind == "approved" else "reject")
        self._until(lambda: self._look(job)["status"] in ENDED, "its end")

    def _supersede(self, older, newer):
        number = int(newer.name.partition("-")[0]) + 1
        older.branch = newer.branch = f"pull-{number}"
        self._deliver(older, self._repo.change(older, pull=number))
        if newer.chance.random() < 0.7:
            self._until(lambda: self._ledger.began(older.name), "the older commit's command")
        self._deliver(newer, self._repo.change(newer, older.sha, number))
        self._until(lambda: self._look(older)["status"] in ENDED, "the end of the older commit's run")

    def _deliver(self, job, webhook):
        same_id = {"X-GitHub-Delivery": str(uuid.uuid4())}
        duplicates = [job.chance.choice([same_id, {}])] if job.chance.random() < _SHARE_DUPLICATED else []
        for headers in (same_id, *duplicates):
            response, _ = self._insist(lambda: deliver(self._service, *webhook, **headers))  # noqa: B023
            assert response.status_code == 202 and response.json()["run_id"], f"its webhook got {response.text}"
            job.run_ids.add(response.json()["run_id"])
            job.deliveries += 1

    def _post(self, job, action, **body):
        response, tries = self._insist(lambda: self._service.http.post(f"{job.api}/{action}", json=body))
        took_effect_before = tries > 1 and response.status_code == 409
        assert response.is_success or took_effect_before, f"/{action} got {response.text}"
        return tries

    def _look(self, job):
        response, _ = self._insist(lambda: self._service.http.get(job.api))
        assert response.is_success, f"its acknowledged run is lost: {response.text}"
        job.state = response.json()
        return job.state

    def _insist(self, request):
        """The answer, and how many requests may have reached the service."""
        tries = 0

        def ask():
            nonlocal tries
            tries += 1
            try:
                return request()
            except httpx.TransportError as error:
                tries -= isinstance(error, httpx.ConnectError)

        return self._until(ask, "an answer"), tries

    def _until(self, condition, what):
        self._waits.append(time.monotonic())
        try:
            while not (result := condition()):
                assert not self.has_waited(self._patience), f"gave up waiting for {what}"
                time.sleep(_PAUSE_SECONDS)
            return result
        finally:
            self._waits.pop()
