"""Rewrites a Dockerfile so that every image in it is an id that the run has the right to.

The engine would use any image that it holds, whoever pulled it. It is sent one plain line for each instruction,
so it cannot read the file differently.
"""

import re
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping

from ci_service.errors import Invalid, TooLarge

_MOST_INSTRUCTIONS, _MOST_FLAGS = 2000, 20
_LONGEST_WORD = 1000
"""Variables matter here only in an image's name, which is shorter. Uncut, each `ARG` could double one."""
_KEYWORDS = "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN SHELL STOPSIGNAL USER VOLUME WORKDIR"  # noqa: E501
_DIRECTIVE = re.compile(r"#\s*([a-zA-Z][a-zA-Z0-9]*)\s*=\s*(\S.*)")
_FLAG = re.compile(r"--[a-z-]+(=[\w:/@.,=${}+-]*)?", re.ASCII)
_FROM = re.compile(r"(\S+)(?:\s+[Aa][Ss]\s+([A-Za-z][\w.-]*))?", re.ASCII)
_STAGE_NUMBER = re.compile(r"[0-9]{1,9}")  # The engine takes one that overflows for the start of an id.
_ARG = re.compile(r"""(\w+)(?:=("[^"]*"|'[^']*'|\S*))?""")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::([-+])([^{}]*))?\}")


async def pin_images(
    text: str, build_args: Mapping[str, str], resolve: Callable[[str], Awaitable[str]], cache: str
) -> str:
    """The engine finds a cached step by the steps before it, so each stage begins with one that names `cache`."""
    escape, stages, variables = _escape_character(text), list[str](), dict[str, str]()
    lines = [f"# escape={escape}"]

    async def pinned(name: str) -> str:
        return name if name == "scratch" or name.lower() in filter(None, stages) else await resolve(name)

    for count, line in enumerate(_instructions(text, escape)):
        if count >= _MOST_INSTRUCTIONS:
            raise TooLarge(f"the Dockerfile has over {_MOST_INSTRUCTIONS} instructions")
        keyword, flags, rest = _split(line)
        if keyword == "ARG" and not stages:
            for name, default in _ARG.findall(rest):
                variables[name] = build_args.get(name, _expand(default.strip("\"'"), variables))[:_LONGEST_WORD]
        elif keyword == "FROM":
            if not ((match := _FROM.fullmatch(rest)) and (base := _expand(match[1], variables).strip("\"'"))):
                raise Invalid(f"`{line:.200}` in the Dockerfile names no image")
            flags, rest = [], await pinned(base) + (f" AS {match[2]}" if match[2] else "")
            stages.append((match[2] or "").lower())
        elif keyword == "COPY":
            for at, flag in enumerate(flags):
                if flag.startswith("--from=") and not _STAGE_NUMBER.fullmatch(source := flag.removeprefix("--from=")):
                    # A stage cannot copy from itself, so the engine would take its name for an image's.
                    is_own = stages and source.lower() == stages[-1]
                    flags[at] = f"--from={await (resolve if is_own else pinned)(source)}"
        elif keyword == "ADD":
            _check_add(rest)
        elif keyword == "ONBUILD":
            check_trigger(rest)
        lines.append(" ".join([keyword, *flags, rest]))
        if keyword == "FROM":
            # Any pulled image may pass for the first step from scratch, if its maker knew the instruction.
            lines.append(f"ARG dynwf_cache_{secrets.token_hex(8) if base == 'scratch' else cache}")
    if not stages:
        raise Invalid("the Dockerfile has no FROM")
    return "\n".join([*lines, ""])


def check_trigger(instruction: str) -> None:
    """One that `ONBUILD` leaves for a later build, where it cannot be rewritten."""
    if "\n" in instruction:  # The engine would join the lines, and find flags that are not seen here.
        raise Invalid(f"the ONBUILD instruction {instruction!r:.200} spans lines, which is not supported")
    keyword, flags, rest = _split(instruction)
    if keyword == "ADD":
        _check_add(rest)
    if any(flag.startswith("--from") for flag in flags):
        raise Invalid(f"`ONBUILD {instruction:.200}` is not supported: it copies from another image")


def _check_add(arguments: str) -> None:
    # The engine itself would fetch a URL, from the machine's own network.
    if re.search(r"[:$\\]", arguments):
        raise Invalid(f"`ADD {arguments:.200}` may name a URL; download with RUN, or use COPY for files")


def _escape_character(text: str) -> str:
    for line in text.split("\n"):
        if not (directive := _DIRECTIVE.fullmatch(line.rstrip())):
            break
        if directive[1].lower() == "escape" and directive[2] == "`":
            return "`"
    return "\\"


def _instructions(text: str, escape: str) -> Iterator[str]:
    parts: list[str] = []
    lines = [line.rstrip() for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    for line in [*lines, ""]:
        parts.append(line.removesuffix(escape))
        if not line.endswith(escape):
            whole, parts = "".join(parts).strip(), []
            if whole.endswith(escape):
                raise Invalid(f"`{whole:.200}` in the Dockerfile ends in a stray {escape}")
            if whole:
                yield whole


def _split(instruction: str) -> tuple[str, list[str], str]:
    keyword, rest = _first_word(instruction)
    if keyword.upper() not in _KEYWORDS.split():
        raise Invalid(f"{keyword!r:.50} in the Dockerfile is not an instruction that the classic builder knows")
    flags: list[str] = []
    while keyword.upper() in ("ADD", "COPY", "FROM", "ONBUILD") and rest.startswith("--"):
        flag, rest = _first_word(rest)
        if not _FLAG.fullmatch(flag):
            raise Invalid(f"write the flag {flag!r:.200} in the Dockerfile without quotes or escapes")
        if len(flags) >= _MOST_FLAGS:
            raise TooLarge(f"`{instruction:.200}` in the Dockerfile has over {_MOST_FLAGS} flags")
        flags.append(flag)
    return keyword.upper(), flags, rest


def _first_word(text: str) -> tuple[str, str]:
    first, rest, *_ = [*text.split(None, 1), "", ""]
    return first, rest


def _expand(word: str, variables: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        found = variables.get(match[1] or match[2], "")
        if match[3] and bool(found) == (match[3] == "+"):
            return _expand(match[4], variables)
        return found

    return _VARIABLE.sub(value, word[:_LONGEST_WORD])
