import json
import logging
import subprocess

import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from ci_service.operations.log_format import LineFormatter
from ci_service.settings import Settings
from tests.support.postgres import Postgres
from tests.support.projects import deliver
from tests.support.services import DYNWF, TOKEN, InProcess, clean_env
from tests.support.waiting import wait_for

ANONYMOUS = {"Authorization": ""}


def scrape(service):
    families = text_string_to_metric_families(service.http.get("/metrics").raise_for_status().text)
    return {
        " ".join([sample.name.removeprefix("dynwf_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_what_happened(start):
    service = start(slots=1)
    project = service.project("""
        await step.run("tools", ws, "true", inputs=[])
        await step.wait_for_event("go", type="go")
        await step.run("test", ws, "exit 1")
    """)
    first = project.push().parked()
    project.start().parked()
    first.send("go").error()
    deliver(service, "push", project.push_payload(), "a wrong secret")
    deliver(service, "star", project.push_payload())
    service.run('await asyncio.gather(*(step.run("long", ws, "sleep 600", grace=0.1) for _ in "abc"))')
    wait_for(lambda: scrape(service)["slots_queued"] == 2)
    expected = {
        **{"runs waiting": 1, "runs errored": 1, "runs running": 1, "runs complete": 0, "runs_ended_total errored": 1},
        **{"webhooks_total run": 2, "webhooks_total unauthorized": 1, "webhooks_total ignored": 1},
        **{"start_delay_seconds_count new": 3, "start_delay_seconds_count wake": 1},
        **{"cache_lookups_total hit": 1, "cache_lookups_total miss": 1},
        **{"command_duration_seconds_count ok subprocess": 1, "command_duration_seconds_count failed subprocess": 1},
        **{"step_duration_seconds_count do errored": 1, "step_duration_seconds_count do complete": 5},
        **{"step_duration_seconds_count wait complete": 1},
        **{"slots_limit": 1, "slots_in_use": 1, "isolates_in_use": 1, "database_up": 1},
    }
    found = scrape(service)
    assert {name: found.get(name) for name in expected} == expected
    assert found["database_write_seconds_sum"] > 0 and found["disk_free_bytes"] > 0
    assert not any(first.id in name or project.name in name for name in found)


def test_metrics_need_a_viewer_of_the_whole_service(service):
    def status(name, **scope):
        token = service.http.post("/api/v1/tokens", json={"name": name, "role": "viewer", **scope}).json()["token"]
        return service.http.get("/metrics", headers={"Authorization": f"Bearer {token}"}).status_code

    assert service.http.get("/metrics", headers=ANONYMOUS).status_code == 401
    assert (status("scraper"), status("narrow-scraper", repos=[service.project().name])) == (200, 403)


def test_readiness_names_what_is_down_and_no_more(start, folder):
    with Postgres() as postgres:
        service = start(database_url=postgres.url(), blob_url=folder.as_uri(), secret_key="a key")

        def ready():
            return service.http.get("/readyz", headers=ANONYMOUS)

        assert ready().json()["checks"] == dict.fromkeys(["service", "database", "disk", "store", "sandbox"], "ok")
        assert scrape(service)["workers ready"] == 1
        postgres.crash()
        (folder / "owner").rename(folder / "away")
        wait_for(lambda: ready().status_code == 503)
        answer = ready()
        assert [part for part, state in answer.json()["checks"].items() if state != "ok"] == ["database", "store"]
        assert str(postgres.port) not in answer.text and "/var/tmp" not in answer.text
        assert service.http.get("/healthz").status_code == 200 and scrape(service)["database_up"] == 0
        postgres.start()
        (folder / "away").rename(folder / "owner")
        wait_for(lambda: ready().status_code == 200)
        service.call(service.parts.platform.drain)
        assert (ready().status_code, ready().json()["detail"]) == (503, "service: draining")

        def serve(data):
            env = clean_env(DYNWF_DATABASE_URL=postgres.url(), DYNWF_SECRET_KEY="a key", DYNWF_ADMIN_TOKEN=TOKEN)
            argv = [DYNWF, "serve", "--data", data, "--port", "0"]
            return subprocess.run(argv, env=env, capture_output=True, text=True, check=False)

        assert "another dynwf is using" in serve(service.data).stderr
        service.stop()
        postgres.execute(postgres.url(), "UPDATE alembic_version SET version_num = '999'")
        assert "written by a newer dynwf" in serve(service.data).stderr


def test_a_run_is_logged_as_json_when_it_starts_and_ends(folder, capfd):
    with InProcess(folder, DYNWF_LOG_FORMAT="json") as service:
        project = service.project('await step.run("a \\"step\\"", ws, "echo $KEY; false", secrets=["KEY"])')
        project.secret("KEY", "the value of a secret")
        (run := project.push()).error()
    log = capfd.readouterr().err
    started, ended = (line for line in map(json.loads, log.splitlines()) if line.get("run") == run.id)
    assert (started["message"], started["repo"], started["sha"]) == ("run started", project.name, project.sha)
    assert (ended["message"], ended["status"], ended["failed_step"]) == ("run ended", "errored", 'a "step"')
    assert "the value of a secret" not in log and TOKEN not in log


def formatted(formatter, text):
    error = (ValueError, ValueError(text), None)
    record = logging.makeLogRecord({"msg": "%s", "args": (text,), "exc_info": error, "fields": {"ref": text}})
    return formatter.format(record)


SECRETS = {"github_token": "a-forge-token", "database_url": "postgresql://me:pass%20word@db/ci"}
TEXT, JSON = (LineFormatter(Settings(log_format=kind, **SECRETS)) for kind in ("text", "json"))


@given(st.text(st.sampled_from('a "=\\\n\r\x1b\x85\u2028é%')))
def test_no_text_makes_a_line_of_its_own(text):
    first, *others = formatted(TEXT, text).splitlines()
    assert first.isprintable() and all(line.startswith("  | ") and line.isprintable() for line in others)
    [line] = formatted(JSON, text).splitlines()
    assert json.loads(line)["ref"] == text


def test_secret_settings_and_passwords_in_urls_are_masked():
    for formatter in (TEXT, JSON):
        line = formatted(formatter, "a-forge-token, pass word, https://me:other@host/repo")
        assert line.count("***, ***, https://me:***@host/repo") == 3


def test_rows_that_belong_to_no_run_go_when_nothing_needs_them(start):
    service = start()

    def left(table, column):
        query = sa.select(sa.column(column)).select_from(sa.table(table))
        return sorted(row[0] for row in service.call(lambda: service.parts.engine.database.rows(query)))

    project = service.project("""
        await step.do("count", lambda: self.env.storage.increment("runs"))
        if change.pr and change.pr.number == 8:
            await step.sleep("long", "300 days")
    """)
    project.push().output()
    project.pull_request(number=7).output()
    project.pull_request(number=8, branch="other").parked()
    deliver(service, "pull_request", project.pull_request_payload(number=7) | {"action": "closed"})
    tenant = service.tenant("return 'unused'")
    tenant.upload('await step.sleep("long", "300 days")')
    tenant.start().parked()
    tenant.upload("return 'current'")
    assert (len(left("sources", "text")), len(left("storage", "space")), len(left("pulls", "ref"))) == (3, 3, 2)

    service.clock.skip(31 * 86400)
    wait_for(lambda: len(left("runs", "id")) == 2)
    wait_for(
        lambda: service.clock.skip(3600) or (len(left("sources", "text")), len(left("storage", "space"))) == (2, 2)
    )
    assert left("storage", "space") == ["refs/heads/main", "refs/pull/8/head"]
    assert left("pulls", "ref") == ["refs/pull/8/head"]
    assert not any("unused" in text for text in left("sources", "text"))
