"""An isolate that says what the SDK never would, and values that look like the protocol's own."""

import json
import socket

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dynwf._isolate.channel import Channel
from tests.support.projects import ENDED
from tests.support.waiting import wait_for

FORGER = """
    import gc, os
    [channel] = [one for one in gc.get_objects() if type(one).__name__ == "Channel" and one._descriptor >= 0][:1]
    def say(lines):
        channel.flush()
        os.write(channel._descriptor, "".join(line + "\\n" for line in lines).encode("latin-1"))
    for number, lines in enumerate(params):
        if number % 2:
            await step.do("real", lambda: say(lines))
        else:
            say(lines)
"""

small = st.integers(0, 3)
names = st.sampled_from(["a", "real", "rollback a", "storage", "workflows", "get", "put", "create", "approval"])
texts = st.sampled_from(["", "text", "\0", "é\n"])
seconds = st.sampled_from([0, 0.001, 1e308])
odd = st.sampled_from(
    ["<bad utf-8>", "<deep>", "<huge>", "<surrogate>", {"$dynwf": "Change", "value": 1}, {"$dynwf": 1}]
)
values = st.none() | small | texts | odd
failures = st.fixed_dictionaries(
    {"type": st.sampled_from(["StepFailed", "CommandFailed", "PassingFault", "Rejected"]), "message": texts},
    optional={"result": values, "where": texts},
)


def tagged(field, tag, optional=None, **fields):
    return st.fixed_dictionaries({field: st.just(tag), **fields}, optional=optional)


retries = st.fixed_dictionaries({"limit": small, "delay": seconds, "backoff": st.just("exponential")})
options = {"retry": retries, "rollback": st.booleans(), "concurrency": names, "environment": names, "summary": texts}
plans = (
    tagged("kind", "do", options, timeout=st.sampled_from([0, 0.05]))
    | tagged("kind", "sleep", seconds=seconds)
    | tagged("kind", "sleep_until", when=st.sampled_from([-1e308, 0, 1e308]))
    | tagged("kind", "wait", type=names, timeout=seconds)
)
calls = tagged("op", "call", name=names, count=small, after=st.lists(st.just(0), max_size=1), plan=plans)
arguments = st.tuples(st.lists(values, max_size=2), st.dictionaries(st.sampled_from(["params", "id"]), values))
messages = st.one_of(
    calls,
    tagged("op", "result", {"value": values, "failure": failures}, step=st.integers(0, 1)),
    tagged("op", "invoke", step=st.integers(0, 1), call=small, binding=names, method=names, arguments=arguments),
    tagged("op", "cancel", step=st.integers(0, 1)),
    tagged("op", "abandon", step=small, call=small),
    tagged("op", "print", step=st.none() | small, position=small, text=texts),
    tagged("op", "idle", received=small),
    tagged("op", "blocked", step=small),
    tagged("op", "stuck", where=texts),
    tagged("op", "end", {"value": values, "error": st.fixed_dictionaries({"message": texts})}),
)


def as_line(message):
    line = json.dumps(message)
    spelled = {"bad utf-8": '"\xff"', "deep": "[" * 900 + "]" * 900, "huge": "1e999", "surrogate": '"\\ud800"'}
    for name, text in spelled.items():
        line = line.replace(f'"<{name}>"', text)
    return line


@pytest.fixture(scope="module")
def tenants():
    return {}


@settings(max_examples=12)
@given(st.lists(st.lists(messages, max_size=3), min_size=2, max_size=4))
@example([[], [{"op": "result", "step": 0, "value": "<bad utf-8>"}]])
def test_no_sequence_of_messages_is_a_fault_of_the_service(service, tenants, script):
    tenant = tenants.get(service) or tenants.setdefault(service, service.tenant(FORGER))
    run = tenant.start([list(map(as_line, lines)) for lines in script])
    state = wait_for(lambda: (now := run.get())["status"] in (*ENDED, "waiting") and now, run.get, 20)
    assert "fault in the service" not in run.log() and "service's machine" not in run.log(), state
    run.post("terminate")


documents = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["$dynwf", "value", "op", "\n"]), inner),
    max_leaves=8,
)


@settings(max_examples=6)
@given(documents)
def test_any_document_passes_through_an_isolate_unchanged(service, tenants, document):
    body = 'return await step.do("a", lambda: params), (await step.wait_for_event("b", type="b")).payload'
    tenant = tenants.get((service, body)) or tenants.setdefault((service, body), service.tenant(body))
    assert tenant.start(document).send("b", document).output() == [document, document]


@settings(max_examples=30)
@given(st.lists(documents, max_size=4), st.integers(1, 40))
def test_an_isolate_reads_the_same_messages_however_they_are_cut(sent, size):
    data = "".join(json.dumps({"value": one}, ensure_ascii=False) + "\n" for one in sent).encode()
    ours, theirs = socket.socketpair()
    with ours, theirs:
        channel, received = Channel(theirs.fileno()), []
        for start in range(0, len(data), size):
            ours.sendall(data[start : start + size])
            received += [message["value"] for message in iter(lambda: channel.receive(0), None)]
    assert received == sent
