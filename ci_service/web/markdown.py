"""A pipeline's Markdown as HTML that can run nothing and load nothing."""

import re

from markdown_it import MarkdownIt
from markupsafe import Markup

_ADDED_CELLS = 2000
_RULE = re.compile(r"[\s>|:-]+")


def to_html(text: str) -> Markup:
    """An image becomes a link to it. References and padded tables stay text: a few kilobytes can make megabytes."""
    parser = MarkdownIt("js-default", {"html": False}).disable(["image", "reference"])
    if _added_cells(text) > _ADDED_CELLS:
        parser.disable("table")
    tokens = parser.parse(text)
    for token in tokens:
        if alignment := token.attrs.pop("style", None):  # The policy allows no inline style.
            token.attrs["class"] = str(alignment).replace("text-align:", "align-")
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs["rel"] = "noreferrer nofollow"
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def _added_cells(text: str) -> int:
    """About how many it would take to fill the tables' short rows."""
    added = width = 0
    for line in re.split(r"\r\n?|\n", text):
        if not line.strip(" \t"):
            width = 0
        elif _RULE.fullmatch(line):
            width = max(width, line.count("|"))
        added += max(width - line.count("|"), 0)
    return added
