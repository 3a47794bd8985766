"""A pipeline's Markdown as HTML that can run nothing and load nothing."""

from markdown_it import MarkdownIt
from markupsafe import Markup


def to_html(text: str) -> Markup:
    """An image becomes a link to it."""
    parser = MarkdownIt("js-default", {"html": False}).disable("image")
    tokens = parser.parse(text)
    for token in tokens:
        if alignment := token.attrs.pop("style", None):  # The policy allows no inline style.
            token.attrs["class"] = str(alignment).replace("text-align:", "align-")
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs["rel"] = "noreferrer nofollow"
    return Markup(parser.renderer.render(tokens, parser.options, {}))
