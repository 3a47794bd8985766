"""Finds the rule of the route that a request will reach."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute

from ci_service.access.rules import Rule, Subject, Target
from ci_service.api.permits import Permit


@dataclass(frozen=True)
class RuledRoute:
    name: str
    path: str
    pattern: re.Pattern[str]
    methods: frozenset[str]
    """Empty for a mount, which takes them all."""
    rule: Rule


def ruled_routes(routes: Sequence[BaseRoute]) -> list[RuledRoute]:
    found = []
    for route in iter_route_contexts(routes):
        given = [item.dependency for item in getattr(route, "dependencies", ())]
        rules = [permit.rule for permit in given if isinstance(permit, Permit)]
        rule = rules[-1] if rules else Rule(Subject.SERVICE)
        try:
            Target.in_path(rule.subject, dict.fromkeys(route.param_convertors, ""))
        except KeyError as missing:
            raise TypeError(f"the rule of {route.path} needs {missing} in the path; give it its own") from None
        found.append(
            RuledRoute(route.name or "", route.path or "", route.path_regex, frozenset(route.methods or ()), rule)
        )
    return found


def find_route(routes: Sequence[RuledRoute], method: str, path: str) -> tuple[RuledRoute, dict[str, str]] | None:
    """As the router does: the first that matches, and for HEAD that of GET if it has none."""
    for route in routes:
        if (method in route.methods or not route.methods) and (match := route.pattern.match(path)):
            return route, match.groupdict()
    return find_route(routes, "GET", path) if method == "HEAD" else None
