"""The rule that says which runs get a secret, a push to a registry or an environment."""

from wcmatch import glob

from ci_service.ci.builds import BuildRecord
from ci_service.errors import Invalid


def check_refs(refs: list[str] | None) -> None:
    for pattern in refs or ():
        if not pattern.startswith(("refs/", "**")):
            raise Invalid(f"refs are matched whole: write 'refs/heads/{pattern}' or 'refs/tags/{pattern}'")


def why_not(refs: list[str] | None, build: BuildRecord) -> str | None:
    """None if the run is allowed. Without `refs`, only the default branch is."""
    if build.from_fork:
        return "not allowed for a fork's pull request"
    if refs is None:
        allowed = build.ref == build.default_ref
    else:  # As in GitHub's branch rules, `*` stops at a slash, so a pattern covers no more than the rule behind it.
        allowed = glob.globmatch(build.ref, refs, flags=glob.GLOBSTAR | glob.CASE)
    only = "the default branch" if refs is None else ", ".join(refs) or "no ref"
    return None if allowed else f"not allowed for {build.ref}, only for {only}"
