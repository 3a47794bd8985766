"""What is wrong with a request, by GitHub's description of its API and by the limits that the description omits."""

import json
import os
import re
from functools import cache
from pathlib import Path

import jsonschema

REFERENCE = Path(os.environ["GITHUB_REFERENCE"]) if "GITHUB_REFERENCE" in os.environ else None


def pattern(template):
    return re.compile(re.sub(r"\{(\w+)}", r"(?P<\1>[^/]+)", template))


def problems(request, path, body):
    yield from _header_problems(request)
    if isinstance(body, dict):
        yield from _limit_problems(path, body)
    if int(request.url.params.get("per_page", 30)) > 100:
        yield "per_page is over 100"
    if REFERENCE:
        yield from _description_problems(request, path, body)


def _header_problems(request):
    for name, expected in {
        "accept": r"application/vnd\.github\+json",
        "x-github-api-version": "2022-11-28",
        "user-agent": "dynwf.*",
        "authorization": r"(Bearer \S+)?",
        "content-type": "application/json.*" if request.content else ".*",
    }.items():
        if not re.fullmatch(expected, request.headers.get(name, "")):
            yield f"the {name} header does not match {expected}"


def _limit_problems(path, body):
    output = body.get("output", {})
    annotations, actions = output.get("annotations", []), body.get("actions", [])
    sizes = [
        ("description", body.get("description") or "", 140),
        ("context", body.get("context", ""), 255),
        ("body", body.get("body", ""), 65536),
        ("annotations", annotations, 50),
        ("actions", actions, 3),
        *((name, output.get(name, "").encode(), 65535) for name in ("summary", "text")),
        *((name, each.get(name, "").encode(), 65536) for each in annotations for name in ("message", "raw_details")),
        *(("title", each.get("title", ""), 255) for each in annotations),
        *((name, each[name], 40 if name == "description" else 20) for each in actions for name in each),
    ]
    yield from (f"{name} is longer than {limit}" for name, value, limit in sizes if len(value) > limit)
    if any(ord(char) > 0xFFFF for char in (body.get("description") or "") + body.get("context", "")):
        yield "a character is above U+FFFF"
    if any(not 1 <= each["start_line"] <= each["end_line"] or not each["message"] for each in annotations):
        yield "an annotation has no lines or no message"
    if output and not (output.get("title") and output.get("summary")):
        yield "output needs a title and a summary"
    if body.get("status") == "completed" and not body.get("conclusion"):
        yield "completing needs a conclusion"
    if path.endswith("/deployments") and (body.get("auto_merge"), body.get("required_contexts")) != (False, []):
        yield "a deployment needs auto_merge: false and required_contexts: []"


@cache
def _description():
    described = json.loads((REFERENCE / "rest-subset.json").read_bytes())
    return described, [(pattern(template), operations) for template, operations in described["paths"].items()]


def _plain(node):
    """OpenAPI's dialect as JSON Schema, with references followed."""
    if isinstance(node, list):
        return [_plain(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        return _plain(_description()[0]["components"][kind][name])
    plain = {key: _plain(value) for key, value in node.items()}
    if plain.get("nullable") is True and "type" in plain:
        plain["type"] = [plain["type"], "null"]
    if plain.get("type") == "object" and "properties" in plain:
        plain.setdefault("additionalProperties", False)
    return plain


def _description_problems(request, path, body):
    method = request.method.lower()
    found = [
        (match, each[method])
        for regex, each in _description()[1]
        if method in each and (match := regex.fullmatch(path))
    ]
    if not found:
        yield "GitHub has no such route"
        return
    match, operation = found[0]
    parameters = {each["name"]: each["schema"] for each in _plain(operation.get("parameters", []))}
    checks = []
    for name, value in (*match.groupdict().items(), *request.url.params.multi_items()):
        if name not in parameters:
            yield f"there is no parameter {name}"
        else:
            is_number = parameters[name].get("type") == "integer" and value.isdecimal()
            checks.append((int(value) if is_number else value, parameters[name]))
    described = operation.get("requestBody")
    if described and (body is not None or described.get("required")):
        checks.append((body, _plain(described["content"]["application/json"]["schema"])))
    elif body:
        yield "the route takes no body"
    for value, schema in checks:
        yield from (error.message[:300] for error in jsonschema.Draft4Validator(schema).iter_errors(value))
