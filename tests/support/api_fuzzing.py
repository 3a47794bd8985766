"""Sends every route of the API, and every page, generated requests: `python -m tests.support.api_fuzzing --help`.

The service contacts the hosts that bodies name, so all of it runs in a network namespace that has only loopback.
"""

import argparse
import json
import os
import random
import sys
import warnings
from collections import Counter
from contextlib import ExitStack
from urllib.parse import quote

import hypothesis
import requests
import schemathesis
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import iter_route_contexts
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from ci_service.web.app import create_site
from tests.support.api_resources import Resources
from tests.support.folders import disk_folder
from tests.support.postgres import Postgres
from tests.support.services import TOKEN, InThread

_CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
_ODD = [
    "",
    " ",
    "\0",
    "a\nb",
    "-1",
    "0",
    "9" * 30,
    "1e999",
    "NaN",
    "%",
    "..",
    "../..",
    "'\"<b>",
    "größe 😀",
    "²",
    "*",
    "x" * 5000,
]
_PATIENCE = 60


class Fuzzer:
    def __init__(self, service, seed):
        self.resources, self.seed, self.random = Resources(service), seed, random.Random(seed)
        self.service, self.url = service, f"http://127.0.0.1:{service.port}"
        self.session = requests.Session()
        self.session.trust_env, self.session.headers["Authorization"] = False, f"Bearer {TOKEN}"
        self.statuses, self.faults = Counter(), {}

    def operations(self, examples, only):
        schema = schemathesis.openapi.from_dict(self.service.http.get("/api/v1/openapi.json").json())
        for operation in (found.ok() for found in schema.get_all_operations()):
            if only not in operation.label:
                continue
            for mode in schemathesis.GenerationMode:

                @hypothesis.seed(self.seed)
                @hypothesis.settings(
                    deadline=None,
                    max_examples=examples,
                    phases=["generate"],
                    suppress_health_check=list(hypothesis.HealthCheck),
                )
                @hypothesis.given(operation.as_strategy(generation_mode=mode))
                def send(case):
                    self._send(case)

                try:
                    send()
                except (hypothesis.errors.Unsatisfiable, schemathesis.core.control.SkipTest):
                    assert mode.is_negative, f"{operation.label} takes nothing"

    def pages(self, examples):
        """Each takes odd text in its path and in its query, as a browser would send it."""
        site = create_site(self.service.parts)
        described = site.openapi()["paths"]
        for route in iter_route_contexts(site.routes):
            if "GET" not in route.methods or route.path.startswith("/api/") or route.path in described:
                continue
            names = [
                field.alias for field in get_flat_params(route.dependant) if field.name not in route.param_convertors
            ]
            for _ in range(examples):
                real = self.resources.for_path(route.path)
                parts = {name: self._or_odd(real.get(name)) for name in route.param_convertors}
                query = {name: self._or_odd(real.get(name)) for name in names if self.random.random() < 0.5}
                path = route.path.format(**{name: quote(value, safe="") for name, value in parts.items()})
                headers = {"Accept": "text/html"}
                options = {"params": query, "headers": headers, "timeout": _PATIENCE, "allow_redirects": False}
                with self.session.get(self.url + path, stream=True, **options) as response:
                    self.statuses[f"GET {route.path}", response.status_code] += 1
                    if response.status_code >= 500:
                        self._note(f"{route.path}: {response.status_code}", response.url[:300])

    def _or_odd(self, real):
        return real if real and self.random.random() < 0.8 else self.random.choice(_ODD)

    def _send(self, case):
        real, label = self.resources.for_path(case.path, case.method), case.operation.label
        is_first = not any(seen == label for seen, _ in self.statuses)
        for fields, share in ((case.path_parameters, 0.85), (case.query, 0.5), (case.body, 0.6)):
            if isinstance(fields, dict):
                for name in sorted(fields.keys() & real.keys()):
                    if is_first or self.random.random() < share:
                        fields[name] = real[name]
        self.resources.keep_to_own_folders(case.body)
        try:
            response = case.call(self.url, self.session, timeout=_PATIENCE, allow_redirects=False)
            self.statuses[label, response.status_code] += 1
            case.validate_response(response, _CHECKS)
        except (FailureGroup, requests.RequestException) as fault:
            found = "; ".join(map(str, getattr(fault, "exceptions", [fault])))
            sent = {"path": case.path_parameters, "query": case.query, "body": case.body}
            self._note(f"{label}: {found:.600}", ascii(sent)[:600])

    def _note(self, fault, sent):
        """At once too, since a long run may be cut short."""
        if fault not in self.faults:
            self.faults[fault] = sent
            print(fault, sent, file=sys.stderr)


def _enter_a_network_of_its_own():
    network = os.readlink("/proc/self/ns/net")
    if os.environ.setdefault("FUZZING_BEGAN_IN", network) == network:
        rights = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
        without_rights = "setpriv --ambient-caps=-all --inh-caps=-all" if rights else ""
        script = f'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up; exec {without_rights} "$@"'
        os.execvp(
            "unshare", ["unshare", "--net", *rights, "sh", "-ec", script, "sh", sys.executable, *sys.orig_argv[1:]]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=100, help="for each route: so many right, and so many wrong")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="text in the route's name, such as 'PUT /api/v1/repos'")
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()
    _enter_a_network_of_its_own()
    warnings.filterwarnings("ignore", "Do not use the `random` module")  # PgQueuer does, in the service's thread.
    with ExitStack() as stack:
        folder = stack.enter_context(disk_folder())
        os.environ["DOCKER_HOST"] = f"unix://{folder}/none"
        store = {"database_url": stack.enter_context(Postgres()).new_database()} if options.postgresql else {}
        service = stack.enter_context(InThread(folder, public_url="https://ci.test", **store))
        fuzzer = Fuzzer(service, options.seed)
        with fuzzer.session:
            fuzzer.operations(options.examples, options.only)
            fuzzer.pages(options.examples * 3)
        service.http.get("/healthz").raise_for_status()
        answered = {label for label, status in fuzzer.statuses if status < 400}
        report = {
            "requests": fuzzer.statuses.total(),
            "always refused": sorted({label for label, _ in fuzzer.statuses} - answered),
            "faults": fuzzer.faults,
        }
        print(json.dumps(report, indent=2))
    sys.exit(bool(fuzzer.faults))


if __name__ == "__main__":
    main()
