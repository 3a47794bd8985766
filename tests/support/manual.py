"""The README and the docs, whose examples the tests run."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return [textwrap.dedent(code) for code in re.findall(rf"```{language}\n(.*?) *```", PAGES[page], re.DOTALL)]


PIPELINES = [code for page in PAGES for code in blocks(page, "python") if "class CIPipeline" in code]
