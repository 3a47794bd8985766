"""A commit's pipeline: its code, and what its class declares."""

from collections.abc import Callable

from cachetools import LRUCache

from ci_service.ci.repos.store import Repo
from ci_service.ci.triggers.declarations import Declarations
from ci_service.dynamic import Code, Platform
from ci_service.dynamic.loader import LoadedCode
from ci_service.workspaces.store import Workspaces

FOLDER, MAIN, CLASS = ".dynwf", "ci.py", "CIPipeline"
NO_PIPELINE = f"this commit has no {FOLDER}/{MAIN}"


class _NoPipeline(Exception):
    pass


class Sources:
    def __init__(self, platform: Platform, workspaces: Workspaces) -> None:
        self._platform, self._workspaces = platform, workspaces
        self._declared: LRUCache[tuple[int, str], Declarations] = LRUCache(1000)

    async def code(self, repo: Repo, sha: str) -> LoadedCode | None:
        """Of a commit that the mirror has."""

        async def load_code() -> Code:
            limit = self._platform.engine.settings.max_source_bytes
            if MAIN not in (files := await self._workspaces.mirror(repo.id).python_files(sha, FOLDER, limit)):
                raise _NoPipeline
            return Code(files, MAIN, root=f"{FOLDER}/")

        try:
            return await self._platform.loader.get(f"commit {sha}", load_code)
        except _NoPipeline:
            return None

    async def declarations(
        self, repo: Repo, code: LoadedCode, on_print: Callable[[str], None] = lambda text: None
    ) -> Declarations:
        """Few commits change the pipeline, so few pay for the isolate that reads these."""
        if (known := self._declared.get(key := (repo.id, code.digest))) is None:
            found = await code.entrypoint(CLASS).check(list(Declarations.model_fields), on_print)
            known = self._declared[key] = Declarations.read(bytes(found))
        return known
