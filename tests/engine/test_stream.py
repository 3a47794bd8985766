"""GET /runs/{id}/stream."""

import json

import pytest

pytestmark = pytest.mark.both_stores


def events(run, last_id=None):
    headers = {} if last_id is None else {"Last-Event-ID": last_id}
    with run.service.http.stream("GET", f"{run.api}/stream", headers=headers) as response:
        fields = {}
        for line in response.iter_lines():
            name, _, value = line.partition(": ")
            fields[name] = value
            if name == "data":
                yield fields["id"], fields["event"], json.loads(value)


def _brief(kind, data):
    return data["text"] if kind == "log" else f"{data.get('name', 'run')} {data['status']}"


def test_a_stream_tells_a_run_live_and_ends_with_it(service):
    run = service.tenant(
        'await step.wait_for_event("gate", type="approval")\nawait step.do("a", lambda: print("hi"))'
    ).start()
    told = []
    for _, kind, data in events(run):
        told.append(_brief(kind, data))
        if told[-1] == "run waiting":
            run.approve()
    assert [line for line in told if line != "a running"] == [
        *("run running", "gate waiting", "run waiting", "run queued", "run running"),
        *("gate complete", "hi\n", "a complete", "run complete"),
    ]


def test_a_stream_resumes_after_any_event(service):
    run = service.run("""
        await step.run("a", ws, r"printf 'caf\\303'; sleep 0.2; printf '\\251\\n'")
        await step.run("b", ws, "seq 500000; false")
    """)
    whole = list(events(run))
    logs = {
        name: "".join(data["text"] for _, kind, data in whole if kind == "log" and data["name"] == name)
        for name in "ab"
    }
    assert logs == {"a": "café\n", "b": run.log("b")} and "exited with code 1" in whole[-1][2]["error"]
    for position in range(0, len(whole), 3):
        assert list(events(run, whole[position][0])) == whole[position + 1 :]
    assert service.http.get(f"{run.api}/stream", params={"after": whole[-1][0]}).status_code == 204
    assert service.http.get("/api/v1/runs/x/stream").status_code == 404


def test_a_stream_ends_the_steps_that_the_runs_end_cancels(service):
    run = service.tenant('await step.sleep("nap", "1 day")').start().parked().do("terminate")
    assert [_brief(kind, data) for _, kind, data in events(run)][-2:] == ["nap terminated", "run terminated"]
